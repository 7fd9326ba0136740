# Peak memory and CPU time of `x <- torch$ones(25e6)` in a loop, beside Python and plain reticulate.
# Each run is a fresh process with one thread, and reports the peak of the whole process and the CPU time of the loop.
peak_code <- paste(
  "import resource, sys",
  "def peak(): return float(resource.getrusage(0).ru_maxrss * (1 if sys.platform == 'darwin' else 1024))",
  sep = "\n"
)

in_python <- function(passes) {
  code <- c(
    peak_code, "import time, torch", "torch.set_num_threads(1)", "start = time.process_time()",
    sprintf("for _ in range(%d): x = torch.ones(25_000_000)", passes), "print(peak(), time.process_time() - start)"
  )
  scan(text = system2(Sys.getenv("RETICULATE_PYTHON"), "-", input = code, stdout = TRUE), quiet = TRUE)
}

in_r <- function(passes, with_retorch) {
  run <- function(passes, with_retorch, peak_code) {
    torch <- if (with_retorch) retorch::torch else reticulate::import("torch")
    size <- if (with_retorch) 25e6 else 25000000L
    torch$set_num_threads(1L)
    seconds <- system.time(for (i in seq_len(passes)) x <- torch$ones(size), gcFirst = FALSE)
    stopifnot(x$numel() == size)
    c(reticulate::py_run_string(peak_code)$peak(), sum(seconds[1:2]))
  }
  callr::r(run, list(passes, with_retorch, peak_code))
}

runs <- list(
  "Python, 60 passes" = function() in_python(60),
  "retorch, 60 passes" = function() in_r(60, TRUE),
  "retorch, 600 passes" = function() in_r(600, TRUE),
  "plain reticulate, 60 passes" = function() in_r(60, FALSE)
)
medians <- t(apply(replicate(3, sapply(runs, function(run) run())), 1:2, median))
print(round(data.frame(
  peak_mib = medians[, 1] / 2^20, peak_ratio = medians[, 1] / medians[1, 1],
  cpu_seconds = medians[, 2], cpu_ratio_per_pass = medians[, 2] / c(1, 1, 10, 1) / medians[1, 2]
), 2))
