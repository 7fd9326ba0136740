# The cost of retorch beside plain Python, plain reticulate and base R, on each device. Each runs in a process of its
# own with one thread. A case and what it is held against take turns, so that a slow moment falls on both.
# Optional arguments: a pattern for the work, a pattern for the devices, the most rounds, and the seconds for a GPU's
# rows. With the last, the CPU gets those rows too, as a rehearsal.
given <- replace(c("", "", "9", NA), seq_along(commandArgs(TRUE)), commandArgs(TRUE))

# `against` is "worker case". A run takes at least `least` repeats. `on` is cpu, gpu or both.
works <- utils::read.table(sep = "|", header = TRUE, strip.white = TRUE, quote = "", text = "
work                            | case             | against                 | least | target | on
x + x                           | add              | retorch bare            | 1     | 1.5    | both
exp(x)                          | exp              | retorch bare            | 1     | 2      | cpu
x$view(2, 8)                    | view             | retorch bare            | 1     | 2.5    | cpu
x$sum(dim = 1)                  | sum              | retorch bare            | 1     | 2.5    | cpu
x$shape                         | shape            | retorch bare            | 1     | 2      | cpu
dim(x)                          | dim              | retorch bare            | 1     | 2      | cpu
torch$cat(list(x, x), dim = 0)  | cat              | retorch bare            | 1     | 3      | cpu
F$softmax(x, dim = -1)          | softmax          | retorch bare            | 1     | 3      | cpu
self$fc                         | field            | retorch bare            | 1     | 2      | cpu
x[1, ]                          | row              | retorch bare            | 1     | 3      | cpu
m(x), one layer in R            | module           | retorch bare            | 1     | 10     | both
x + x, beside reticulate's      | add              | reticulate add          | 1     |        | cpu
transformer                     | transformer      | python transformer      | 1     | 1.3    | both
transformer: pt_compile()       | compiled_blocks  | python transformer      | 1     | 1.1    | both
transformer: compiled step      | compiled_passes  | python transformer      | 1     | 1.1    | both
transformer, mixed precision    | mixed_blocks     | python mixed_blocks     | 1     |        | gpu
conv net                        | conv             | python conv             | 1     |        | cpu
conv net, mixed precision       | mixed_conv       | python mixed_conv       | 1     |        | gpu
small net: R loop               | small_net        | python small_net        | 500   | 1.5    | both
small net: compiled step        | compiled_step    | python small_net        | 8000  | 0.8    | both
small net: pt_fit()             | fit              | python small_net        | 3000  |        | both
small net: compile = TRUE       | compiled_fit     | python small_net        | 8000  | 0.5    | both
small net: PyTorch's SGD step   | by_step          | retorch compiled_fit    | 8000  |        | cpu
small net: PyTorch's Adam step  | adam_by_step     | retorch compiled_adam   | 8000  |        | cpu
by hand: R loop                 | by_hand          | python by_hand          | 1000  | 2      | both
by hand: pt_compile()           | compiled         | python by_hand          | 1000  | 1.2    | both
3000 x 3000 matrix to tensor    | to_tensor        | reticulate plus_0       | 3     | 1.5    | both
3000 x 3000 tensor to matrix    | to_matrix        | reticulate plus_0       | 3     | 1.5    | both
36 MB tensor to the device      | upload           | python upload           | 1     |        | gpu
36 MB tensor from the device    | download         | python download         | 1     |        | gpu
solve(), 128 x 128              | solve_128        | reticulate solve_128    | 1     |        | both
solve(), 512 x 512              | solve_512        | reticulate solve_512    | 1     |        | both
4096 x 4096 product             | product          | python product          | 1     | 1.02   | both
solve(), 2048 x 2048            | solve_2048       | reticulate solve_2048   | 1     |        | both
")
works <- works[grepl(given[[1]], works$work), ]
devices <- grep(given[[2]], callr::r(function() retorch::pt_devices()$device), value = TRUE)

seconds_a_run <- 0.2
# A GPU is often lent for minutes. Its rows share this time, and any that are left when it is up are skipped.
gpu_seconds <- if (is.na(given[[4]])) 400 else as.double(given[[4]])

start <- function(...) {
  one_thread <- c("current", OMP_NUM_THREADS = "1", MKL_NUM_THREADS = "1", OPENBLAS_NUM_THREADS = "1")
  processx::process$new(..1, c(...)[-1], stdin = "|", stdout = "|", stderr = "", env = one_thread)
}
rscript <- file.path(R.home("bin"), "Rscript")
workers <- list(
  python = start(Sys.getenv("RETICULATE_PYTHON"), "bench/speed/worker.py"),
  reticulate = start(rscript, "bench/speed/worker.R", "reticulate"),
  retorch = start(rscript, "bench/speed/worker.R", "retorch")
)

now <- function() proc.time()[[3]]

# Seconds for one repeat of `run`, which is "worker case".
ask <- function(run, device, repeats) {
  run <- strsplit(run, " ")[[1]]
  process <- workers[[run[[1]]]]
  process$write_input(paste(run[[2]], device, format(repeats, scientific = FALSE), "\n"))
  while (!length(answer <- process$read_output_lines(1))) {
    if (!process$is_alive()) stop("The ", run[[1]], " worker has died.")
    process$poll_io(1000)
  }
  as.double(answer) / repeats
}

# Enough to fill a run. Finding that also warms the case up.
repeats_for <- function(run, device, least) {
  repeats <- 1
  # The quicker of two, since one may hold the setting up or a collection.
  while ((each <- min(replicate(2, ask(run, device, repeats)))) * repeats < seconds_a_run / 4) repeats <- repeats * 8
  max(least, ceiling(seconds_a_run / max(each, 1e-7)))
}

measure <- function(work, device, deadline) {
  runs <- c(paste("retorch", work$case), work$against)
  repeats <- vapply(runs, repeats_for, 0, device, work$least)
  seconds <- NULL
  while (is.null(seconds) || (ncol(seconds) < as.integer(given[[3]]) && now() < deadline)) {
    seconds <- cbind(seconds, mapply(ask, runs, device, repeats))
  }
  ratios <- seconds[1, ] / seconds[2, ]
  shown <- function(x) format(signif(x, 3), scientific = FALSE, big.mark = ",")
  c(
    work$work, vapply(1e6 * apply(seconds, 1, stats::median), shown, ""), work$against, shown(stats::median(ratios)),
    paste(signif(range(ratios), 2), collapse = " to "), ncol(seconds), if (is.na(work$target)) "" else work$target
  )
}

print_row <- function(cells) {
  writeLines(paste(mapply(formatC, cells, width = c(-31, 10, 10, -23, 6, 13, 6, 6)), collapse = "  "))
  flush(stdout())
}

for (device in rev(devices)) {
  is_cpu <- device == "cpu"
  cat("\nOn ", device, ", in microseconds of ", if (is_cpu) "CPU" else "elapsed", " time\n", sep = "")
  print_row(c("work", "retorch", "other", "against", "ratio", "range", "rounds", "target"))
  is_hurried <- !is_cpu || !is.na(given[[4]])
  due <- works[works$on %in% c("both", if (is_hurried) "gpu" else "cpu"), ]
  end <- if (is_hurried) now() + gpu_seconds else Inf
  for (i in seq_len(nrow(due))) {
    if (now() > end) {
      cat(due$work[[i]], "is skipped, since the time is up.\n")
    } else {
      print_row(measure(due[i, ], device, now() + (end - now()) / (nrow(due) - i + 1)))
    }
  }
}
for (worker in workers) worker$kill()
