# What happens at each step: callbacks, schedules, the optimizer's own methods, and what is said at the end.
train <- function(..., seed = 1) quiet_fit(mlp, mpg ~ wt, mtcars, batch_size = 8, seed = seed, ...)

# A row for each call of a batch callback.
states_of <- function(...) {
  seen <- NULL
  note <- function(state) {
    numbers <- state[c("step", "batch", "epoch", "loss", "lr")]
    seen <<- rbind(seen, data.frame(numbers, size = sum(weights_of(state$model))))
    NULL
  }
  fit <- suppressMessages(train(..., callbacks = list(batch = note)))
  structure(seen, fit = fit)
}

test_that("a batch callback sees each batch, also when compiled or accumulated, and changes nothing", {
  seen <- states_of()
  expect_identical(as.list(seen[1:3]), list(step = 1:12, batch = rep(1:4, 3), epoch = rep(1:3, each = 4)))
  expect_equal(colMeans(matrix(seen$loss, 4)), train()$history$loss, tolerance = 1e-6)
  expect_equal(states_of(compile = TRUE), seen, tolerance = 1e-4, ignore_attr = TRUE)
  seen <- states_of(accumulate = 3, epochs = 2)
  expect_identical(seen$step, c(0L, 0L, 1L, 2L, 2L, 2L, 3L, 4L))
  expect_identical(diff(seen$size) != 0, diff(seen$step) != 0)
})

test_that("a batch callback can stop, and only whole epochs reach a checkpoint", {
  folder <- withr::local_tempdir()
  last <- NULL
  stopping <- function(state) if ((last <<- state$step) == 6) "stop"
  fit <- train(callbacks = list(batch = stopping), checkpoint = folder)
  expect_identical(list(fit$ending, last, nrow(fit$history)), list("callback", 6L, 2L))
  resumed <- states_of(checkpoint = folder)
  expect_identical(resumed$step, 5:12)
  expect_equal(attr(resumed, "fit")$history, train()$history)
})

test_that("a callback's name is a stage, a label, or refused", {
  calls <- function(name) {
    count <- 0
    train(callbacks = stats::setNames(list(function(state) count <<- count + 1), name))
    count
  }
  names <- c("batch", "epoch", "", "log", "step_decay", "on_epoch_end")
  expect_identical(unname(vapply(names, calls, 0)), c(12, rep(3, 5)))
  for (name in c("on_batch_end", "Batch", "step", "afterStep", "on_epoch_begin", "on_train_end")) {
    expect_error(calls(name), name, class = "retorch_error_argument")
  }
})

test_that("a schedule can count steps, and resumes", {
  ramp <- function(optimizer, steps) torch$optim$lr_scheduler$LambdaLR(optimizer, function(done) done / steps)
  expect_equal(states_of(scheduler = list(batch = ramp), lr = 0.12)$lr, 0:11 / 100)
  expect_equal(unique(states_of(scheduler = list(batch = ramp), lr = 0.06, accumulate = 2)$lr), 0:5 / 100)
  expect_equal(states_of(scheduler = "warmup", lr = 0.1)$lr, c(0.05, 0.1, (1 + cos(pi * 0:9 / 10)) / 20))
  for (scheduler in list("warmup", list(batch = ramp))) {
    folder <- withr::local_tempdir()
    train(scheduler = scheduler, checkpoint = folder, callbacks = function(state) "stop")
    expect_equal(train(scheduler = scheduler, checkpoint = folder)$history, train(scheduler = scheduler)$history)
  }
  by_epoch <- function(optimizer) ramp(optimizer, 12)
  expect_error(train(scheduler = by_epoch, checkpoint = folder), "unit of the schedule", class = "retorch_error_file")
  expect_warning(train(scheduler = by_epoch), "all of epoch 1", class = "retorch_warning_scheduler")
  for (bad in list(list(step = ramp), list(batch = "plateau"), list(batch = ramp, epoch = ramp))) {
    expect_error(train(scheduler = bad), class = "retorch_error_argument")
  }
  expect_error(train(accumulate = 0), class = "retorch_error_argument")
})

test_that("the guide's search finds a rate that trains well", {
  tried <- NULL
  note <- function(state) {
    tried <<- rbind(tried, data.frame(lr = state$lr, loss = state$loss))
    if (state$loss > 4 * tried$loss[[1]]) "stop"
  }
  rising <- function(optimizer, steps) torch$optim$lr_scheduler$ExponentialLR(optimizer, 1e5^(1 / steps))
  flowers_fit <- function(...) quiet_fit(mlp, Species ~ ., iris, epochs = 20, seed = 1, ...)
  flowers_fit(lr = 1e-4, scheduler = list(batch = rising), callbacks = list(batch = note))
  best <- tried$lr[[which.min(runmed(tried$loss, 9))]] / 10
  expect_lt(flowers_fit(lr = best)$history$loss[[20]], flowers_fit()$history$loss[[20]] / 1.5)
})

test_that("an optimizer's own zero_grad() and step(), and its hooks, are called, also when compiled", {
  every_second <- pt_class(
    "EverySecond", inherit = torch$optim$SGD, seen = 0,
    zero_grad = function(...) if (self$seen %% 2 == 0) super$zero_grad(),
    step = function(...) {
      self$seen <- self$seen + 1
      if (self$seen %% 2 == 0) super$step()
    }
  )
  expected <- weights_of(train(optimizer = "sgd", lr = 0.1, accumulate = 2)$model)
  for (compile in c(FALSE, TRUE)) {
    fit <- suppressMessages(train(optimizer = function(p) every_second(p, lr = 0.05), compile = compile))
    expect_equal(weights_of(fit$model), expected, tolerance = 1e-5)
    calls <- 0
    count <- function(...) {
      calls <<- calls + 1
      NULL
    }
    hooking <- function(state) if (state$epoch == 1) state$optimizer$register_step_post_hook(count)
    train(callbacks = hooking, compile = compile)
    expect_identical(calls, 8)
  }
})

test_that("a fit that ends while improving says so, and no other", {
  ending <- function(...) pt_fit(mlp, Species ~ ., iris, seed = 1, verbose = FALSE, ...)
  expect_message(ending(epochs = 6), "still improving", class = "retorch_message_unconverged")
  expect_silent(ending(epochs = 6, callbacks = function(state) if (state$epoch == 6) "stop"))
  expect_silent(ending(epochs = 40, lr = 0.1, batch_size = 75))
})

test_that("advice leaves out what the call has done", {
  x <- cbind(seq(-1, 1, length.out = 20))
  said <- function(...) conditionMessage(tryCatch(pt_fit(nn$Linear, ..., verbose = FALSE), condition = identity))
  overfitted <- function(...) said(x, 5 * x, validation = list(x, -5 * x), epochs = 5, lr = 1, seed = 1, ...)
  expect_match(overfitted(), "set `patience`")
  expect_match(overfitted(patience = 2), "overfitted: train on more rows")
  diverged <- function(...) said(100 * x, x, loss = function(o, t) mean(o) * NaN, epochs = 1, ...)
  expect_match(diverged(), "set `clip` or standardise")
  expect_no_match(diverged(clip = 1, standardise = TRUE), "clip|standardise")
})
