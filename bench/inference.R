# pt_mle() and pt_sample() beside glmmTMB, glm.nb() and CmdStan, in turn and with one thread each.
# Optional arguments: a pattern for the rows, and a device.
if (!nzchar(Sys.getenv("RETORCH_BENCH_CHILD"))) {
  one_thread <- c(OMP_NUM_THREADS = "1", MKL_NUM_THREADS = "1", OPENBLAS_NUM_THREADS = "1", RETORCH_BENCH_CHILD = "1")
  callr::rscript("bench/inference.R", cmdargs = commandArgs(TRUE), env = one_thread)
  quit()
}
library(retorch)
options(cli.progress_show_after = Inf)
given <- replace(c("", "cpu"), seq_along(commandArgs(TRUE)), commandArgs(TRUE))
device <- given[[2]]
peers <- system2("tools/setup-env", c("r-glmmtmb", "r-base=4.5", "cmdstan", "r-cmdstanr", "r-posterior"), stdout = TRUE)

seconds <- function(code) if (device == "cpu") sum(system.time(code)[1:2]) else system.time(code)[[3]]

peer <- function(work, data) {
  files <- tempfile(c("data", "result"))
  saveRDS(data, files[[1]])
  manager <- Find(nzchar, Sys.which(c("micromamba", "mamba", "conda")))
  # CmdStan's compiler needs the environment to be activated.
  command <- c("run", "--prefix", peers, "Rscript", "bench/inference-peers.R", work, files)
  processx::run(manager, command, env = c("current", R_HOME = "", R_LIBS = "", R_LIBS_USER = files[[1]]))
  readRDS(files[[2]])
}

# Each gives the figures of both sides, and checks that their answers agree.
mixed <- function(rows, groups) {
  x <- cbind(1, matrix(rnorm(rows * 2), rows))
  group <- sample(groups, rows, replace = TRUE)
  y <- rpois(rows, exp(x %*% c(0.5, 0.3, -0.2) + rnorm(groups, 0, 0.5)[group]))
  nll <- function(p) {
    -sum(dpois(y, exp(x %*% p$beta + p$u[group]), log = TRUE)) - sum(dnorm(p$u, 0, exp(p$log_sd), log = TRUE))
  }
  start <- list(beta = numeric(3), log_sd = 0, u = numeric(groups))
  ours <- seconds(fit <- pt_mle(nll, start, random = "u", device = device))
  theirs <- peer("mixed", list(x = x, y = y, group = group))
  stopifnot(abs(logLik(fit) - theirs$check) < 0.01)
  c(ours, theirs$seconds, theirs$seconds / ours)
}

bootstrap <- function(count) {
  x <- model.matrix(~ Eth + Sex + Age + Lrn, MASS::quine)
  y <- MASS::quine$Days
  resamples <- replicate(count, sample(146, replace = TRUE), simplify = FALSE)
  nll <- function(p, rows) -sum(dnbinom(y[rows], size = exp(p$log_size), mu = exp(x[rows, ] %*% p$beta), log = TRUE))
  start <- list(beta = numeric(7), log_size = 0)
  ours <- seconds(fit <- pt_mle(nll, start, each = list(rows = resamples), device = device))
  refit <- function(rows) coef(MASS::glm.nb(Days ~ Eth + Sex + Age + Lrn, MASS::quine[rows, ]))
  theirs <- seconds(estimates <- vapply(resamples, refit, numeric(7)))
  stopifnot(max(abs(coef(fit)[, 1:7] - t(estimates))) < 1e-3)
  c(ours, theirs, theirs / ours)
}

posterior <- function(rows, columns) {
  x <- cbind(1, matrix(rnorm(rows * (columns - 1)), rows))
  y <- rbinom(rows, 1, plogis(x %*% rnorm(columns, 0, 0.2)))
  log_density <- function(beta) sum(dbinom(y, 1, plogis(x %*% beta), log = TRUE)) + sum(dnorm(beta, 0, 2.5, log = TRUE))
  time <- seconds(draws <- pt_sample(log_density, numeric(columns), seed = 1, device = device))
  ours <- min(apply(draws, 3, posterior::ess_bulk)) / time
  theirs <- peer("posterior", list(x = x, y = y))
  stopifnot(abs(mean(draws) - theirs$check) < 0.01)
  c(ours, theirs$size / theirs$seconds, ours * theirs$seconds / theirs$size)
}

works <- list(
  "Poisson mixed model, 100,000 rows, 2,000 groups (s)" = list(quote(mixed(1e5, 2000)), 3),
  "Poisson mixed model, 1,000 rows, 50 groups (s)" = list(quote(mixed(1000, 50)), ""),
  "Poisson mixed model, 500,000 rows, 100,000 groups (s)" = list(quote(mixed(5e5, 1e5)), ""),
  "2,000 bootstrap fits of a negative binomial (s)" = list(quote(bootstrap(2000)), 5),
  "100 bootstrap fits of a negative binomial (s)" = list(quote(bootstrap(100)), ""),
  "Logistic posterior, 10,000 x 50 (draws/s)" = list(quote(posterior(1e4, 50)), 2),
  "Logistic posterior, 200 x 5 (draws/s)" = list(quote(posterior(200, 5)), "")
)
print_row <- function(...) cat(sprintf("%-56s %8s %8s %6s %14s %6s\n", ...))

invisible(pt_mle(function(p) p^2, 1, device = device))
invisible(loadNamespace("posterior"))
cat("\nOn", device, "beside the peer on the CPU. The gain is how many times as fast, over 3 sets of data.\n")
print_row("work", "retorch", "peer", "gain", "range", "target")
for (name in grep(given[[1]], names(works), value = TRUE)) {
  figures <- vapply(1:3, function(seed) withr::with_seed(seed, eval(works[[name]][[1]])), numeric(3))
  medians <- apply(figures, 1, stats::median)
  range <- paste(signif(range(figures[3, ]), 2), collapse = " to ")
  print_row(name, signif(medians[[1]], 3), signif(medians[[2]], 3), signif(medians[[3]], 2), range, works[[name]][[2]])
}
