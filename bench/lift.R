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

# Elapsed milliseconds for one call, from enough of them to fill a fifth of a second.
milliseconds <- function(f) {
  start <- Sys.time()
  count <- 0
  while ((spent <- as.double(Sys.time() - start, units = "secs")) < 0.2 || count == 0) {
    f()
    count <- count + 1
  }
  1000 * spent / count
}

compare <- function(work, lifted, base, rounds = 7) {
  if (proc.time()[[3]] > deadline) {
    return(cat(work, "is skipped, since the time is up.\n"))
  }
  for (i in 1:2) lifted()
  times <- replicate(rounds, c(milliseconds(lifted), milliseconds(base)))
  ratios <- signif(times[1, ] / times[2, ], 2)
  medians <- signif(apply(times, 1, stats::median), 3)
  cat(sprintf(
    "%-46s %9s %9s %7s  %s to %s\n", work, medians[[1]], medians[[2]], stats::median(ratios), min(ratios), max(ratios)
  ))
}

x <- matrix(rnorm(1e5 * 50), 1e5)
y <- rbinom(1e5, 1, plogis(x %*% rnorm(50, sd = 0.2)))
by_hand <- function(b) {
  eta <- x %*% b
  -sum(y * eta - log1p(exp(eta)))
}
by_density <- function(b) -sum(dbinom(y, 1, plogis(x %*% b), log = TRUE))
at <- rnorm(50, sd = 0.1)

for (device in rev(grep(given[[1]], pt_devices()$device, value = TRUE))) {
  cat("\nOn", device, "\n")
  cat(sprintf("%-46s %9s %9s %7s  %s\n", "milliseconds", "lifted", "base R", "ratio", "range"))
  dtype <- if (device %in% subset(pt_devices(), float64)$device) "float64" else "float32"
  for (name in c("by_hand", "by_density")) {
    nll <- get(name)
    slopes <- pt_grad(nll, device, dtype)
    compare(paste("gradient against one evaluation,", name), function() slopes(at), function() nll(at))
  }
  fit <- function(gradient) optim(numeric(50), by_density, gradient, method = "L-BFGS-B")
  if (!is_hurried) compare("optim() with the gradient against without", function() fit(slopes), function() fit(NULL), 3)
  works <- list(cor = function(m) cor(m), svd = function(m) svd(m), solve = function(m) solve(m))
  for (size in c(100, 400, if (is_hurried) 800 else 1600)) {
    m <- matrix(rnorm(size^2), size)
    for (name in names(works)) {
      lifted <- pt_lift(works[[name]], device, dtype)
      compare(sprintf("%s(), %d x %d", name, size, size), function() lifted(m), function() works[[name]](m), 3)
    }
  }
}
