# How a model ends, what the loss makes of that, and the scale of the outcome.
ending_in <- function(last) {
  self <- NULL # for the linter
  pt_module(initialize = function(n, k) self$fc <- nn$Linear(n, k), forward = function(x) last(self$fc(x), self))
}

cars <- transform(mtcars, is_manual = factor(am), price = 10000 * mpg, share = mpg / 40)

# Fits from one seed take the same steps if they minimise the same function.
from_seed <- function(model, formula, data = cars, ..., epochs = 5) {
  suppressMessages(quiet_fit(model, formula, data, seed = 1, lr = 0.05, epochs = epochs, ...))
}

test_that("a model that ends in a sigmoid gives the fit of one that does not, under any loss", {
  metrics <- c("accuracy", "log_loss", "auc")
  train <- function(class, loss) from_seed(function(n, k) class(n, 1), is_manual ~ wt, loss = loss, metrics = metrics)
  expected <- train(nn$Linear, "bce")
  as_layer <- function(n, k) nn$Sequential(nn$Linear(n, k), nn$Sigmoid())
  by_hand <- ending_in(function(z, self) c(1 / (1 + exp(-z))))
  as_log <- ending_in(function(z, self) nn$functional$logsigmoid(z))
  own <- function(p, t) nn$functional$binary_cross_entropy(p$view(-1), t$view(-1))
  cases <- list(
    list(as_layer, NULL), list(as_layer, own), list(as_layer, nn$BCELoss()), list(as_layer, nn$BCEWithLogitsLoss()),
    list(by_hand, "bce"), list(by_hand, own), list(as_log, NULL), list(as_log, function(o, t) own(exp(o), t))
  )
  for (case in cases) {
    fit <- expect_no_warning(train(case[[1]], case[[2]]))
    expect_equal(predict(fit, cars, "prob"), predict(expected, cars, "prob"), tolerance = 1e-4)
    expect_equal(fit$history, expected$history, tolerance = 1e-4)
  }
  expect_output(print(train(as_layer, NULL)), "link identity \\(the model ends in probabilities")
})

test_that("so does one that ends in a softmax or its logarithm, also in evaluation alone", {
  train <- function(model, loss) {
    from_seed(model, Species ~ ., iris, loss = loss, metrics = "log_loss", validation = 0.2)
  }
  expected <- train(nn$Linear, NULL)
  as_layer <- function(n, k) nn$Sequential(nn$Linear(n, k), nn$Softmax(dim = -1))
  as_log <- ending_in(function(z, self) z - z$logsumexp(-1, keepdim = TRUE))
  cases <- list(
    list(as_layer, NULL), list(as_layer, "nll"), list(as_layer, function(p, t) nn$functional$nll_loss(log(p), t)),
    list(ending_in(function(z, self) exp(z) / exp(z)$sum(-1, keepdim = TRUE)), nn$CrossEntropyLoss()),
    list(as_log, "nll"), list(as_log, NULL), list(as_log, function(o, t) nn$functional$nll_loss(o, t)),
    list(nn$Linear, "nll"), list(ending_in(function(z, self) if (self$training) z else z$softmax(-1)), NULL)
  )
  for (case in cases) {
    fit <- expect_no_warning(train(case[[1]], case[[2]]))
    expect_equal(predict(fit, iris, "prob"), predict(expected, iris, "prob"), tolerance = 1e-4)
    expect_equal(fit$history, expected$history, tolerance = 1e-4)
  }
})

test_that("a model that gives labels once it is not training still trains", {
  labelling <- ending_in(function(z, self) if (self$training) z else z$argmax(-1))
  expect_message(fit <- quiet_fit(labelling, Species ~ ., iris, seed = 1), "could not be compared")
  expect_identical(fit$history, quiet_fit(nn$Linear, Species ~ ., iris, seed = 1)$history)
})

test_that("logits that happen to start between 0 and 1 are still logits", {
  net <- ending_in(function(z, self) z / 100 + 0.5)(1, 1)
  fit <- standing_fit(net, is_manual ~ wt, cars)
  expect_equal(predict(fit, cars, "prob")[, 2], plogis(c(predict(fit, cars, "raw"))))
})

test_that("a model and a loss that disagree on the link say what to change", {
  squashed <- function(n, k) nn$Sequential(nn$Linear(n, 1), nn$Sigmoid())
  twice <- function(o, t) nn$functional$binary_cross_entropy_with_logits(o, t)
  expect_warning(from_seed(squashed, is_manual ~ wt, loss = twice), "second sigmoid", class = "retorch_warning_link")
  soft <- ending_in(function(z, self) z$softmax(-1))
  twice <- function(o, t) nn$functional$cross_entropy(o, t)
  expect_warning(from_seed(soft, is_manual ~ wt, loss = twice), "second softmax", class = "retorch_warning_link")
  brier <- function(o, t) mean((o - t)^2)
  expect_warning(
    from_seed(nn$Linear(1, 1), is_manual ~ wt, loss = brier), "nn\\$Sigmoid", class = "retorch_warning_link"
  )
  over_rows <- ending_in(function(z, self) z$softmax(0))
  expect_error(from_seed(over_rows, is_manual ~ wt), "dim = -1", class = "retorch_error_argument")
  expect_error(from_seed(soft(1, 1), is_manual ~ wt), "always gives 1", class = "retorch_error_argument")
  expect_error(from_seed(nn$Linear, is_manual ~ wt, loss = nn$BCELoss()), "logits", class = "retorch_error_argument")
  for (last in list(function(z, self) z$tanh(), function(z, self) z$relu())) {
    expect_warning(from_seed(ending_in(last), is_manual ~ wt, loss = "bce"), "cannot be reached")
  }
  positive <- ending_in(function(z, self) nn$functional$softplus(z))
  expect_warning(from_seed(positive, carb ~ wt, loss = "poisson"), "never negative", class = "retorch_warning_link")
})

test_that("a numeric outcome stays within the reach of the model's last function", {
  explained <- function(last, formula, ...) {
    fit <- expect_no_warning(from_seed(ending_in(last), formula, epochs = 60, ...))
    outcome <- cars[[all.vars(formula)[[1]]]]
    1 - mean((predict(fit, cars) - outcome)^2) / var(outcome)
  }
  expect_gt(explained(function(z, self) z$sigmoid(), share ~ wt), 0.7)
  expect_gt(explained(function(z, self) 40 * z$sigmoid(), mpg ~ wt), 0.7)
  expect_gt(explained(function(z, self) nn$functional$softplus(z), price ~ wt), 0.7)
  expect_gt(explained(function(z, self) exp(z), price ~ wt), 0.7)
  expect_warning(from_seed(ending_in(function(z, self) z$sigmoid()), mpg ~ wt), "stays between 0 and 1")
})

test_that("a loss of one's own trains on large units as the named one does, and sees those units", {
  seen <- NULL
  watching <- function(output, target) {
    seen <<- max(seen, target$max()$item())
    mean((output - target)^2)
  }
  absolute <- function(output, target) mean(abs(output - target))
  expected <- predict(from_seed(mlp, price ~ wt, loss = "mse"), cars)
  for (loss in list(nn$MSELoss(), nn$functional$mse_loss, watching)) {
    expect_equal(predict(from_seed(mlp, price ~ wt, loss = loss), cars), expected, tolerance = 1e-3)
  }
  expect_identical(seen, max(cars$price))
  squared <- function(output, target) mean((output - target)^2)
  by_sgd <- lapply(
    list("mse", squared), function(loss) from_seed(nn$Linear, price ~ wt, loss = loss, optimizer = "sgd")
  )
  expect_equal(predict(by_sgd[[2]], cars), predict(by_sgd[[1]], cars), tolerance = 1e-3)
})

test_that("an outcome is left alone for a loss on another scale, and for a model that scales it itself", {
  on_log_scale <- function(output, target) mean(output + target * exp(-output))
  expect_null(from_seed(nn$Linear, price ~ wt, loss = on_log_scale)$outcome_scaling)
  absolute <- function(output, target) mean(abs(output - target))
  expect_null(from_seed(ending_in(function(z, self) 2e5 + 5e4 * z), price ~ wt, loss = absolute)$outcome_scaling)
  two <- function(output, target) mean(abs(output - target$view(-1, 1)))
  expect_warning(from_seed(nn$Linear(1, 2), price ~ wt, loss = two), "large units", class = "retorch_warning_scale")
  told <- expect_no_warning(from_seed(nn$Linear(1, 2), price ~ wt, loss = two, standardise = TRUE, epochs = 30))
  expect_equal(apply(predict(told, cars), 2, median), rep(median(cars$price), 2), tolerance = 0.1)
})

test_that("`standardise` overrules the default, both ways", {
  raw <- exact_fit(mpg ~ wt, mtcars, standardise = FALSE)
  expect_equal(c(raw$model$bias$item(), raw$model$weight$item()), unname(coef(lm(mpg ~ wt, mtcars))), tolerance = 1e-6)
  expect_output(print(raw), "Outcome: .*not standardised\nPredictors: not standardised")
  x <- as.matrix(cars[c("disp", "hp")])
  expected <- predict(from_seed(mlp, price ~ disp + hp), cars)
  expect_equal(predict(from_seed(mlp, x, cars$price, standardise = TRUE), x), expected, tolerance = 1e-5)
  scaled <- function(what) {
    fit <- from_seed(mlp, price ~ wt, standardise = what)
    c(!is.null(fit$predictor_scaling), !is.null(fit$outcome_scaling))
  }
  expect_identical(list(scaled("predictors"), scaled("outcome")), list(c(TRUE, FALSE), c(FALSE, TRUE)))
  loader <- torch$utils$data$DataLoader(pt_dataset(x, cars$mpg), batch_size = 8)
  expect_error(quiet_fit(mlp, loader, standardise = TRUE), "in memory", class = "retorch_error_argument")
})

test_that("a fit that ends worse than a constant says so, and a good one does not", {
  train <- function(..., epochs = 20) {
    suppressMessages(pt_fit(..., epochs = epochs, seed = 1, verbose = FALSE), "retorch_message_unconverged")
  }
  is_worse <- function(...) {
    expect_warning(fit <- train(...), "worse than a constant", class = "retorch_warning_worse_than_constant")
    expect_output(print(fit), "worse than a constant")
  }
  is_worse(nn$Linear, as.matrix(cars["wt"]), cars$price)
  is_worse(nn$Linear, price ~ wt, cars, loss = function(o, t) mean(abs(o - t)), standardise = FALSE)
  is_worse(nn$Linear, I(hp > 300) ~ qsec, cars, lr = 1e-6)
  is_worse(nn$Linear, hp ~ wt, cars, loss = "poisson", lr = 1e-6)
  expect_warning(train(nn$Linear, mpg ~ wt, cars, lr = 0.1, validation = transform(cars, mpg = rev(mpg))), "overfitted")
  expect_true(expect_no_warning(train(mlp, Species ~ ., iris, validation = 0.2))$beats_constant)
  expect_true(expect_no_warning(train(mlp, mpg ~ ., mtcars, loss = "quantile", epochs = 60))$beats_constant)
  withr::local_options(warn = 2)
  expect_message(train(nn$Linear, as.matrix(cars["wt"]), as.integer(cars$price)), "standardise = TRUE")
})

test_that("a loss's own parameters are trained, kept with the best epoch, and resumed", {
  data <- withr::with_seed(1, transform(data.frame(x = rnorm(300)), y = x + rnorm(300, sd = 3)))
  loss <- gaussian_loss()
  expect_message(fit <- exact_fit(y ~ x, data, loss = loss), "parameters of its own")
  expect_equal(exp(loss$log_sd$item()), sqrt(mean(residuals(lm(y ~ x, data))^2)), tolerance = 1e-5)
  expect_identical(fit$loss_module$log_sd$item(), loss$log_sd$item())

  train <- function(...) from_seed(nn$Linear, y ~ x, data, loss = gaussian_loss, device = "cpu", ...)
  folder <- withr::local_tempdir()
  train(epochs = 2, checkpoint = folder)
  expect_identical(train(epochs = 4, checkpoint = folder)$history, train(epochs = 4)$history)
  first <- train(epochs = 3, monitor = c(loss = "max"))
  expect_identical(first$loss_module$log_sd$item(), train(epochs = 1)$loss_module$log_sd$item())
})

test_that("what a fit cannot put right, it says: another link, a threshold's units, and random predictions", {
  train <- function(model = nn$Linear(1, 1), formula = is_manual ~ wt, ...) quiet_fit(model, formula, cars, ...)
  probit <- function(o, t) -log(torch$special$ndtr((2 * t - 1) * o))
  expect_message(train(loss = probit), "not the log of the odds")
  expect_no_message(train(loss = function(o, t) (1 + 4 * t) * log1p(exp((1 - 2 * t) * o))))
  expect_message(train(formula = hp ~ wt, loss = nn$HuberLoss(delta = 5)), "342.8 in the outcome's units")
  expect_message(train(ending_in(function(z, self) nn$functional$dropout(z, 0.5)), mpg ~ wt), "random numbers")
})

test_that("an ordered outcome may have an output for each threshold, under a loss of one's own", {
  above <- function(o, t) nn$functional$binary_cross_entropy_with_logits(o, cbind(t > 0, t > 1)$float())
  data <- transform(mtcars, gears = ordered(gear))
  expect_message(fit <- quiet_fit(nn$Linear(1, 2), gears ~ wt, data, loss = above), "fewer outputs")
  expect_equal(predict(fit, data), predict(fit, data, "raw"))
})
