on_device <- function(x, y) {
  data <- torch$utils$data
  data$DataLoader(data$TensorDataset(pt_tensor(x, device = "auto"), pt_tensor(y, device = "auto")), batch_size = 2)
}

test_that("an epoch reads the device as often with many batches as with few", {
  fits <- list(
    classes = function(rows, epochs) {
      pt_fit(
        nn$Linear(1, 2), cbind(rows), factor(rows %% 2),
        metrics = c("accuracy", "log_loss"), weights = rows, validation = 0.2, batch_size = 2, epochs = epochs,
        clip = 1, verbose = FALSE
      )
    },
    labels_on_device = function(rows, epochs) {
      pt_fit(nn$Linear(1, 2), on_device(cbind(rows / 99), rows %% 2L), epochs = epochs, verbose = FALSE)
    },
    embedding = function(rows, epochs) {
      net <- nn$Sequential(nn$Embedding(2, 1), nn$Flatten())
      pt_fit(net, cbind(rows %% 2), rows / 99, batch_size = 2, epochs = epochs, verbose = FALSE)
    }
  )
  for (name in names(fits)) {
    each_epoch <- function(count) {
      diff(vapply(1:2, FUN.VALUE = 0, function(epochs) {
        # A few reads at the end of a fit depend on its weights.
        pt_seed(1)
        reads_during(suppressWarnings(fits[[name]](seq_len(count), epochs)))
      }))
    }
    expect_lte(few <- each_epoch(80), 20, label = name)
    expect_identical(each_epoch(320), few, label = name)
  }
})

test_that("pt_mlp() reads nothing back at each step", {
  reads <- function(batch_size) {
    reads_during(standing_fit(pt_mlp(4, members = 2), cbind(1:320), sin(1:320), batch_size = batch_size, seed = 1))
  }
  expect_lte(reads(2), reads(8) + 5)
})

test_that("the look at a finished fit reads the device as often with many batches as with few", {
  reads <- function(count) reads_during(standing_fit(nn$Linear, cbind(1:count), sin(1:count), batch_size = 2, seed = 1))
  expect_lte(reads(320), reads(80) + 5)
})

test_that("waiting changes neither the history nor the weights", {
  fit_on <- function(device) {
    pt_seed(1)
    net <- nn$Linear(4, 3)
    quiet_fit(
      net, flowers(), iris$Species,
      device = device, batch_size = 4, shuffle = FALSE, metrics = "accuracy", weights = rep(1:3, 50), seed = 1
    )
  }
  waited <- fit_on(second_device())
  expect_equal(waited$history, fit_on("cpu")$history, tolerance = 1e-4)
  expect_equal(weights_of(waited$model), weights_of(fit_on("cpu")$model), tolerance = 1e-4)
})

test_that("a fault that is read late is named by its batch, and leaves finite weights", {
  second_device()
  for (compile in c(FALSE, TRUE)) {
    net <- nn$Sequential(nn$Linear(1, 2), nn$BatchNorm1d(2), nn$Linear(2, 1))
    error <- expect_error(
      suppressMessages(suppressWarnings(
        quiet_fit(net, cbind(1:80), replace(1:80 / 80, 23, Inf), batch_size = 2, shuffle = FALSE, compile = compile)
      )),
      class = "retorch_error_nan_loss"
    )
    expect_identical(c(error$epoch, error$batch), c(1L, 12L))
    expect_true(all(is.finite(unlist(lapply(net$state_dict(), as.vector)))))
  }
  data <- on_device(cbind(1:80 / 80), replace(rep(0:1, 40), 23, 5L))
  expect_error(quiet_fit(nn$Linear(1, 2), data), "label 5", class = "retorch_error_argument")
})

test_that("an error that follows an unread NaN gives way to it", {
  second_device()
  loss <- function(output, target) {
    if (anyNA(output)) stop("only a symptom")
    mean((output - target)^2)
  }
  error <- expect_error(
    quiet_fit(nn$Linear(1, 1), cbind(1:80), replace(1:80 / 80, 23, Inf), loss = loss, batch_size = 2, shuffle = FALSE),
    class = "retorch_error_nan_loss"
  )
  expect_identical(error$batch, 12L)
})

test_that("after an unread NaN, an interrupt reports it, and buffers and the optimizer can go on", {
  net <- pt_module(
    initialize = function() {
      self$layer <- nn$Linear(1, 1)
      self$register_buffer("level", pt_zeros(1))
    },
    forward = function(x) {
      output <- self$layer(x)
      if (self$training) self$level <- 0.9 * self$level + 0.1 * mean(output$detach())
      output - self$level
    }
  )() |> pt_to(second_device())
  optimizer <- torch$optim$Adam(net$parameters())
  fit <- function(y, ...) {
    quiet_fit(net, cbind(1:80), y, optimizer = function(p) optimizer, batch_size = 2, shuffle = FALSE, ...)
  }
  impatient <- function(output, target) if (anyNA(output)) rlang::interrupt() else mean((output - target)^2)
  expect_warning(
    stopped <- suppressMessages(fit(replace(1:80 / 80, 23, Inf), loss = impatient)), "batch 12",
    class = "retorch_warning_nan_loss"
  )
  expect_identical(stopped$ending, "interrupt")
  expect_true(all(is.finite(suppressWarnings(fit(1:80 / 80))$history$loss)))
})

test_that("comparisons, their counts and ifelse()'s gradient do not read the device", {
  x <- pt_tensor(c(1, NA, 3), device = "auto", requires_grad = TRUE)
  piecewise <- pt_module(forward = function(x) sum(ifelse(x > 2, sqrt(x - 2), 0)))()
  reads <- reads_during({
    mask <- x > 2 & !(x == 3)
    list(sum(mask), mask * x, mask[1:2], sum(mask, na.rm = TRUE))
    piecewise(x)$backward()
  })
  expect_identical(reads, 0L)
})
