# Lifted code beside base R, on each device. Base R and PyTorch take turns in one process, with one thread each.
# Optional arguments: a pattern for the devices, and a number of seconds, which leaves out the rows that are slow in R.
if (!nzchar(Sys.getenv("RETORCH_BENCH_CHILD"))) {
  one_thread <- c(OMP_NUM_THREADS = "1", MKL_NUM_THREADS = "1", OPENBLAS_NUM_THREADS = "1", RETORCH_BENCH_CHILD = "1")
  callr::rscript("bench/lift.R", cmdargs = commandArgs(TRUE), env = one_thread)
  quit()
}
library(retorch)
set.seed(1)
given <- replace(c("", Inf), seq_along(commandArgs(TRUE)), commandArgs(TRUE))
deadline <- as.double(given[[2]])
is_hurried <- is.finite(deadline)

source("bench/likelihoods.R")

# Milliseconds for one call, from enough of them to fill a fifth of a second. CPU time on the CPU, else elapsed.
milliseconds <- function(f, on_cpu) {
  count <- 1
  repeat {
    times <- system.time(gcFirst = FALSE, for (i in seq_len(count)) f())
    spent <- if (on_cpu) sum(times[1:2]) else times[[3]]
    if (spent >= 0.2) {
      return(1000 * spent / count)
    }
    count <- ceiling(count * min(10, 0.25 / max(spent, 0.001)))
  }
}

# `calls` come first, so that the graph is lowered.
compare <- function(work, lifted, base, on_cpu, rounds = 7, calls = 2, target = NA) {
  if (proc.time()[[3]] > deadline) {
    return(cat(work, "is skipped, since the time is up.\n"))
  }
  first <- 1000 * system.time(lifted())[[3]]
  for (i in seq_len(calls)) lifted()
  times <- replicate(rounds, c(milliseconds(lifted, on_cpu), milliseconds(base, on_cpu)))
  ratios <- signif(times[1, ] / times[2, ], 2)
  medians <- signif(apply(times, 1, stats::median), 3)
  print_row(
    work, round(first), medians[[1]], medians[[2]], stats::median(ratios), paste(range(ratios), collapse = " to "),
    if (is.na(target)) "" else target
  )
}

print_row <- function(...) cat(sprintf("%-48s %8s %8s %8s %7s %15s %7s\n", ...))

invisible(pt_grad(function(p) p^2)(1))

for (device in rev(grep(given[[1]], pt_devices()$device, value = TRUE))) {
  cat("\nOn", device, "in milliseconds: a gradient beside one evaluation by base R\n")
  print_row("work", "first", "lifted", "base R", "ratio", "range", "target")
  on_cpu <- device == "cpu"
  dtype <- if (device %in% subset(pt_devices(), float64)$device) "float64" else "float32"
  due <- if (on_cpu) likelihoods else c(list("Logistic, 1,000,000 x 50" = list(quote(logistic(1e6, 50)))), likelihoods)
  for (name in names(due)) {
    model <- eval(due[[name]][[1]])
    slopes <- pt_grad(model$nll, device, dtype)
    target <- if (on_cpu) due[[name]][[2]] else NA
    compare(name, function() slopes(model$at), function() model$nll(model$at), on_cpu, calls = 12, target = target)
  }
  model <- logistic(1e5, 50)
  fit <- function(has_gradient) {
    optim(numeric(50), model$nll, if (has_gradient) pt_grad(model$nll, device, dtype), method = "L-BFGS-B")
  }
  if (!is_hurried) compare("optim() with the gradient against without", \() fit(TRUE), \() fit(FALSE), on_cpu, 1, 0)
  works <- list(cor = function(m) cor(m), svd = function(m) svd(m), solve = function(m) solve(m))
  for (size in c(100, 400, if (is_hurried) 800 else 1600)) {
    m <- matrix(rnorm(size^2), size)
    for (name in names(works)) {
      lifted <- pt_lift(works[[name]], device, dtype)
      compare(sprintf("%s(), %d x %d", name, size, size), function() lifted(m), function() works[[name]](m), on_cpu, 3)
    }
  }
}
