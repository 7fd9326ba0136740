# Files that a released retorch wrote. They must open in every later one, so they are never written again.
# fixtures/formats/README.md has the code that made them.
skip_if_not_installed("hardhat")
stored <- function(name) test_path("fixtures", "formats", name)

test_that("a fit of version 1 predicts what its weights say", {
  for (fit in list(readRDS(stored("fit-1.rds")), pt_load(stored("fit-1.pt")))) {
    scores <- scale(iris[1:4]) %*% t(as.array(fit$model$fc$weight))
    scores <- 2 * sweep(scores, 2, as.vector(fit$model$fc$bias), "+")
    expect_equal(predict(fit, iris, "prob"), exp(scores) / rowSums(exp(scores)), tolerance = 1e-5, ignore_attr = TRUE)
    expect_identical(list(fit$history$epoch, levels(predict(fit, iris))), list(1:2, levels(iris$Species)))
  }
})

test_that("R values of version 1 open", {
  expect_identical(pt_load(stored("r-value-1.pt")), list(rows = iris[1:3, ], gap = c(a = NA)))
})

test_that("a checkpoint of version 1, from a GPU, resumes", {
  folder <- withr::local_tempdir()
  file.copy(stored("checkpoint-1.pt"), file.path(folder, "checkpoint.pt"))
  train <- function(...) {
    quiet_fit(nn$Linear, as.matrix(iris[1:4]), iris$Species, epochs = 4, seed = 1, device = "cpu", ...)$history
  }
  saved <- pt_load(stored("checkpoint-1.pt"))$history[[2]]$loss
  resumed <- train(checkpoint = folder)
  expect_identical(resumed$loss[[2]], saved)
  expect_equal(resumed, train(), tolerance = 1e-4)
})

test_that("knitr's cache of version 1 opens", {
  bytes <- readBin(stored("bundle-1.pt"), "raw", 1e6)
  cached <- helper("storage.bundles.unpack", bytes, unflatten_for_python)
  expect_identical(as.vector(cached[[1]]), c(1, 2))
  x <- pt_ones(1, 4, like = cached[[2]]$fc$weight)
  expect_equal(as.vector(cached[[2]](x)), 2 * as.vector(cached[[2]]$fc(x)))
})
