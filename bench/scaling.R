# The time of pt_fit() and predict() against the number of rows, with 50 predictors, on each device.
library(retorch)
torch$set_num_threads(1)
mlp <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 32), nn$ReLU(), nn$Linear(32, outputs))

seconds_for <- function(rows, device) {
  x <- matrix(rnorm(rows * 50), rows)
  y <- x[, 1] + rnorm(rows)
  frame <- data.frame(x, y)
  train <- function(...) pt_fit(mlp, ..., epochs = 2, batch_size = 256, device = device, verbose = FALSE)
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
