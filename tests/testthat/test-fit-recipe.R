skip_if_not_installed("recipes")

cars_recipe <- function(data = mtcars) {
  recipes::recipe(mpg ~ wt + hp, data) |>
    recipes::step_log("hp") |>
    recipes::step_normalize(recipes::all_numeric_predictors())
}

test_that("a recipe gives lm()'s fit, prepped or not, and again once it is saved or trained further", {
  expected <- unname(predict(lm(mpg ~ wt + log(hp), mtcars), mtcars[1:3, ]))
  new <- mtcars[1:3, c("hp", "wt")]
  fit <- exact_fit(cars_recipe(), mtcars, seed = 1)
  expect_equal(predict(fit, new), expected, tolerance = 1e-5)
  prepped <- exact_fit(recipes::prep(cars_recipe()), data = mtcars, seed = 1)
  expect_equal(predict(prepped, new), expected, tolerance = 1e-5)
  expect_identical(predict(fit, new[0, ]), double())
  path <- withr::local_tempfile(fileext = ".pt")
  pt_save(fit, path)
  expect_equal(predict(pt_load(path), new), predict(fit, new))
  expect_equal(predict(unserialize(serialize(fit, NULL)), new), predict(fit, new))
  further <- standing_fit(fit, mtcars[1:10, ], optimizer = "sgd", seed = 1)
  expect_equal(predict(further, new), expected, tolerance = 1e-5)
})

test_that("a recipe learns nothing from the validation rows, which stay apart in further training", {
  fit <- quiet_fit(nn$Linear, cars_recipe(), mtcars, validation = 0.25, seed = 1)
  held <- fit$validation_rows
  expect_length(held, 8)
  expect_equal(fit$recipe$steps[[2]]$means[["wt"]], mean(mtcars$wt[-held]))
  expect_setequal(33 - standing_fit(fit, mtcars[32:1, ], seed = 2)$validation_rows, held)
  prepped <- recipes::prep(cars_recipe())
  expect_message(standing_fit(nn$Linear, prepped, mtcars, validation = 0.25, seed = 1), "seen the validation rows")
})

test_that("steps that are skipped, or that drop and move rows, leave predictions and weights with their rows", {
  weights <- rep(1:4, 8)
  recipe <- recipes::recipe(mpg ~ wt, mtcars) |>
    recipes::step_log("mpg", skip = TRUE) |>
    recipes::step_filter(wt > 2) |>
    recipes::step_arrange(wt) |>
    recipes::step_filter(wt < 5, skip = FALSE)
  fit <- exact_fit(recipe, mtcars, weights = weights, validation = mtcars, metrics = "rmse", seed = 1) |>
    suppressMessages()
  oracle <- lm(log(mpg) ~ wt, mtcars, weights = weights, subset = wt > 2 & wt < 5)
  expected <- replace(unname(predict(oracle, mtcars)), mtcars$wt >= 5, NA)
  expect_equal(predict(fit, mtcars["wt"]), expected, tolerance = 1e-5)
  expect_equal(fit$history$valid_rmse[[4]], sqrt(mean((expected - log(mtcars$mpg))^2, na.rm = TRUE)), tolerance = 1e-4)
})

test_that("a recipe's case weights count, and neither they nor the outcome are needed to predict", {
  data <- transform(iris, w = hardhat::importance_weights(rep(1:3, 50)))
  recipe <- recipes::recipe(Sepal.Length ~ Species + Petal.Width + w, data) |>
    recipes::step_log("Sepal.Length") |>
    recipes::step_dummy("Species")
  oracle <- lm(log(Sepal.Length) ~ Species + Petal.Width, iris, weights = rep(1:3, 50))
  fit <- exact_fit(recipe, data, seed = 1)
  expect_equal(predict(fit, iris[4:5]), unname(fitted(oracle)), tolerance = 1e-5)
})

test_that("a fit keeps neither the data of its recipe nor the frame that it was written in", {
  fit <- local({
    ballast <- runif(1e6)
    least <- 2
    recipe <- recipes::step_mutate(recipes::recipe(mpg ~ wt, mtcars), wt = pmax(wt, least))
    standing_fit(nn$Linear, recipe, mtcars, seed = 1)
  })
  expect_lt(length(serialize(fit$recipe, NULL)), 1e5)
  expect_identical(nrow(fit$recipe$template), 0L)
  expect_equal(predict(fit, data.frame(wt = 1)), predict(fit, data.frame(wt = 2)))
})

test_that("a recipe that does not suit the call is refused", {
  fit <- standing_fit(nn$Linear, cars_recipe(), mtcars, seed = 1)
  refused <- function(code, text) expect_error(code, text, class = "retorch_error_argument")
  refused(pt_fit(nn$Linear, cars_recipe()), "`data` must be a data frame")
  refused(pt_fit(nn$Linear, recipes::recipe(mpg ~ ., mtcars[1]), mtcars), "a predictor")
  refused(pt_fit(nn$Linear, cars_recipe(), function(i) mtcars), "bakes each")
  refused(pt_fit(fit, cars_recipe(), mtcars), "not a recipe")
  refused(pt_fit(fit, mpg ~ wt + hp, mtcars), "a data frame alone")
  refused(predict(fit, mtcars["wt"]), "no column `hp`")
  refused(predict(fit, data.frame(wt = 1, hp = "a")), "recipe cannot be applied")
})

test_that("a recipe that sorts the rows leaves predictions in the data's order", {
  recipe <- recipes::step_arrange(recipes::recipe(mpg ~ wt + hp, mtcars), wt)
  fit <- quiet_fit(nn$Linear, recipe, data = mtcars, optimizer = "lbfgs", epochs = 3)
  expect_equal(predict(fit, mtcars), unname(fitted(lm(mpg ~ wt + hp, mtcars))), tolerance = 1e-4)
})

test_that("lags and windows see the neighbours that are held out, and the steps after them learn from the others", {
  days <- withr::with_seed(1, data.frame(y = rep(c(20, 21, 22, 21, 19, 6, 5), 20) + rnorm(140), kind = c("a", "b")))
  recipe <- recipes::recipe(y ~ ., days) |>
    recipes::step_dummy("kind") |>
    recipes::step_lag("y", lag = 7) |>
    recipes::step_naomit(recipes::all_predictors()) |>
    recipes::step_mutate(change = dplyr::lag(y, 1) - dplyr::lag(y, 2)) |>
    recipes::step_center("lag_7_y")
  made <- transform(days, lag = dplyr::lag(y, 7), change = replace(dplyr::lag(y, 1) - dplyr::lag(y, 2), 1:9, NA))
  for (validation in list(0.3, seq(20, 140, 4))) {
    fit <- suppressMessages(exact_fit(recipe, days, validation = validation, seed = 1))
    held <- fit$validation_rows
    expect_equal(unname(coef(fit)[-1]), unname(coef(lm(y ~ kind + lag + change, made[-held, ]))[-1]), tolerance = 1e-5)
  }
  expect_equal(fit$recipe$steps[[5]]$means[[1]], mean(made$lag[-held], na.rm = TRUE))
  expect_identical(recipes::bake(fit$recipe, days)$kind_b, rep(c(0, 1), 70))
  expect_error(predict(fit, function(i) if (i == 1) days), "chunk by chunk", class = "retorch_error_argument")
})

test_that("a step that draws rows is given none that are held out", {
  recipe <- recipes::step_sample(recipes::recipe(mpg ~ wt, mtcars), size = 16)
  fit <- exact_fit(recipe, mtcars, validation = 1:16, seed = 1)
  expect_equal(coef(fit), coef(lm(mpg ~ wt, mtcars[17:32, ])), tolerance = 1e-5)
})

test_that("the lags of an outcome that a skipped step has changed are on its new scale in predictions too", {
  months <- data.frame(y = as.numeric(AirPassengers), t = 1:144)
  lagged <- recipes::recipe(y ~ t, months) |>
    recipes::step_log("y", skip = TRUE) |>
    recipes::step_lag("y", lag = c(1, 12))
  fit <- suppressMessages(exact_fit(lagged, months))
  oracle <- lm(log(y) ~ t + log(dplyr::lag(y)) + log(dplyr::lag(y, 12)), months)
  expect_equal(predict(fit, months)[-(1:12)], unname(fitted(oracle)), tolerance = 1e-5)
  expect_error(predict(fit, months["t"]), "no column `y`", class = "retorch_error_argument")
  small <- pt_mlp(4, members = 2)
  expect_message(net <- quiet_fit(small, lagged, months[1:99, ], validation = months[100:144, ]), "past")
  expect_error(predict(net, months[133:144, ]), "`lag_12_y`", class = "retorch_error_argument")
  expect_false(anyNA(predict(net, transform(months[132:144, ], t = NA_real_))))
})
