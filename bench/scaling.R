# The time of pt_fit() and predict() against the number of rows, on each device, and against the columns and the epochs.
library(retorch)
torch$set_num_threads(1)
mlp <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 32), nn$ReLU(), nn$Linear(32, outputs))

quiet_fit <- function(...) {
  suppressWarnings(pt_fit(..., verbose = FALSE), classes = "retorch_warning_worse_than_constant")
}

seconds_for <- function(rows, device) {
  x <- matrix(rnorm(rows * 50), rows)
  y <- x[, 1] + rnorm(rows)
  frame <- data.frame(x, y)
  train <- function(...) quiet_fit(mlp, ..., epochs = 2, batch_size = 256, device = device)
  fit <- train(y ~ ., frame)
  timings <- pt_time(
    matrix = train(x, y), formula = train(y ~ ., frame), predict = predict(fit, frame), times = 3, warmup = 0
  )
  stats::setNames(timings$median, timings$expression)
}

for (device in pt_devices()$device) {
  seconds <- t(vapply(c(`10,000` = 1e4, `100,000` = 1e5, `1,000,000` = 1e6), seconds_for, numeric(3), device))
  cat("Seconds on", device, "\n")
  print(round(seconds, 3))
  cat("Against a tenth of the rows\n")
  print(round(seconds[-1, ] / seconds[-3, ], 1))
}

growth <- function(what, sizes, prepare) {
  measured <- t(vapply(sizes, function(size) {
    train <- prepare(size)
    c(seconds = pt_time(train(), times = 3, warmup = 0)$median, megabytes = length(serialize(train(), NULL)) / 1e6)
  }, numeric(2)))
  cat("By", what, "\n")
  print(signif(cbind(sizes, measured, rbind(NA, measured[-1, ] / measured[-3, ])), 3))
}

growth("columns", c(200, 2000, 20000), function(columns) {
  frame <- as.data.frame(matrix(runif(200 * columns), 200))
  function() quiet_fit(nn$Linear, V1 ~ ., frame, epochs = 1, batch_size = 200, device = "cpu")
})
growth("epochs, with a callback", c(100, 1000, 10000), function(epochs) {
  function() quiet_fit(nn$Linear, mpg ~ wt, mtcars, epochs = epochs, callbacks = function(state) NULL, device = "cpu")
})
