# With a linear model, every kind of fit is one that R has a function for.
trial <- function(rows = 200) {
  withr::local_seed(1)
  data <- data.frame(x = rnorm(rows, 50, 10), g = sample(c("a", "b", "c"), rows, TRUE), w = rexp(rows))
  score <- (data$x - 50) / 10 + (data$g == "b")
  data$years <- runif(rows, 1, 20)
  data$y <- 1000 * score + rnorm(rows, 0, 500) + 100 * data$years
  data$sick <- factor(ifelse(score + rnorm(rows) > 0.5, "yes", "no"))
  data$cases <- rpois(rows, data$years * exp(score / 2))
  data$hits <- rbinom(rows, 10, plogis(score))
  data$misses <- 10 - data$hits + rpois(rows, 2)
  data
}

expect_like <- function(predicted, expected) expect_equal(predicted, expected, tolerance = 1e-5, ignore_attr = TRUE)

test_that("weights and offsets are lm()'s, however the weights are given", {
  data <- trial()
  expected <- fitted(lm(y ~ x + g + offset(100 * years), data, weights = w))
  few <- data[c("y", "x", "g", "w", "years")]
  fits <- list(
    exact_fit(y ~ x + g + offset(100 * years), data, weights = data$w),
    exact_fit(y ~ x + g + offset(40 * years) + stats::offset(60 * years), data, weights = 1e6 * w),
    exact_fit(y ~ . - years + offset(100 * years), few, weights = "w"),
    exact_fit(y ~ . - years + offset(100 * years), few, weights = w, metrics = "rmse")
  )
  for (fit in fits) expect_like(predict(fit, data[c("years", "g", "x")]), expected)
  expect_like(fit$history$rmse[[4]], sqrt(weighted.mean((data$y - expected)^2, data$w)))
  expect_output(print(fit), "Weights: by `w`\nOffset: 100 \\* years")
  arrays <- exact_fit(cbind(data$x), data$y, weights = data$w, standardise = TRUE)
  expect_like(predict(arrays, cbind(data$x)), fitted(lm(y ~ x, data, weights = w)))
})

test_that("hardhat's case weights are weights, and never a predictor", {
  skip_if_not_installed("hardhat")
  data <- transform(mtcars[c("mpg", "wt")], w = hardhat::importance_weights(mtcars$hp))
  expected <- fitted(lm(mpg ~ wt, mtcars, weights = hp))
  for (fit in list(exact_fit(mpg ~ ., data), exact_fit(mpg ~ wt, data), exact_fit(data[-1], data$mpg))) {
    expect_identical(fit$model$in_features, 1L)
    expect_like(predict(fit, mtcars), expected)
  }
  expect_error(exact_fit(mpg ~ wt + w, data), "case weights", class = "retorch_error_dtype")
  expect_error(exact_fit(list(data[-1]), data$mpg), "case weights", class = "retorch_error_dtype")
  expect_error(exact_fit(mpg ~ ., transform(data, v = w)), "Name one", class = "retorch_error_argument")
})

test_that("a row of weight 0 or NA has no effect, and bad weights are refused", {
  data <- trial()
  data$y[1:2] <- 1e12
  expect_message(fit <- exact_fit(y ~ x, data, weights = c(0, NA, data$w[-(1:2)])), "Dropped 1 row")
  expect_like(predict(fit, data), predict(lm(y ~ x, data[-(1:2), ], weights = w), data))
  for (bad in list(-data$w, data$w / 0, "absent", data$g, 0 * data$w)) {
    expect_error(exact_fit(y ~ x, data, weights = bad), class = "retorch_error_argument")
  }
  expect_error(exact_fit(sick ~ x, data, weights = c(no = 1, yes = 2)), "class_weights", class = "retorch_error_shape")
})

test_that("small batches give the weighted fit too, though a batch seldom has a heavy row", {
  data <- data.frame(x = 0, y = rep(c(0, 1), c(196, 4)), w = rep(c(1, 49), c(196, 4)))
  fit <- quiet_fit(
    nn$Linear, y ~ x, data,
    weights = w, batch_size = 4, epochs = 15, optimizer = "sgd", lr = 0.002, scheduler = "cosine", seed = 1,
    device = "cpu"
  )
  expect_equal(predict(fit, data[1, ]), 0.5, tolerance = 0.1)
})

test_that("binomial fits are glm()'s: factors, proportions and counts, with weights and offsets", {
  data <- trial()
  logistic <- function(formula, ...) fitted(suppressWarnings(glm(formula, quasibinomial, data, ...)))
  formula <- sick ~ x + g + offset(years / 10)
  expected <- fitted(glm(formula, quasibinomial, data, weights = w))
  for (loss in list(NULL, "bce", "nll")) {
    expect_like(predict(exact_fit(formula, data, weights = w, loss = loss), data, "prob")[, "yes"], expected)
  }
  expected <- logistic(cbind(hits, misses) ~ x + offset(years / 10))
  counts <- exact_fit(
    cbind(hits, misses) ~ x + offset(years / 10), data, loss = "cross_entropy", metrics = "accuracy"
  )
  expect_like(predict(counts, data, "prob")[, "hits"], expected)
  shares <- exact_fit(
    hits / (hits + misses) ~ x + offset(years / 10), data,
    loss = "bce", weights = hits + misses, metrics = "accuracy"
  )
  expect_like(predict(shares, data, "numeric"), expected)
  expect_like(shares$history$accuracy[[4]], counts$history$accuracy[[4]])
  expect_error(
    exact_fit(cbind(hits, misses) ~ x, data, loss = "bce"), "cross_entropy", class = "retorch_error_argument"
  )
  expect_error(exact_fit(g ~ x + offset(years), data), "one linear predictor", class = "retorch_error_argument")
})

test_that("class weights go by name, also on a loss, or are refused", {
  data <- trial()
  expected <- fitted(glm(sick ~ x, quasibinomial, data, weights = ifelse(sick == "yes", 5, 1)))
  by_name <- c(yes = 5, no = 1)
  each_row <- function(output, target) nn$functional$cross_entropy(output, target, reduction = "none")
  ways <- list(
    list(class_weights = by_name), list(class_weights = by_name[1], loss = "bce"),
    list(class_weights = by_name, loss = each_row), list(loss = nn$CrossEntropyLoss(weight = by_name)),
    list(loss = nn$NLLLoss(pt_tensor(by_name))$double()), list(loss = nn$CrossEntropyLoss(torch$tensor(by_name))),
    list(loss = nn$CrossEntropyLoss(weight = c(1, 5))), list(loss = nn$BCEWithLogitsLoss(pos_weight = c(yes = 5)))
  )
  for (way in ways) expect_like(predict(do.call(exact_fit, c(list(sick ~ x, data), way)), data, "prob")[, 2], expected)
  inner <- nn$CrossEntropyLoss(weight = by_name)$double()
  refused <- list(
    list(class_weights = c(1, 5)), list(class_weights = c(Yes = 5)), list(class_weights = c(yes = -1)),
    list(loss = nn$CrossEntropyLoss(weight = c(ill = 5, no = 1))), list(loss = function(o, t) inner(o, t)),
    list(loss = function(o, t) nn$functional$cross_entropy(o, t, weight = by_name))
  )
  for (way in refused) expect_error(do.call(exact_fit, c(list(sick ~ x, data), way)), class = "retorch_error_argument")
  expect_error(exact_fit(y ~ x, data, class_weights = by_name), "classes", class = "retorch_error_argument")
})

test_that("a Poisson fit with an offset is glm()'s, under the named loss and one's own", {
  data <- trial()
  formula <- cases ~ x + g + offset(log(years))
  reference <- glm(formula, poisson, data, weights = w)
  new <- transform(data, years = 1)
  expect_like(
    predict(exact_fit(formula, data, loss = "poisson", weights = w), new), predict(reference, new, "response")
  )
  each_row <- function(output, target) exp(output) - target * output
  weighted <- function(output, target, weights) mean(weights * c(each_row(output, target)))
  for (loss in list(each_row, weighted)) {
    expect_like(predict(exact_fit(formula, data, loss = loss, weights = w), new), predict(reference, new))
  }
  rates <- function(n, k) nn$Sequential(nn$Linear(n, k), nn$Softplus())
  for (loss in list(nn$PoissonNLLLoss(log_input = FALSE), function(o, t) o - t * log(o))) {
    expect_error(exact_fit(formula, data, loss = loss, model = rates), "offset", class = "retorch_error_argument")
  }
  in_all <- function(output, target) mean(each_row(output, target))
  expect_error(exact_fit(formula, data, loss = in_all, weights = w), "for each row", class = "retorch_error_argument")
  expect_error(exact_fit(formula, transform(data, years = 0), loss = "poisson"), "offset.*infinite")
})

test_that("counts of several classes give the fit of the rows that they count", {
  data <- withr::with_seed(1, data.frame(a = rpois(20, 2), b = rpois(20, 1:20), c = rpois(20, 5), x = 1:20))
  long <- data.frame(x = rep(rep(data$x, 3), unlist(data[1:3])), class = rep(c("a", "b", "c"), colSums(data[1:3])))
  metrics <- c("accuracy", "log_loss", "auc")
  expected <- exact_fit(class ~ x, long, metrics = metrics)
  fits <- list(
    exact_fit(a + b + c ~ x, data, loss = "cross_entropy", metrics = metrics),
    exact_fit(cbind(a, b, c) ~ x, data, loss = "nll", metrics = metrics)
  )
  for (fit in fits) {
    expect_equal(predict(fit, data, "prob"), predict(expected, data, "prob"), tolerance = 1e-5)
    expect_equal(fit$history[4, ], expected$history[4, ], tolerance = 1e-5)
  }
  arrays <- exact_fit(cbind(data$x), as.matrix(data[1:3]), loss = "cross_entropy")
  expect_identical(predict(arrays, cbind(data$x)), predict(expected, data))
  expect_error(exact_fit(I(a - 3) + b ~ x, data, loss = "cross_entropy"), "below 0", class = "retorch_error_argument")
})

test_that("Surv() gives coxph()'s fit: ties, weights, strata, offsets and late entry", {
  skip_if_not_installed("survival")
  lung <- transform(survival::lung, months = ceiling(time / 30), w = 1 + age %% 3, entry = age %% 5 / 10)
  lung$w <- lung$w / mean(lung$w)
  strata <- survival::strata
  formulas <- c(
    survival::Surv(time, status) ~ age + sex, survival::Surv(months, status) ~ age + factor(sex) + offset(w / 5),
    survival::Surv(months, status) ~ age + strata(sex), survival::Surv(months, status) ~ age * strata(sex),
    survival::Surv(10 * entry, months + 4, status == 2) ~ age + sex
  )
  centred <- function(x) x - if ("strata" %in% all.names(formula)) ave(x, lung$sex) else mean(x)
  for (formula in formulas) {
    reference <- survival::coxph(formula, lung, weights = w)
    fit <- exact_fit(formula, lung, weights = w, validation = lung)
    expect_like(centred(predict(fit, lung[c("age", "sex", "w")])), centred(reference$linear.predictors))
    expect_like(fit$history$valid_loss[[4]], -reference$loglik[[2]] / nrow(lung))
  }
  reference <- survival::coxph(formulas[[1]], lung)
  fit <- exact_fit(lung[c("age", "sex")], with(lung, survival::Surv(time, status)))
  expect_like(predict(fit, lung, "risk"), predict(reference, lung, "risk"))
  x <- scale(lung[c("age", "sex")])
  outcome <- with(lung, survival::Surv(time, status))
  for (set in list(pt_dataset(x, outcome), pt_dataset(length = 228, batch = function(i) list(x[i, ], outcome[i])))) {
    expect_equal(predict(exact_fit(set), x), predict(reference), tolerance = 1e-4, ignore_attr = TRUE)
  }
  in_unix_time <- survival::Surv(I(1.7e9 + time), status) ~ age + sex
  unix <- quiet_fit(nn$Linear, in_unix_time, lung, optimizer = "lbfgs", batch_size = 228, device = "cpu")
  expect_equal(predict(unix, lung), predict(reference), tolerance = 2e-3, ignore_attr = TRUE)
  expect_error(exact_fit(survival::Surv(time, status) ~ survival::pspline(age), lung), "penalty")
  in_batches <- quiet_fit(nn$Linear, formulas[[1]], lung, epochs = 40, scheduler = "cosine", lr = 0.05, seed = 1)
  expect_gt(cor(predict(in_batches, lung), predict(reference)), 0.98)
  expect_error(exact_fit(formulas[[1]], lung, loss = "mse"), "censoring", class = "retorch_error_argument")
  expect_error(
    exact_fit(survival::Surv(time, status, type = "left") ~ age, lung), "left", class = "retorch_error_argument"
  )
})

test_that("quantiles are those of the data, and give intervals", {
  data <- data.frame(g = rep(c("a", "b"), each = 101), y = c(1e5 + 1000 * 0:100, 5e5 + 4000 * 0:100))
  fit <- quiet_fit(
    nn$Linear, y ~ g, data,
    quantiles = c(0.9, 0.1, 0.5), epochs = 300, batch_size = 202, lr = 0.1, scheduler = "cosine", seed = 1
  )
  expected <- rbind(quantile(data$y[1:101], c(0.1, 0.5, 0.9)), quantile(data$y[-(1:101)], c(0.1, 0.5, 0.9)))
  expect_equal(predict(fit, data[c(1, 202), ]), expected, tolerance = 0.01)
  interval <- predict(fit, data[c(1, 202), ], interval = "prediction", level = 0.8)
  expect_equal(interval, `colnames<-`(expected[, c(2, 1, 3)], c("fit", "lwr", "upr")), tolerance = 0.01)
  expect_error(predict(fit, data, interval = "prediction", level = 0.95), "0.025, 0.5, 0.975", class = "retorch_error")
  untrained <- predict(standing_fit(mlp, mpg ~ ., mtcars, loss = "quantile"), mtcars)
  expect_true(all(untrained[, "5%"] <= untrained[, "50%"] & untrained[, "50%"] <= untrained[, "95%"]))
  expect_error(quiet_fit(nn$Linear(2, 1), y ~ g, data, loss = "quantile"), "3 outputs", class = "retorch_error_shape")
})

test_that("each of several heads gives the fit of its own outcome", {
  data <- trial()
  expected <- list(y = fitted(lm(y ~ x, data)), sick = fitted(glm(sick ~ x, binomial, data)))
  fits <- list(
    exact_fit(y + sick ~ x, data, model = two_heads, metrics = c("rmse", "accuracy")),
    exact_fit(data["x"], data[c("y", "sick")], model = two_heads),
    exact_fit(cbind(x = data$x), list(y = data$y, sick = data$sick), model = two_heads, standardise = TRUE)
  )
  for (fit in fits) {
    predicted <- predict(fit, data["x"], "prob")
    expect_like(list(predicted$y, predicted$sick[, "yes"]), expected)
  }
  expect_named(fits[[1]]$history, c("epoch", "loss", "y_rmse", "sick_accuracy"))
  expect_identical(lapply(predict(fit, cbind(c(NA, 99))), is.na), list(y = c(TRUE, FALSE), sick = c(TRUE, FALSE)))
  expect_identical(levels(predict(fit, cbind(50))$sick), c("no", "yes"))
  expect_output(print(fit), "Outcome y: numbers, loss mse.*Outcome sick: 2 levels")
  rates <- exact_fit(data["x"], as.list(data[c("y", "cases")]), model = two_heads, loss = list(cases = "poisson"))
  expect_like(predict(rates, data)$cases, fitted(glm(cases ~ x, poisson, data)))
  joint <- function(o, t) mean((o$y[, 1] - t$y)^2) / 1e6 + nn$functional$cross_entropy(o$sick, t$sick)
  expect_like(predict(exact_fit(y + sick ~ x, data, model = two_heads, loss = joint), data)$y, expected$y)
  expect_error(exact_fit(y + sick ~ x, data, model = nn$Linear(1, 3)), "list\\(y = ", class = "retorch_error_argument")
  expect_error(
    exact_fit(data["x"], list(data$y, data$sick), model = two_heads), "name", class = "retorch_error_argument"
  )
})

test_that("the optimizer \"lbfgs\" reaches glm()'s fit of large counts from any start", {
  expected <- fitted(glm(stations ~ mag, poisson, quakes))
  for (seed in 1:5) {
    fit <- quiet_fit(
      nn$Linear, stations ~ mag, quakes,
      loss = "poisson", optimizer = "lbfgs", batch_size = 1000, seed = seed, device = "cpu"
    )
    expect_equal(predict(fit, quakes), expected, tolerance = 5e-3, ignore_attr = TRUE)
  }
})

test_that("a formula without an intercept has none, whether it is standardised or not", {
  no_bias <- function(inputs, outputs) nn$Linear(inputs, outputs, bias = FALSE)
  expect_like(predict(exact_fit(dist ~ speed - 1, cars, model = no_bias), cars), fitted(lm(dist ~ 0 + speed, cars)))
  fit <- expect_no_warning(exact_fit(dist ~ 0 + speed, cars, model = no_bias, standardise = FALSE))
  expect_like(predict(fit, cars), fitted(lm(dist ~ 0 + speed, cars)))
})

test_that("an offset that float32 cannot hold beside the outcome is refused, and is lm()'s in float64", {
  times <- transform(mtcars, due = 1.7e9 + 1e5 * disp, done = 1.7e9 + 1e5 * disp + mpg)
  formula <- done ~ wt + offset(due)
  expect_error(quiet_fit(nn$Linear, formula, times), "float64", class = "retorch_error_argument")
  expect_equal(coef(exact_fit(formula, times)), coef(lm(formula, times)), tolerance = 1e-5)
})

test_that("named channels go by their names, and a logical may come as text", {
  x <- array(sin(1:240), c(20, 3, 4), list(NULL, c("a", "b", "c"), NULL))
  fit <- quiet_fit(nn$Sequential(nn$Flatten(), nn$Linear(12, 1)), x, x[, 1, 1])
  expect_identical(predict(fit, x[, 3:1, ]), predict(fit, x))
  fit <- quiet_fit(mlp, mpg ~ am, transform(mtcars, am = am == 1))
  expect_identical(predict(fit, data.frame(am = c("TRUE", "FALSE"))), predict(fit, data.frame(am = c(TRUE, FALSE))))
})
