# Files that a released retorch wrote. They must open in every later one, so they are never written again.
# fixtures/formats/README.md has the code that made them.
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

test_that("classes that have moved still open from knitr's cache", {
  cached <- helper("storage.bundles.unpack", readBin(stored("bundle-1-classes.pt"), "raw", 1e6), unflatten_for_python)
  expect_length(cached[[1]]$parts, 2)
  expect_identical(levels(predict(quiet_fit(nn$Linear, cached[[2]]), iris[1:4])), levels(iris$Species))
  expect_identical(dim(cached[[3]]$batch(2)$x), c(50L, 4L))
})

released_cases <- function() source(stored("cases-1.R"), local = new.env())$value

test_that("each kind of fit of version 1 predicts the same, also when saved again or trained further", {
  released <- readRDS(stored("fits-1.rds"))
  cases <- released_cases()
  for (name in names(cases)) {
    fit <- released[[name]]$fit
    args <- cases[[name]]$args[-1]
    further <- suppressMessages(do.call(standing_fit, c(list(fit), args[rlang::names2(args) != "validation"])))
    for (each in list(fit, pt_load(pt_save(fit, withr::local_tempfile())), further)) {
      expect_equal(predict(each, cases[[name]]$new), released[[name]]$predicted, tolerance = 1e-6, label = name)
      expect_equal(predict(each, cases[[name]]$new, "raw"), released[[name]]$raw, tolerance = 1e-6, label = name)
    }
    expect_output(print(fit), "2 epochs on cpu")
  }
})

test_that("each kind of checkpoint of version 1 resumes the same, also in two goes", {
  released <- readRDS(stored("fits-1.rds"))
  cases <- released_cases()
  for (name in names(cases)) {
    folder <- withr::local_tempdir()
    file.copy(stored(file.path("checkpoints-1", paste0(name, ".pt"))), file.path(folder, "checkpoint.pt"))
    # Version 1 knew its rows by their bits alone, and those of poly() and contr.poly() depend on the processor.
    if (name %in% c("terms", "columns")) {
      plain <- reticulate::import("torch", convert = FALSE)
      saved <- plain$load(file.path(folder, "checkpoint.pt"))
      saved$get("identity")$pop("set of training rows")
      saved$get("identity")$pop("set of validation rows")
      plain$save(saved, file.path(folder, "checkpoint.pt"))
    }
    # Its digest of R code is rlang's hash, which changes with rlang.
    if (name %in% c("own_loss", "loss_module", "parts") && utils::packageVersion("rlang") < "1.3.0") next
    for (epochs in 3:4) {
      args <- c(cases[[name]]$args, list(epochs = epochs, seed = 1, device = "cpu", checkpoint = folder))
      fit <- suppressMessages(suppressWarnings(do.call(quiet_fit, args), classes = "retorch_warning_scale"))
    }
    # Version 1 left the loss's own parameter untrained.
    same <- if (name == "loss_module") 1:3 else 1:4
    expect_equal(fit$history[same, ], released[[name]]$history[same, ], tolerance = 1e-5, label = name)
    if (name != "loss_module") {
      expect_equal(predict(fit, cases[[name]]$new, "raw"), released[[name]]$later, tolerance = 1e-5)
    }
  }
})

test_that("a fit and a checkpoint of version 2 predict, train further and resume", {
  cars <- transform(mtcars, day = format(as.Date("2020-01-01") + 1:32), gear = factor(gear, 3:6))
  for (kept in list(readRDS(stored("fit-2.rds")), pt_load(stored("fit-2.pt")))) {
    fit <- kept[[1]]
    expect_equal(predict(fit, cars), kept[[2]], tolerance = 1e-6)
    further <- standing_fit(fit, cars)
    expect_identical(further$validation_rows, fit$validation_rows)
    expect_equal(further$history$valid_loss, fit$history$valid_loss[[2]], tolerance = 1e-5)
  }
  folder <- withr::local_tempdir()
  file.copy(stored("checkpoint-2.pt"), file.path(folder, "checkpoint.pt"))
  train <- function(...) {
    formula <- carb ~ poly(wt, 2) + gear + day + offset(log(cyl))
    quiet_fit(nn$Linear, formula, cars, loss = "poisson", weights = "hp", validation = 0.25, seed = 1, ...)$history
  }
  resumed <- train(epochs = 4, checkpoint = folder)
  expect_identical(resumed[1:2, ], fit$history)
  expect_equal(resumed, train(epochs = 4), tolerance = 1e-5)
})

expect_as_stored <- function(version) {
  released <- readRDS(stored(sprintf("fits-%d.rds", version)))
  cases <- source(stored(sprintf("cases-%d.R", version)), local = new.env())$value
  # Another build of PyTorch draws other dropout masks, and its L-BFGS may search another way.
  pt_seed(1)
  is_dropped <- as.array(nn$functional$dropout(pt_ones(12))) == 0
  is_changed <- c(
    mlp = !identical(which(is_dropped), c(5L, 8L, 9L, 11L)), lbfgs = !startsWith(format(torch$`__version__`), "2.14")
  )
  for (name in names(cases)) {
    fit <- released[[name]]$fit
    for (each in list(fit, pt_load(pt_save(fit, withr::local_tempfile())))) {
      predicted <- predict(each, cases[[name]]$new)
      testthat::expect_equal(predicted, released[[name]]$predicted, tolerance = 1e-6, label = name)
    }
    folder <- withr::local_tempdir()
    file.copy(stored(sprintf("checkpoints-%d/%s.pt", version, name)), file.path(folder, "checkpoint.pt"))
    for (last in 3:4) {
      stopping <- function(state) if (state$epoch == last) "stop"
      settings <- list(seed = 1, device = "cpu", checkpoint = folder, verbose = FALSE, callbacks = stopping)
      fit <- suppressMessages(suppressWarnings(do.call(pt_fit, c(cases[[name]]$args, settings))))
    }
    slack <- if (isTRUE(is_changed[sub("_.*", "", name)])) 300 else 1
    testthat::expect_equal(fit$history, released[[name]]$history, tolerance = 1e-4 * slack, label = name)
    later <- predict(fit, cases[[name]]$new, "raw")
    testthat::expect_equal(later, released[[name]]$later, tolerance = 1e-3 * slack, label = name)
  }
}

test_that("each kind of fit of versions 2 and 3 predicts the same, and its checkpoint resumes the same", {
  skip_if_not_installed("survival")
  for (version in 2:3) expect_as_stored(version)
})

test_that("a fit of pt_mlp() of version 2 opens without trust, predicts and trains further", {
  air <- transform(airquality, Month = factor(month.abb[Month]))
  for (kept in list(readRDS(stored("fit-2-mlp.rds")), pt_load(stored("fit-2-mlp.pt")))) {
    expect_equal(predict(kept[[1]], air), kept[[2]], tolerance = 1e-6)
    further <- suppressMessages(standing_fit(kept[[1]], air))
    expect_equal(predict(further, air), kept[[2]], tolerance = 1e-5)
    further$model$output$bias$data$zero_()
    pt_load(stored("weights-mlp.pt"), into = further$model)
    expect_equal(predict(pt_load(pt_save(further, withr::local_tempfile())), air), kept[[2]], tolerance = 1e-5)
  }
})

test_that("fits of version 3 pass their checksums and predict the same", {
  for (kept in list(readRDS(stored("fit-3.rds")), pt_load(stored("fit-3.pt")))) {
    expect_equal(lapply(kept$fits, predict, kept$air), kept$predicted, tolerance = 1e-6)
    expect_false(kept$fits[[1]]$model$twice(pt_ones(1, 8))$requires_grad)
  }
  net <- pt_module("Net", function() self$fc <- nn$Linear(8, 1), function(x) self$fc(x))
  weights <- pt_load(stored("weights.safetensors"), into = net())
  expect_identical(weights_of(weights), weights_of(kept$fits[[1]]$model))
  expect_warning(standing_fit(weights, mpg ~ ., mtcars[1:9]), class = "retorch_warning_preprocessing")
})

test_that("R values of version 2 open", {
  expect_identical(pt_load(stored("r-value-2.pt")), transform(iris, text = ifelse(Petal.Width > 1, "\u00e9", NA)))
})
