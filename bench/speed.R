# The cost of retorch beside plain Python and plain reticulate, on each device. Each runs in a process of its own with
# one thread, and they take turns, so that a slow moment of the machine falls on all three.
# Optional arguments: a pattern for the work, a pattern for the devices, and the number of rounds.
given <- replace(c("", "", "15"), seq_along(commandArgs(TRUE)), commandArgs(TRUE))

# `against` is "worker case". A GPU takes `gpu_repeats` where the work is too quick there to time.
works <- utils::read.csv(strip.white = TRUE, text = "
work,                      case,         repeats, gpu_repeats, against,           target
x$mm(y),                   mm,           20000,   10000,       reticulate mm,     0.3
x + y,                     add,          20000,   10000,       reticulate add,    0.35
by hand: R loop,           by_hand,      1000,    500,         python by_hand,    2
by hand: pt_compile(),     compiled,     1000,    500,         python by_hand,    1.3
small net: R loop,         small_net,    2000,    500,         python small_net,  1.7
small net: pt_fit(),       fit,          5000,    1000,        python small_net,  1.15
small net: compile = TRUE, compiled_fit, 10000,   5000,        python small_net,  0.7
matrix to tensor,          to_tensor,    5,       5,           reticulate plus_0, 1.5
tensor to matrix,          to_matrix,    5,       5,           reticulate plus_0, 1.5
4096 x 4096 product,       product,      1,       100,         python product,    1.02
")
works <- works[grepl(given[[1]], works$work), ]
devices <- grep(given[[2]], callr::r(function() retorch::pt_devices()$device), value = TRUE)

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

# Seconds for one repeat, or NA if this worker has no such case.
ask <- function(worker, case, device, repeats) {
  process <- workers[[worker]]
  process$write_input(paste(case, device, repeats, "\n"))
  while (!length(answer <- process$read_output_lines(1))) {
    if (!process$is_alive()) stop("The ", worker, " worker has died.")
    process$poll_io(1000)
  }
  as.double(utils::type.convert(answer, as.is = TRUE)) / repeats
}

measure <- function(work, device) {
  repeats <- if (device == "cpu") work$repeats else work$gpu_repeats
  runs <- unique(c(paste(names(workers), work$case), work$against))
  round <- function(repeats) vapply(strsplit(runs, " "), function(run) ask(run[[1]], run[[2]], device, repeats), 0)
  round(ceiling(repeats / 10))
  seconds <- replicate(as.integer(given[[3]]), round(repeats))
  rownames(seconds) <- runs
  ratios <- seconds[3, ] / seconds[work$against, ]
  message(work$work, " on ", device, ": ", signif(stats::median(ratios), 3))
  micros <- signif(1e6 * apply(seconds, 1, stats::median), 3)
  data.frame(
    work = work$work, python_us = micros[[1]], reticulate_us = micros[[2]], retorch_us = micros[[3]],
    against = sub("reticulate plus_0", "m + 0", sub(" (?!plus_0).*", "", work$against, perl = TRUE)),
    against_us = micros[[work$against]], ratio = signif(stats::median(ratios), 3),
    range = paste(signif(range(ratios), 2), collapse = " to "), target = work$target
  )
}

options(width = 160, scipen = 9)
for (device in devices) {
  cat("\nOn ", device, ", in microseconds of ", if (device == "cpu") "CPU" else "elapsed", " time\n", sep = "")
  table <- do.call(rbind, lapply(split(works, seq_len(nrow(works))), measure, device))
  print(table, row.names = FALSE)
}
for (worker in workers) worker$kill()
