# pt_fit() on Parquet files that are sorted by a predictor, beside the same rows in memory. Each fit has a fresh process
# with one thread. The files take 3 GB in the temporary folder, and the fit in memory is left out unless the
# machine has 1.2 GB for each million rows.
#
#   Rscript bench/chunks.R [MILLIONS OF ROWS...]
millions <- if (length(commandArgs(TRUE))) as.numeric(commandArgs(TRUE)) else c(5, 20)

# `V1` rises from `low` to `high`.
draw <- function(count, low = 0, high = 1) {
  rows <- as.data.frame(matrix(runif(count * 19), count))
  rows$V1 <- seq(low, high, length.out = count)
  cbind(rows, y = 4 * sin(6 * rows$V1) + 4 * rows$V2 * rows$V3 + rnorm(count))
}

measure <- function(folder, is_in_memory, held) {
  library(retorch)
  data <- arrow::open_dataset(folder)
  if (is_in_memory) data <- as.data.frame(dplyr::collect(data))
  network <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 64), nn$ReLU(), nn$Linear(64, outputs))
  # CPU time, which counts the thread that reads ahead.
  now <- function() sum(proc.time()[1:2])
  times <- now()
  fit <- pt_fit(
    network, y ~ ., data,
    epochs = 3, batch_size = 1024, lr = 0.003, seed = 1, verbose = FALSE, device = "cpu",
    callbacks = function(state) times <<- c(times, now())
  )
  peak <- reticulate::py_eval("float(__import__('resource').getrusage(0).ru_maxrss)")
  epoch <- mean(diff(times)[-1])
  c(
    peak_gb = peak * (if (Sys.info()[["sysname"]] == "Darwin") 1 else 1024) / 1e9,
    start_seconds = diff(times)[[1]] - epoch, epoch_seconds = epoch,
    held_out_rmse = sqrt(mean((predict(fit, held) - held$y)^2))
  )
}

set.seed(1)
held <- draw(1e5)
for (count in millions) {
  dir.create(folder <- tempfile())
  for (part in seq_len(count)) {
    rows <- draw(1e6, (part - 1) / count, part / count)
    arrow::write_parquet(rows, file.path(folder, sprintf("part-%03d.parquet", part)))
  }
  run <- function(is_in_memory) callr::r(measure, list(folder, is_in_memory, held), env = c(OMP_NUM_THREADS = "1"))
  has_room <- ps::ps_system_memory()$total > 1.2e9 * count
  results <- rbind(parquet = run(FALSE), memory = if (has_room) run(TRUE) else NA)
  cat(count, "million rows of 20 columns\n")
  print(round(rbind(results, ratio = results[1, ] / results[2, ]), 3))
  unlink(folder, recursive = TRUE)
}
