skip_if_not_installed("parsnip")

linear <- function(inputs, outputs) nn$Linear(inputs, outputs)
environment(linear) <- asNamespace("retorch")

engine <- function(..., mode = "regression", main = list()) {
  parsnip::set_engine(rlang::inject(parsnip::mlp(mode, !!!main)), "retorch", seed = 1, ...)
}

# Enough for a linear model to converge.
exact <- function(...) engine(model = linear, optimizer = "lbfgs", batch_size = 1000, ...)

test_that("the default network gets factors and NA as they are, and only the arguments that were set", {
  # The factor is last, where a workflow puts it.
  data <- transform(airquality[!is.na(airquality$Ozone), 1:5], Month = factor(Month))
  direct <- function(model, ...) predict(pt_fit(model, Ozone ~ ., data, seed = 1, verbose = FALSE, ...), data)
  expected <- direct(pt_mlp(), epochs = 10)
  expect_true(anyNA(data$Solar.R) && !anyNA(expected))
  spec <- engine(main = list(epochs = 10))
  expect_equal(predict(parsnip::fit(spec, Ozone ~ ., data), data)$.pred, expected)

  main <- list(hidden_units = 8, penalty = 0.5, activation = "relu", learn_rate = 0.02, epochs = 10)
  fitted <- parsnip::fit(engine(layers = 1, members = 2, batch_size = 16, main = main), Ozone ~ ., data)
  network <- pt_mlp(hidden_units = 8, layers = 1, activation = "relu", weight_decay = 0.5, members = 2)
  expect_equal(predict(fitted, data)$.pred, direct(network, lr = 0.02, epochs = 10, batch_size = 16))

  skip_if_not_installed("workflows")
  expect_equal(predict(parsnip::fit(workflows::workflow(Ozone ~ ., spec), data), data)$.pred, expected)
})

test_that("case weights give the fit of a weighted lm(), even beside a column named weights", {
  data <- transform(mtcars, weights = hp)
  given <- rep(c(1, 9), 16)
  fitted <- parsnip::fit(exact(), mpg ~ wt + weights, data, case_weights = hardhat::importance_weights(given))
  predicted <- predict(fitted, data)
  expect_named(predicted, ".pred")
  expect_equal(predicted$.pred, unname(fitted(lm(mpg ~ wt + hp, mtcars, weights = given))), tolerance = 1e-3)
})

test_that("predictions have parsnip's layout, and a row for each row", {
  spec <- engine(model = linear, mode = "classification", main = list(learn_rate = 0.1))
  fitted <- parsnip::fit_xy(spec, iris[1:4], iris$Species)
  new <- iris[c(1, 51, 101), ]
  new$Petal.Width[[2]] <- NA
  classes <- predict(fitted, new)
  expect_identical(classes$.pred_class, factor(c("setosa", NA, "virginica"), levels(iris$Species)))
  probs <- predict(fitted, new, type = "prob")
  expect_s3_class(probs, "tbl_df")
  expect_named(probs, paste0(".pred_", levels(iris$Species)))
  expect_equal(unname(rowSums(probs)), c(1, NA, 1), tolerance = 1e-6)
  expect_identical(dim(predict(fitted, new[1, ], type = "prob")), c(1L, 3L))
  expect_equal(predict(through_bytes(fitted), new, type = "prob"), probs)

  two <- parsnip::fit(exact(), cbind(mpg, hp) ~ wt, mtcars)
  expect_named(predict(two, mtcars), c(".pred_mpg", ".pred_hp"))
})

test_that("a model of the user's own gets the arguments that it names, and the penalty", {
  wide <- function(inputs, outputs, hidden_units = 2) {
    nn$Sequential(nn$Linear(inputs, hidden_units), nn$Linear(hidden_units, outputs))
  }
  main <- list(hidden_units = 7, epochs = 9, learn_rate = 0.05)
  fit <- parsnip::fit(engine(model = wide, batch_size = 8, device = "cpu", main = main), mpg ~ wt, mtcars)$fit
  expect_equal(dim(fit$model[[1]]$weight), c(7, 1))
  direct <- pt_fit(
    function(n, k) wide(n, k, 7), mpg ~ wt, mtcars,
    epochs = 9, lr = 0.05, batch_size = 8, device = "cpu", seed = 1, verbose = FALSE
  )
  expect_equal(fit$history, direct$history)

  slope <- function(penalty) {
    spec <- engine(model = linear, main = list(penalty = penalty, learn_rate = 0.1, epochs = 60))
    abs(parsnip::fit(spec, mpg ~ wt, mtcars)$fit$model$weight$item())
  }
  expect_lt(slope(3), slope(0) / 2)
})

test_that("a module is copied, so that no fit starts from another's weights", {
  pt_seed(1)
  net <- nn$Linear(1, 1)
  before <- net$weight$item()
  fitted <- parsnip::fit(engine(model = net, main = list(learn_rate = 0.1)), mpg ~ wt, mtcars)
  expect_identical(net$weight$item(), before)
  expect_lt(fitted$fit$model$weight$item(), -0.5)
})

test_that("what the engine cannot honour is refused", {
  expect_refused <- function(spec, argument) {
    error <- expect_error(parsnip::fit(spec, mpg ~ wt, mtcars), class = "retorch_error_argument")
    expect_identical(error$argument, argument)
  }
  expect_refused(engine(model = linear, main = list(hidden_units = 3)), "hidden_units")
  expect_refused(engine(model = function(n, k, ...) linear(n, k), main = list(dropout = 0.1)), "dropout")
  expect_refused(engine(model = nn$Linear, main = list(activation = "relu")), "activation")
  expect_refused(engine(model = linear, members = 2), "members")
  expect_refused(engine(model = linear, optimizer = "sgd", main = list(penalty = 0.1)), "penalty")
  expect_refused(engine(model = pt_mlp(), main = list(penalty = 0.1)), "penalty")
  expect_refused(engine(main = list(activation = "softmax")), "activation")
  expect_refused(engine(model = linear, lr = 0.1), "lr")
  expect_refused(engine(model = linear, batch = 8), "batch")
  expect_refused(engine(model = linear, loss = "quantile"), "quantiles")
  expect_refused(engine(model = "linear"), "model")
  expect_error(parsnip::fit(engine(model = not_here), mpg ~ wt, mtcars), "!!", class = "retorch_error_argument")
  absent <- engine(model = linear, device = "cuda:99")
  expect_no_warning(expect_error(parsnip::fit(absent, mpg ~ wt, mtcars), class = "retorch_error_device"))
})

test_that("every tunable argument has a range", {
  skip_if_not_installed("tune")
  names <- c("hidden_units", "penalty", "dropout", "epochs", "activation", "learn_rate")
  spec <- engine(batch_size = tune::tune(), main = rlang::rep_named(names, list(quote(tune()))))
  parameters <- tune::extract_parameter_set_dials(spec)
  expect_setequal(parameters$id, c(names, "batch_size"))
  grid <- withr::with_seed(1, dials::grid_random(parameters, size = 20))
  expect_contains(mlp_activations, grid$activation)
  expect_true(all(grid$batch_size >= 32 & grid$learn_rate > 1e-4))
})

test_that("tune_grid() makes its own grid of the engine's arguments, and each fit gets its values", {
  skip_if_not_installed("tune")
  withr::local_seed(1)
  spec <- parsnip::mlp("regression", hidden_units = 4, epochs = 2) |>
    parsnip::set_engine("retorch", layers = tune::tune(), members = tune::tune(), patience = tune::tune())
  given <- list()
  real_fit <- pt_fit
  local_mocked_bindings(pt_fit = function(model, ..., patience) {
    given[[length(given) + 1L]] <<- c(model$layers, model$members, patience)
    real_fit(model, ..., patience = patience)
  })
  folds <- rsample::manual_rset(list(rsample::initial_split(mtcars)), "one")
  tuned <- tune::tune_grid(spec, mpg ~ wt, folds, grid = 2, metrics = yardstick::metric_set(yardstick::rmse))
  grid <- tune::collect_metrics(tuned)
  expect_setequal(vapply(given, toString, ""), paste(grid$layers, grid$members, grid$patience, sep = ", "))
  expect_true(all(grid$layers %in% 1:4 & grid$members %in% 4:16 & grid$patience %in% 5:30 & is.finite(grid$mean)))
})

# tune wants two workers before it uses any, and each would import torch.
expect_tuned_in_worker <- function(framework) {
  testthat::local_mocked_bindings(choose_framework = function(...) framework, .package = "tune")
  withr::local_seed(1)
  spec <- parsnip::mlp("regression", learn_rate = tune::tune(), epochs = 10) |>
    parsnip::set_engine("retorch", model = !!linear, batch_size = tune::tune())
  where <- function(fitted) c(Sys.getpid(), workflows::extract_fit_engine(fitted)$batch_size)
  environment(where) <- globalenv()
  tuned <- tune::tune_grid(
    workflows::workflow(recipes::recipe(mpg ~ wt + hp, mtcars), spec), rsample::vfold_cv(mtcars, 2),
    grid = data.frame(learn_rate = c(0.02, 0.1), batch_size = c(8, 4)),
    metrics = yardstick::metric_set(yardstick::rmse), control = tune::control_grid(extract = where)
  )
  seen <- do.call(rbind, tune::collect_extracts(tuned)$.extracts)
  testthat::expect_false(any(seen[, 1] == Sys.getpid()))
  testthat::expect_equal(sort(seen[, 2]), c(4, 4, 8, 8))
  testthat::expect_lt(min(tune::collect_metrics(tuned)$mean), 0.7 * sd(mtcars$mpg))
}

test_that("a workflow is tuned in a mirai worker", {
  for (package in c("tune", "mirai")) skip_if_not_installed(package, "2.0.0")
  local_daemon()
  expect_tuned_in_worker("mirai")
})

test_that("a workflow is tuned in a future worker", {
  skip_if_not_installed("tune", "2.0.0")
  skip_if_not_installed("future.apply")
  withr::defer(future::plan(future::sequential))
  future::plan(future::multisession, workers = I(1))
  expect_tuned_in_worker("future")
})

test_that("the engine is there when parsnip is loaded first", {
  modes <- callr::r(function() {
    loadNamespace("parsnip")
    loadNamespace("retorch")
    with(parsnip::show_engines("mlp"), mode[engine == "retorch"])
  })
  expect_setequal(modes, c("classification", "regression"))
})
