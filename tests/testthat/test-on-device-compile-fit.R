# The history and the weights of one fit, made twice from the same seed: as usual, and compiled.
# `problem` is why the step is not captured, if it is not.
expect_same_compiled <- function(model, x = flowers(), y = iris$Species, ..., tolerance = 1e-4, problem = NULL) {
  train <- function(compile) quiet_fit(model, x, y, ..., seed = 1, compile = compile)
  usual <- train(FALSE)
  if (is.null(problem)) compiled <- train(TRUE) else expect_condition(compiled <- train(TRUE), problem)
  expect_identical(list(usual$captured, compiled$captured), list(NULL, is.null(problem)))
  expect_equal(compiled$history, usual$history, tolerance = tolerance)
  expect_equal(weights_of(compiled$model), weights_of(usual$model), tolerance = tolerance)
}

test_that("every kind of optimizer takes the same steps", {
  groups <- function(p) list(list(params = p[1:2], lr = 0.05), list(params = p[3:4], weight_decay = 0.1))
  optimizers <- list(
    "sgd", "adam", "adamw", "rmsprop", \(p) torch$optim$SGD(groups(p), 0.1, momentum = 0.9, nesterov = TRUE),
    \(p) torch$optim$Adam(groups(p), amsgrad = TRUE)
  )
  for (optimizer in optimizers) expect_same_compiled(mlp, optimizer = optimizer, batch_size = 50, epochs = 2)
  expect_same_compiled(
    nn$Linear,
    y = iris$Petal.Width^2, optimizer = "lbfgs", batch_size = 150, device = "cpu", problem = "L-BFGS"
  )
})

test_that("schedules, clipping, validation, dropout and batch normalisation are kept", {
  noisy <- function(inputs, outputs) {
    nn$Sequential(nn$Linear(inputs, 8, bias = FALSE), nn$BatchNorm1d(8), nn$Dropout(0.3), nn$Linear(8, outputs))
  }
  cycle <- function(optimizer) torch$optim$lr_scheduler$OneCycleLR(optimizer, 0.1, total_steps = 12)
  expect_same_compiled(noisy, scheduler = cycle, clip = 0.5, validation = 0.2, metrics = "accuracy")
  expect_same_compiled(noisy, scheduler = "cosine", optimizer = "sgd", lr = 0.1)
})

test_that("convolutions, recurrent layers, attention and mixed precision are captured", {
  skip_if(is_simulated())
  sequences <- pt_module(
    initialize = function(inputs, outputs) {
      self$conv <- nn$Conv1d(1, 4, 2)
      self$lstm <- nn$LSTM(3, 4, batch_first = TRUE)
      self$attend <- nn$TransformerEncoderLayer(4, 2, 8, dropout = 0, batch_first = TRUE)
      self$out <- nn$Linear(4, outputs)
    },
    forward = function(x) self$out(self$attend(self$lstm(self$conv(x$unsqueeze(1)))[[1]])$mean(dim = 1))
  )
  expect_same_compiled(sequences, optimizer = "sgd", lr = 0.1, batch_size = 50, tolerance = 1e-3)
  expect_same_compiled(mlp, precision = "bfloat16", optimizer = "sgd", lr = 0.1, batch_size = 50, tolerance = 1e-2)
})

test_that("neither R nor autograd runs after the first batch", {
  net <- pt_module(initialize = function() self$fc <- nn$Linear(4, 1), forward = function(x) self$fc(x))
  loss <- function(output, target) mean(abs(output - target))
  runs <- 0
  real <- run_callback
  local_mocked_bindings(run_callback = function(f, args, ...) {
    runs <<- runs + any(vapply(args, inherits, TRUE, "torch.Tensor"))
    real(f, args, ...)
  })
  # Counts the calls of autograd's engine, by way of backward() and of grad().
  engine <- python_module(
    "import torch, unittest.mock",
    "spy = unittest.mock.patch('torch.autograd._engine_run_backward', wraps=torch.autograd._engine_run_backward)",
    "def start():", "    global calls", "    calls = spy.start()",
    "def stop():", "    spy.stop()", "    return calls.call_count"
  )
  work <- function(epochs, compile) {
    runs <<- 0
    engine$start()
    quiet_fit(
      net(), flowers(), iris$Petal.Width,
      loss = loss, batch_size = 50, epochs = epochs, compile = compile, device = "cpu", seed = 1, lr = 1e-9
    )
    c(runs, engine$stop())
  }
  expect_identical(work(5, compile = FALSE) - work(1, compile = FALSE), c(24, 12))
  expect_identical(work(5, compile = TRUE) - work(1, compile = TRUE), c(0, 0))
})

test_that("a step that cannot be captured is reported, with the reason", {
  hooked <- function(inputs, outputs) {
    net <- nn$Linear(inputs, outputs)
    net$weight$register_hook(function(gradient) gradient / 2)
    net
  }
  expect_same_compiled(hooked, problem = "gradient hook")

  steps <- pt_import("retorch.graphs.steps")
  laid_out <- steps$laid_out
  withr::defer(steps$laid_out <- laid_out)
  steps$laid_out <- python_module("def fail(*_): raise RuntimeError('no tracing today')")$fail
  expect_warning(
    fit <- quiet_fit(mlp, flowers(), iris$Species, compile = TRUE), "no tracing today",
    class = "retorch_warning_compile"
  )
  expect_false(fit$captured)
  expect_match(fit$capture_problem, "no tracing today")
  expect_output(print(fit), "not captured")
})

test_that("weights, offsets, heads and a loss's own parameters are captured", {
  cars <- transform(mtcars, is_manual = am == 1, price = 1000 * mpg)
  device <- if (is_simulated()) "cpu" else "auto"
  compare <- function(model, formula, ...) {
    suppressMessages(expect_same_compiled(model, formula, cars, batch_size = 16, device = device, ...))
  }
  compare(nn$Linear, carb ~ wt + offset(log(cyl)), loss = "poisson", weights = "hp")
  compare(mlp, is_manual ~ wt, class_weights = c(`TRUE` = 3), metrics = "auc")
  compare(nn$Linear, mpg ~ wt, loss = "quantile")
  compare(two_heads, mpg + is_manual ~ wt, metrics = "rmse")
  compare(nn$Linear, wt ~ hp, loss = gaussian_loss)
  compare(nn$Linear, price ~ wt, loss = function(output, target) mean((output - target)^2), optimizer = "sgd")
  skip_if_not_installed("survival")
  compare(function(n, k) nn$Linear(n, k, bias = FALSE), survival::Surv(mpg, am) ~ wt)
})

test_that("what a callback changes is followed: a variable of the loss, a field, a frozen layer", {
  penalty <- 0
  loss <- function(output, target) nn$functional$cross_entropy(output, target) + penalty * mean(output^2)
  meddle <- function(state) {
    penalty <<- if (state$epoch == 1) 1 else if (state$epoch == 4) 0 else penalty
    if (state$epoch == 2) state$model[[1]]$requires_grad_(FALSE)
    if (state$epoch == 3) state$model[[2]]$negative_slope <- 0.5
  }
  leaky <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 8), nn$LeakyReLU(), nn$Linear(8, outputs))
  expect_same_compiled(leaky, loss = loss, callbacks = meddle, epochs = 4, lr = 0.05, batch_size = 50)
})

test_that("a compiled fit resumes bit for bit", {
  folder <- withr::local_tempdir()
  train <- function(...) quiet_fit(mlp, flowers(), iris$Species, seed = 1, device = "cpu", scheduler = "plateau", ...)
  train(epochs = 2, checkpoint = folder, compile = TRUE)
  resumed <- train(epochs = 4, checkpoint = folder, compile = TRUE)
  expect_identical(resumed$history, train(epochs = 4, compile = TRUE)$history)
  expect_equal(train(epochs = 6, checkpoint = folder)$history, train(epochs = 6)$history, tolerance = 1e-5)
})

test_that("a bad label and a loss that is not finite are still errors", {
  late_label <- pt_dataset(length = 40, batch = function(i) list(cbind(i / 40), ifelse(i == 40, 5L, 1L)))
  compiled <- function(...) quiet_fit(..., compile = TRUE, shuffle = FALSE, batch_size = 10)
  expect_error(compiled(nn$Linear(1, 2), late_label), "label 5", class = "retorch_error_argument")
  net <- nn$Linear(1, 1)
  expect_error(compiled(net, cbind(1:40), c(1:39, Inf)), "batch 4", class = "retorch_error_nan_loss")
  expect_true(all(is.finite(weights_of(net))))
})

test_that("a loss that cannot be replayed runs in R at every step", {
  branch <- function(output, target) if (output$mean()$item() > 0.1) mean(output^2) else mean((output - 1)^2)
  expect_same_compiled(mlp, loss = branch, epochs = 2, problem = "reads a tensor's values")
  steps <- 0
  warm <- function(output, target) nn$functional$cross_entropy(output, target) * (steps <<- steps + 1)
  train <- function(compile) {
    steps <<- 0
    seen <- NULL
    note <- function(state) seen <<- c(seen, state$loss)
    # The last batch has another shape.
    fit <- suppressMessages(quiet_fit(
      mlp, flowers(), iris$Species,
      loss = warm, batch_size = 60, epochs = 2, seed = 1, callbacks = list(batch = note), compile = compile
    ))
    list(steps, seen, fit$history, weights_of(fit$model))
  }
  expect_equal(train(TRUE), train(FALSE), tolerance = 1e-5)
})

test_that("callbacks see the latest gradients", {
  norms <- function(...) {
    seen <- NULL
    note <- function(state) seen <<- c(seen, state$model$weight$grad$norm()$item())
    quiet_fit(nn$Linear, flowers(), iris$Species, seed = 1, callbacks = note, ...)
    seen
  }
  expect_equal(norms(compile = TRUE), norms(), tolerance = 1e-4)
})
