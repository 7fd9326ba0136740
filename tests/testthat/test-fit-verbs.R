gappy_cars <- function() transform(mtcars, wt = replace(mtcars$wt, 3, NA), gear = ordered(mtcars$gear), w = rep(0:3, 8))

expect_lacking <- function(code, text) expect_error(code, text, class = "retorch_error_argument")

test_that("a linear layer answers as lm() does, also once it is saved", {
  data <- gappy_cars()
  formula <- log(mpg) ~ wt * factor(cyl) + gear + offset(hp / 1000)
  oracle <- lm(formula, data, weights = w)
  fit <- suppressMessages(exact_fit(formula, data, weights = w, seed = 1, epochs = 10))
  path <- withr::local_tempfile(fileext = ".pt")
  pt_save(fit, path)
  for (each in list(fit, unserialize(serialize(fit, NULL)), pt_load(path))) {
    expect_equal(coef(each), coef(oracle), tolerance = 1e-4)
    expect_equal(fitted(each), fitted(oracle), tolerance = 1e-5)
    expect_equal(residuals(each), residuals(oracle), tolerance = 1e-4)
    expect_identical(each$call, fit$call)
  }
  expect_equal(deviance(fit), deviance(oracle), tolerance = 1e-5)
  expect_equal(unname(weights(fit)), weights(oracle))
  expect_identical(nobs(fit), nobs(oracle))
  expect_equal(model.frame(fit), model.frame(oracle)[1:5], ignore_attr = c("terms", "na.action"))
})

test_that("coefficients are coded and shaped as those of lm()", {
  data <- transform(mtcars, gear = ordered(gear), cyl = factor(cyl), still = 3)
  for (formula in c(mpg ~ wt + gear + cyl, mpg ~ 0 + cyl + wt, mpg ~ I(hp > 100) + still, cbind(mpg, hp) ~ wt + cyl)) {
    expect_equal(coef(exact_fit(formula, data, seed = 1)), coef(lm(formula, data)), tolerance = 1e-4)
  }
  fit <- exact_fit(as.matrix(mtcars[c("wt", "am")]), mtcars$mpg, seed = 1)
  expect_equal(coef(fit), coef(lm(mpg ~ wt + am, mtcars)), tolerance = 1e-4)
  expect_equal(fitted(fit), fitted(lm(mpg ~ wt + am, mtcars)), tolerance = 1e-4)
})

test_that("classes and counts answer as glm() does", {
  cases <- list(
    list(factor(am) ~ wt, binomial, NULL), list(am ~ wt, binomial, "bce"), list(carb ~ wt, poisson, "poisson"),
    list(cbind(gear, carb) ~ wt, binomial, "cross_entropy")
  )
  for (case in cases) {
    fit <- exact_fit(case[[1]], mtcars, loss = case[[3]], seed = 1)
    oracle <- glm(case[[1]], case[[2]], mtcars)
    expect_equal(coef(fit), coef(oracle), tolerance = 1e-4)
    expect_equal(fitted(fit), fitted(oracle), tolerance = 1e-4)
    for (type in c("response", "deviance", "pearson")) {
      expect_equal(residuals(fit, type), residuals(oracle, type), tolerance = 1e-4)
    }
  }
  fit <- quiet_fit(nn$Linear, Species ~ Petal.Width, iris, seed = 1)
  probs <- predict(fit, iris, "prob")
  expect_equal(fitted(fit), probs, ignore_attr = TRUE, tolerance = 1e-5)
  expect_identical(unname(fitted(fit, "class")), predict(fit, iris))
  expect_equal(residuals(fit)[51, ], c(0, 1, 0) - probs[51, ], tolerance = 1e-5)
  expect_equal(drop(coef(fit) %*% c(1, 0.2)), log(probs[1, -1] / probs[1, 1]), tolerance = 1e-5)
})

test_that("a Cox model has coxph()'s coefficients, and no residuals", {
  skip_if_not_installed("survival")
  formula <- survival::Surv(time, status) ~ age + sex
  fit <- exact_fit(formula, survival::lung, seed = 1)
  expect_equal(coef(fit), coef(survival::coxph(formula, survival::lung)), tolerance = 1e-4)
  expect_lacking(residuals(fit), "not on the scale")
})

test_that("fitted values follow the data's rows through a split, NA, several outcomes and a recipe", {
  data <- gappy_cars()
  fit <- withr::with_options(
    list(na.action = "na.exclude"),
    suppressMessages(quiet_fit(mlp, mpg ~ wt, data, validation = 0.25, seed = 1))
  )
  expect_equal(residuals(fit), setNames(data$mpg - predict(fit, data), rownames(data)), tolerance = 1e-5)
  expect_identical(nobs(fit), 23L)
  fit <- quiet_fit(two_heads, mpg + gear ~ hp, data, seed = 1)
  expect_equal(lapply(fitted(fit), unname), lapply(predict(fit, data, "prob"), unname), tolerance = 1e-5)
  expect_named(model.frame(fit), c("mpg", "gear", "hp"))
  skip_if_not_installed("recipes")
  recipe <- recipes::step_arrange(recipes::step_log(recipes::recipe(mpg ~ wt, data), "wt"), wt)
  fit <- suppressMessages(exact_fit(recipe, data, seed = 1))
  expect_equal(residuals(fit), residuals(lm(mpg ~ log(wt), data)), tolerance = 1e-4)
  expect_equal(model.frame(fit)$wt, log(data$wt[-3]))
})

test_that("update() makes the call again with its changes", {
  cars <- mtcars[c("mpg", "wt", "hp")]
  fit <- pt_fit(nn$Linear, mpg ~ ., cars, optimizer = "lbfgs", lr = 1, epochs = 2, seed = 1, verbose = FALSE)
  expect_identical(formula(fit), mpg ~ wt + hp)
  smaller <- update(fit, . ~ . - hp, data = cars[1:20, ], epochs = 3)
  expect_equal(coef(smaller), coef(lm(mpg ~ wt, cars[1:20, ])), tolerance = 1e-3)
  expect_identical(nrow(smaller$history), 3L)
  expect_lacking(update(fit, epoks = 1), "named arguments")
  net <- nn$Linear(2, 1)
  expect_lacking(update(update(fit, model = net)), "`net` is trained already")
  cars$extra <- 1
  expect_identical(nrow(model.frame(fit)), 32L)
  cars$wt <- rev(cars$wt)
  expect_lacking(model.frame(fit), "has changed")
  expect_identical(model.frame(fit, cars)$wt, cars$wt)
})

test_that("a fit keeps neither its predictors nor the frame of its call", {
  is_freed <- FALSE
  note <- function(frame) is_freed <<- TRUE
  train <- function() {
    reg.finalizer(environment(), note)
    data <- as.data.frame(withr::with_seed(1, matrix(rnorm(2e5), 2000)))
    do.call(pt_fit, list(nn$Linear, V1 ~ ., data, epochs = 1, batch_size = 2000, seed = 1, verbose = FALSE))
  }
  fit <- suppressWarnings(train())
  gc()
  expect_true(is_freed)
  expect_lt(length(serialize(fit, NULL)), 2e5)
  expect_lacking(update(fit), "no code for `model`, `data`")
  expect_lacking(model.frame(fit), "not found here")
})

test_that("summary() counts the parameters of each layer, and a shared one once", {
  shared <- nn$Linear(3, 3)
  twin <- nn$Linear(3, 3)
  twin$weight <- shared$weight
  net <- nn$Sequential(nn$Linear(2, 3), nn$ReLU(), shared, twin, nn$Linear(3, 1))
  net[[1]]$requires_grad_(FALSE)
  fit <- quiet_fit(net, mpg ~ wt + hp, mtcars, seed = 1)
  expect_identical(summary(fit)$layers$parameters, c(9, 0, 12, 3, 4))
  expect_output(print(summary(fit)), "1 +ReLU +0\n.*Parameters: 28, of which 9 frozen")
  expect_lacking(coef(fit), "not one linear layer")
})

test_that("tidy(), glance() and augment() give broom's tables, and autoplot() does not draw", {
  skip_if_not_installed("generics")
  data <- gappy_cars()
  fit <- suppressMessages(exact_fit(mpg ~ wt, data, seed = 1))
  oracle <- lm(mpg ~ wt, data, na.action = na.exclude)
  expect_equal(with(generics::tidy(fit), setNames(estimate, term)), coef(oracle), tolerance = 1e-5)
  expected <- list(nobs = 31, parameters = 2, epochs = 4, r.squared = summary(oracle)$r.squared)
  expect_equal(as.list(generics::glance(fit))[names(expected)], expected, tolerance = 1e-5)
  expect_equal(with(generics::augment(fit), setNames(.resid, .rownames)), residuals(oracle), tolerance = 1e-4)
  expect_named(generics::augment(fit, newdata = data.frame(wt = 3)), c("wt", ".fitted"))
  fit <- quiet_fit(mlp, Species ~ ., iris, seed = 1)
  expect_identical(generics::tidy(fit)$type, c("Linear", "Tanh", "Linear"))
  expect_identical(generics::augment(fit, iris)$.pred_class, predict(fit, iris))
  expect_identical(generics::augment(fit)$.pred_setosa, predict(fit, iris, "prob")[, 1])
  skip_if_not_installed("ggplot2")
  devices <- grDevices::dev.list()
  expect_identical(expect_visible(ggplot2::autoplot(fit))$data$value, fit$history$loss)
  expect_identical(grDevices::dev.list(), devices)
})

test_that("a fit says what it lacks", {
  fit <- standing_fit(nn$Linear, diag(12), diag(12), seed = 1)
  expect_lacking(fitted(fit), "too large")
  expect_lacking(formula(fit), "no formula")
  loader <- torch$utils$data$DataLoader(pt_dataset(x = flowers(), y = iris$Species), 50)
  fit <- standing_fit(nn$Linear(4, 3), loader, seed = 1)
  expect_lacking(residuals(fit), "not in memory")
  expect_lacking(nobs(fit), "stream")
  for (file in c("fit-1.rds", "fit-2.rds")) {
    old <- readRDS(test_path("fixtures", "formats", file))
    if (!inherits(old, "retorch_fit")) old <- old[[1]]
    expect_output(print(summary(old)), "Linear")
    expect_s3_class(formula(old), "formula")
    for (verb in c(fitted, residuals, nobs, update, model.frame)) expect_lacking(verb(old), "earlier release")
  }
})

test_that("shuffling a column, as on the help page, finds the predictor that matters", {
  withr::local_seed(1)
  data <- data.frame(signal = rnorm(300), noise = rnorm(300))
  data$y <- abs(data$signal)
  fit <- quiet_fit(mlp, y ~ ., data, validation = 0.3, lr = 0.05, epochs = 15, seed = 1)
  held <- data[fit$validation_rows, ]
  rmse <- function(data) sqrt(mean((predict(fit, data) - data$y)^2))
  shuffled <- function(column) replace(held, column, held[sample(nrow(held)), column])
  importance <- sapply(names(data)[1:2], function(column) mean(replicate(10, rmse(shuffled(column)))) - rmse(held))
  expect_gt(importance[["signal"]], 0.4)
  expect_lt(abs(importance[["noise"]]), 0.05)
})
