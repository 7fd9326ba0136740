skip_if_not_installed("Matrix")

sparse_case <- function() {
  withr::local_seed(1)
  x <- Matrix::rsparsematrix(60, 7, 0.3, dimnames = list(NULL, letters[1:7]))
  x[5, 2] <- NA
  list(x = x, y = rnorm(60), weights = runif(60))
}

test_that("a sparse matrix gives the fit and the predictions of its dense form", {
  case <- sparse_case()
  for (standardise in c(FALSE, TRUE)) {
    fits <- lapply(list(case$x, as.matrix(case$x)), function(x) {
      quiet_fit(mlp, x, case$y, weights = case$weights, validation = 0.2, standardise = standardise, seed = 1) |>
        suppressMessages()
    })
    expect_equal(fits[[1]]$history, fits[[2]]$history, tolerance = 1e-5)
    expect_identical(fits[[1]]$seen$keys, fits[[2]]$seen$keys)
    expected <- predict(fits[[2]], as.matrix(case$x))
    expect_identical(which(is.na(expected)), 5L)
    expect_equal(predict(fits[[1]], case$x[, 7:1], batch_size = 16), expected, tolerance = 1e-5)
  }
  expect_identical(predict(fits[[1]], case$x[0, ]), double())
})

test_that("sparse data serves for validation, checkpoints and further training", {
  case <- sparse_case()
  x <- case$x[-5, ]
  x[, 3] <- 0
  y <- case$y[-5]
  folder <- withr::local_tempdir()
  train <- function(x, ...) quiet_fit(mlp, x, y, validation = list(x, y), standardise = TRUE, seed = 1, ...)
  fit <- train(methods::as(x, "TsparseMatrix"), checkpoint = folder)
  expect_equal(fit$history, train(as.matrix(x))$history, tolerance = 1e-5)
  expect_error(train(x * 2, checkpoint = folder), "training rows", class = "retorch_error")
  expect_warning(standing_fit(fit, case$x[-5, ], y, seed = 1), "`c` was constant")
})

test_that("a matrix that would take 80 GB is never dense", {
  x <- Matrix::sparseMatrix(1:1e5, 1:1e5, x = 1)
  rows <- rows_for_python(array_rows(x, numeric(1e5)), is_double = TRUE)
  batch <- rows$take(pt_slice(2, 4))
  expect_identical(which(as.array(batch[[1]][[1]]) == 1), c(5L, 8L))
})
