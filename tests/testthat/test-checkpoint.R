# Every source of chance at once: shuffling, the held-out rows, PyTorch's dropout and R's own numbers.
noisy_fit <- quote(function(epochs, ..., seed = 1) {
  noisy <- pt_module(
    initialize = function(inputs, outputs) self$fc <- nn$Sequential(nn$Dropout(0.2), nn$Linear(inputs, outputs)),
    forward = function(x) self$fc(if (self$training) x + rnorm(1) / 10 else x)
  )
  pt_fit(
    noisy, scale(iris[1:4]), iris$Species,
    epochs = epochs, validation = 0.2, scheduler = "plateau", patience = 50, lr = 0.1, seed = seed, device = "cpu",
    verbose = FALSE, ...
  )
})
train <- eval(noisy_fit)

test_that("a resumed fit is the unbroken one, bit for bit", {
  folder <- withr::local_tempdir()
  whole <- train(9)
  train(3, checkpoint = folder)
  pt_seed(99)
  for (fit in list(train(9, checkpoint = folder, seed = NULL), train(9, checkpoint = folder))) {
    expect_identical(fit$history, whole$history)
    expect_identical(predict(fit, flowers(), "prob"), predict(whole, flowers(), "prob"))
  }
  expect_identical(dir(folder, all.files = TRUE, no.. = TRUE), "checkpoint.pt")
})

test_that("fields that training changes are resumed, and other values of a field are refused", {
  smoother <- pt_module(
    initialize = function(knots, width) {
      self$knots <- knots
      self$width <- width
      self$scale <- pt_tensor(width)
      self$level <- pt_zeros(1)
      self$link <- function(x) x
      self$seen <- NULL
      self$labels <- c("a", NA)
      self$linear <- nn$Linear(3, 1)
    },
    forward = function(x) {
      if (self$training) {
        self$level$add_(x$abs()$mean() / 100)
        self$seen <- c(self$seen, nrow(x), 0)
      }
      self$link(self$linear(exp(-outer(x[, 1], self$knots, "-")^2 / self$width))) + self$level + length(self$seen) / 50
    }
  )
  narrow <- function(state) invisible(state$model$width <- 0.8 * state$model$width)
  fit <- function(epochs, knots = -1:1, width = 2, ...) {
    build <- function(inputs, outputs) smoother(knots, width)
    quiet_fit(build, mpg ~ wt, mtcars, epochs = epochs, seed = 1, callbacks = narrow, device = "cpu", ...)
  }
  folder <- withr::local_tempdir()
  whole <- fit(6)
  for (epochs in c(2, 4, 6)) resumed <- fit(epochs, checkpoint = folder)
  expect_identical(resumed$history, whole$history)
  expect_identical(predict(resumed, mtcars), predict(whole, mtcars))
  expect_error(fit(7, knots = 1:-1, checkpoint = folder), "another `knots`", class = "retorch_error_file")
  expect_error(fit(7, width = 3, checkpoint = folder), "another `scale`", class = "retorch_error_file")
})

test_that("a shuffled DataLoader resumes too", {
  folder <- withr::local_tempdir()
  loader <- torch$utils$data$DataLoader(pt_dataset(flowers(), iris$Species), batch_size = 50, shuffle = TRUE)
  history <- function(...) quiet_fit(mlp, loader, seed = 1, device = "cpu", ...)$history
  history(epochs = 2, checkpoint = folder)
  expect_identical(history(epochs = 4, checkpoint = folder), history(epochs = 4))
})

test_that("a fit that is killed at any moment resumes", {
  folder <- withr::local_tempdir()
  script <- local_script(bquote((.(noisy_fit))(40, checkpoint = .(folder))))
  path <- file.path(folder, "checkpoint.pt")
  for (delay in c(0.013, 0.047)) {
    before <- file.mtime(path)
    child <- processx::process$new(rscript(), script)
    while (child$is_alive() && identical(file.mtime(path), before)) Sys.sleep(0.005)
    Sys.sleep(delay)
    child$kill()
  }
  expect_lt(length(pt_load(path)$history), 40)
  writeLines("half", file.path(folder, ".checkpoint.pt.1.draft"))
  expect_identical(train(40, checkpoint = folder)$history, train(40)$history)
  expect_identical(dir(folder, all.files = TRUE, no.. = TRUE), "checkpoint.pt")
})

test_that("a checkpoint of something else is refused, and kept", {
  folder <- withr::local_tempdir()
  again <- function(model = mlp, x = flowers(), ...) quiet_fit(model, x, iris$Species, checkpoint = folder, ...)
  fit <- again()
  relu <- nn$Sequential(nn$Linear(4, 8), nn$ReLU(), nn$Linear(8, 3))
  expect_error(again(nn$Linear), "another model", class = "retorch_error_file")
  expect_error(again(relu), "another model", class = "retorch_error_file")
  expect_error(again(x = -flowers()), "another set of training rows", class = "retorch_error_file")
  decaying <- function(parameters) torch$optim$Adam(parameters, weight_decay = 10)
  expect_error(again(optimizer = decaying), "weight_decay was 0, and is now 10", class = "retorch_error_file")
  expect_error(again(clip = 1), "it was NULL", class = "retorch_error_file")
  expect_error(again(batch_size = 8), "it was 32, and is now 8", class = "retorch_error_file")
  expect_identical(weights_of(pt_load(file.path(folder, "checkpoint.pt"), into = relu)), weights_of(fit$model))
  writeLines("notes", file.path(folder, "checkpoint.pt"))
  expect_error(again(), class = "retorch_error_file")
  expect_identical(readLines(file.path(folder, "checkpoint.pt")), "notes")
})

test_that("Ctrl-C keeps the fit so far", {
  skip_on_os("windows")
  folder <- withr::local_tempdir()
  child <- callr::r_bg(
    function(folder) {
      fit <- retorch::pt_fit(retorch::nn$Linear, scale(iris[1:4]), iris$Species, epochs = 1e6, checkpoint = folder)
      list(fit$ending, nrow(fit$history), predict(fit, scale(iris[1:4])))
    },
    list(folder)
  )
  withr::defer(child$kill())
  while (child$is_alive() && !file.exists(file.path(folder, "checkpoint.pt"))) Sys.sleep(0.05)
  child$interrupt()
  child$wait(60000)
  expect_match(child$read_all_error(), "Training on .*Interrupted after")
  result <- child$get_result()
  expect_identical(list(result[[1]], result[[2]] > 0, length(result[[3]])), list("interrupt", TRUE, 150L))
})

test_that("an R function is known by the numbers that it uses", {
  folder <- withr::local_tempdir()
  power <- function(p) function(output, target) mean(abs(output - target)^p)
  again <- function(p) quiet_fit(nn$Linear, flowers(), flowers()[, 1], loss = power(p), checkpoint = folder)$history
  expect_identical(again(2), again(2))
  expect_error(again(4), "another loss", class = "retorch_error_file")
})

test_that("a checkpoint knows a model's functions, the fit that it began with, settings in a list, and a schedule", {
  net <- pt_module(
    initialize = function(act) {
      self$fc <- nn$Linear(1, 1)
      self$act <- act
    },
    forward = function(x) self$fc(self$act(x))
  )
  power <- function(cfg) function(output, target) abs(output - target)^cfg$p
  decay <- function(gamma) function(optimizer) torch$optim$lr_scheduler$ExponentialLR(optimizer, gamma)
  start <- function(seed) quiet_fit(mlp, mpg ~ wt, mtcars, seed = seed)
  pairs <- list(
    "model's code" = list(list(net(torch$relu)), list(net(torch$tanh))),
    "model's code" = list(list(net(function(x) x^2)), list(net(function(x) x^3))),
    "starting fit" = list(list(start(1)), list(start(2))),
    loss = list(list(mlp, loss = power(list(p = 1))), list(mlp, loss = power(list(p = 2)))),
    schedule = list(list(mlp, scheduler = decay(0.5)), list(mlp, scheduler = decay(0.9)))
  )
  for (i in seq_along(pairs)) {
    folder <- withr::local_tempdir()
    train <- function(args) do.call(quiet_fit, c(args, x = mpg ~ wt, list(data = mtcars, checkpoint = folder)))
    expect_identical(train(pairs[[i]][[1]])$history, train(pairs[[i]][[1]])$history)
    expect_error(train(pairs[[i]][[2]]), paste("another", names(pairs)[[i]]), class = "retorch_error_file")
  }
})

test_that("rows that differ only by another processor's rounding resume, and one changed value does not", {
  folder <- withr::local_tempdir()
  x <- stats::poly(seq_len(500), 3) + rep(c(0, 0, 1e9), each = 500)
  train <- function(x, epochs) quiet_fit(nn$Linear, x, sin(1:500), epochs = epochs, seed = 1, checkpoint = folder)
  first <- train(x, 1)
  expect_error(train(replace(x, 7, x[[7]] + 1e-6), 2), "training rows", class = "retorch_error_file")
  expect_error(train(x[c(2, 1, 3:500), ], 2), "training rows", class = "retorch_error_file")
  expect_identical(train(x * (1 + 4e-16), 2)$history[1, ], first$history)
})

test_that("a data set of R's is known by the file that it reads, and its random numbers are left alone", {
  folder <- withr::local_tempdir()
  file <- withr::local_tempfile(lines = as.character(1:40))
  batch <- function(rows) list(x = cbind(rows / 40 + rnorm(length(rows))), y = cbind(as.double(readLines(file)[rows])))
  history <- function(...) quiet_fit(nn$Linear, pt_dataset(length = 40, batch = batch), seed = 1, ...)$history
  history(epochs = 2, checkpoint = folder)
  expect_identical(history(epochs = 4, checkpoint = folder), history(epochs = 4))
  writeLines(as.character(c(1:39, 41)), file)
  expect_error(history(epochs = 5, checkpoint = folder), "another set of training rows", class = "retorch_error_file")
})

test_that("a fit outlives its folder, also where warnings are errors", {
  folder <- withr::local_tempdir()
  spoil <- function(state) if (state$epoch == 2) unlink(folder, recursive = TRUE)
  expect_warning(
    expect_message(fit <- train(4, checkpoint = folder, callbacks = spoil), "Epoch 2 has no checkpoint"),
    class = "retorch_warning_checkpoint"
  )
  expect_identical(fit$history, train(4)$history)
  withr::local_options(warn = 2)
  expect_identical(suppressMessages(train(4, checkpoint = folder, callbacks = spoil))$history, fit$history)
})

test_that("a seeded fit has deterministic kernels while it runs, however it ends", {
  seen <- NULL
  look <- function(state) seen <<- c(seen, torch$get_deterministic_debug_mode())
  train(1, callbacks = look, seed = NULL)
  train(1, callbacks = look)
  look()
  expect_error(train(1, callbacks = function(state) stop("mine")), "mine")
  look()
  suppressMessages(train(1, callbacks = function(state) rlang::interrupt()))
  look()
  expect_equal(seen, c(0, 1, 0, 0, 0))
})

test_that("an operator without a deterministic kernel is named once, and the fit goes on", {
  loss <- function(output, target) {
    pt_zeros(2)$put_(pt_tensor(0L)$long(), pt_ones(1))
    nn$functional$cross_entropy(output, target)
  }
  expect_no_warning(said <- capture_messages(fit <- train(1, loss = loss)))
  expect_identical(list(grepl("put_ deterministically", said), fit$ending), list(TRUE, "epochs"))
})
