cars_lm <- function(rows) coef(lm(mpg ~ wt, mtcars[rows, ]))

test_that("validation by row numbers holds out those rows, for each kind of data", {
  gappy <- replace(mtcars, "wt", replace(mtcars$wt, c(2, 30), NA))
  expected <- coef(lm(mpg ~ wt, gappy[1:24, ]))
  error <- sqrt(mean((cbind(1, gappy$wt[25:32]) %*% expected - gappy$mpg[25:32])^2, na.rm = TRUE))
  halves <- function(i) if (i <= 2) gappy[1:16 + 16 * (i - 1), ]
  kinds <- list(list(mpg ~ wt, gappy), list(as.matrix(gappy["wt"]), gappy$mpg), list(mpg ~ wt, halves))
  for (data in kinds) {
    for (validation in list(25:32, seq_len(32) > 24)) {
      fit <- suppressMessages(do.call(exact_fit, c(data, list(validation = validation, metrics = "rmse"))))
      expect_equal(coef(fit), expected, tolerance = 1e-5)
      expect_equal(fit$history$valid_rmse[[4]], error, tolerance = 1e-5)
    }
  }
})

test_that("rows that were chosen have residuals, and stay held out in further training", {
  fit <- quiet_fit(mlp, mpg ~ wt, mtcars[1:30, ], validation = 25:30)
  expect_identical(list(fit$validation_rows, length(residuals(fit)), nobs(fit)), list(25:30, 30L, 24L))
  expect_identical(expect_no_message(standing_fit(fit, mtcars[32:1, ]))$validation_rows, 3:8)
  expect_null(standing_fit(fit, mtcars[1:20, ])$history$valid_loss)
  expect_message(standing_fit(fit, mtcars, validation = 1:5), "trained before")
})

test_that("a split of rsample trains on its analysis rows alone, and validates on its assessment rows", {
  skip_if_not_installed("rsample")
  withr::local_seed(1)
  window <- rsample::sliding_window(mtcars, lookback = 11, assess_stop = 5)$splits[[4]]
  draw <- rsample::bootstraps(mtcars, 1)
  three <- rsample::initial_validation_split(mtcars)
  cases <- list(
    list(window, 4:15, 16:20), list(draw, draw$splits[[1]]$in_id, setdiff(1:32, draw$splits[[1]]$in_id)),
    list(three, three$train_id, sort(three$val_id))
  )
  for (case in cases) {
    for (x in list(mpg ~ wt, recipes::step_center(recipes::recipe(mpg ~ wt, mtcars), "wt"))) {
      fit <- exact_fit(x, mtcars, validation = case[[1]])
      expect_equal(coef(fit)[["wt"]], cars_lm(case[[2]])[["wt"]], tolerance = 1e-5)
      expect_identical(fit$validation_rows, case[[3]])
    }
    apart <- exact_fit(mpg ~ wt, mtcars[case[[2]], ], validation = case[[1]])
    expect_equal(apart$history$valid_loss[[4]], fit$history$valid_loss[[4]], tolerance = 1e-4)
  }
  expect_error(quiet_fit(mlp, mpg ~ wt, mtcars[1:20, ], validation = window), "32 rows", class = "retorch_error_shape")
  expect_error(quiet_fit(mlp, mpg ~ wt, mtcars, validation = rsample::vfold_cv(mtcars, 2)), "one split")
})

test_that("a choice of rows that cannot be meant is refused", {
  for (validation in list(20, c(0, 1), c(0.2, 0.3), c(1, NA), -(1:3), 30:33, 1:32, integer(), logical(32), TRUE, "a")) {
    refused <- expect_error(quiet_fit(mlp, mpg ~ wt, mtcars, validation = validation), class = "retorch_error_argument")
    expect_match(conditionMessage(refused), "validation")
  }
  expect_error(quiet_fit(mlp, mpg ~ wt, mtcars, validation = c(TRUE, FALSE)), class = "retorch_error_shape")
})
