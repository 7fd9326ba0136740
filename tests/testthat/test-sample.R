skip_if_not_installed("posterior")

schools <- list(y = c(28, 8, -3, 7, -1, 1, 18, 12), se = c(15, 10, 16, 11, 9, 11, 10, 18))

# The means and standard deviations of mu and tau, from a grid.
schools_moments <- function() {
  grid <- expand.grid(mu = seq(-20, 30, by = 0.25), tau = seq(0.025, 80, by = 0.05))
  weights <- dnorm(grid$mu, 0, 5) * dcauchy(grid$tau, 0, 5)
  for (j in 1:8) weights <- weights * dnorm(schools$y[j], grid$mu, sqrt(schools$se[j]^2 + grid$tau^2))
  moments <- cov.wt(grid, weights, method = "ML")
  list(moments$center, sqrt(diag(moments$cov)))
}

test_that("strongly correlated parameters of any scales need no tuning", {
  sds <- 10^seq(-6, 6, length.out = 7)
  precision <- solve(0.999^abs(outer(1:7, 1:7, `-`)))
  log_density <- function(x) -sum((x / sds - 5) * precision %*% (x / sds - 5)) / 2
  draws <- expect_no_warning(pt_sample(log_density, numeric(7), seed = 1))
  expect_moments(draws, 5 * sds, sds)
  expect_equal(cor(c(draws[, , 1]), c(draws[, , 2])), 0.999, tolerance = 1e-4)
  expect_lt(attr(draws, "sampler")$gradients, 1500 * 8)
})

test_that("a hierarchical posterior is right, and its centred funnel is flagged", {
  prior <- function(p) dnorm(p$mu, 0, 5, log = TRUE) + dcauchy(p$tau, 0, 5, log = TRUE)
  scaled <- function(p) {
    prior(p) + sum(dnorm(p$z, log = TRUE), dnorm(schools$y, p$mu + p$tau * p$z, schools$se, log = TRUE))
  }
  centred <- function(p) {
    prior(p) + sum(dnorm(p$z, p$mu, p$tau, log = TRUE), dnorm(schools$y, p$z, schools$se, log = TRUE))
  }
  start <- list(mu = 0, tau = 1, z = numeric(8))
  draws <- expect_no_warning(pt_sample(scaled, start, lower = c(tau = 0), seed = 1))
  do.call(expect_moments, c(list(draws[, , 1:2]), schools_moments()))
  warnings <- capture_warnings(pt_sample(centred, start, lower = c(tau = 0), draws = 500, seed = 1))
  expect_match(warnings, "sd * z", fixed = TRUE)
})

test_that("the result works in posterior and bayesplot, under the parameters' names, and a seed repeats it", {
  log_density <- function(p, n) -n * sum(unlist(p)^2) / 2
  start <- list(a = 0, b = c(x = 0, y = 0), m = matrix(0, 2, 2))
  short <- function(...) {
    suppressWarnings(pt_sample(log_density, start, n = 1, chains = 3, warmup = 20, draws = 10, ...))
  }
  withr::local_seed(1)
  before <- .Random.seed
  draws <- short(seed = 5)
  expect_identical(.Random.seed, before)
  expect_s3_class(draws, "draws_array")
  expect_identical(dim(draws), c(10L, 3L, 7L))
  expect_identical(posterior::variables(draws), c("a", "b[x]", "b[y]", "m[1,1]", "m[2,1]", "m[1,2]", "m[2,2]"))
  expect_identical(dim(posterior::as_draws_rvars(draws)$m), c(2L, 2L))
  expect_identical(short(seed = 5), draws)
  expect_false(identical(short(), short()))
  expect_identical(withr::with_seed(2, short()), withr::with_seed(2, short()))
  skip_if_not_installed("bayesplot")
  expect_identical(as.character(bayesplot::mcmc_intervals_data(draws)$parameter), posterior::variables(draws))
})

test_that("many short chains pass, and separate modes do not", {
  draws <- expect_no_warning(
    pt_sample(function(x) -sum(x^2) / 2, c(0, 0), chains = 512, warmup = 100, draws = 8, seed = 1)
  )
  expect_moments(posterior::as_draws_matrix(draws), 0, 1)
  modes <- function(p) log(dnorm(p[["x"]], -5, 0.5) + dnorm(p[["x"]], 5, 0.5)) - p[["y"]]^2
  warning <- expect_warning(
    pt_sample(modes, c(x = 0, y = 0), warmup = 200, draws = 300, seed = 1), class = "retorch_warning_mixing"
  )
  expect_identical(warning$parameters, "x")
})

test_that("an improper density is refused, with the parameters", {
  improper <- function(...) {
    expect_error(pt_sample(..., draws = 25, seed = 1), class = "retorch_error_improper")$parameters
  }
  expect_identical(improper(function(p) -p$a^2, list(a = 0, free = 0)), "free")
  expect_identical(improper(function(p) -p$a^2 - log(p$sd), list(a = 0, sd = 1), lower = c(sd = 0)), "sd")
  expect_identical(improper(function(p) -(p$a + p$b)^2 - p$c^2, list(a = 0, b = 0, c = 0)), c("a", "b"))
  expect_identical(improper(function(b) sum(plogis(b * 1:5, log.p = TRUE)), 0), "b")
  expect_identical(improper(function(x) x^2, 0), "x")
  vague <- suppressWarnings(pt_sample(function(x) dgamma(x, 0.01, log = TRUE), 1, lower = 0, draws = 100, seed = 1))
  expect_equal(mean(log(vague)), digamma(0.01), tolerance = 0.3)
})

test_that("a density that branches, fails or ends at a wall is still right", {
  branching <- function(x) if (x < 0) -x^2 / 2 else -x^2 / 8
  expect_message(draws <- pt_sample(branching, 1, warmup = 200, draws = 500, seed = 1), "one at a time")
  expect_moments(draws, sqrt(2 / pi), sqrt(3 - 2 / pi))
  for (wall in c(function(x) if (x < 0) -Inf else -x^2 / 2, function(x) 0 * log(x) - x^2 / 2)) {
    expect_moments(suppressMessages(pt_sample(wall, 1, warmup = 200, seed = 1)), sqrt(2 / pi), sqrt(1 - 2 / pi))
  }
})

test_that("an error in a branch is reported", {
  slip <- function(x) if (x < 1) -x^2 / 2 else no_such_variable
  warnings <- capture_warnings(suppressMessages(pt_sample(slip, 0, chains = 2, warmup = 20, draws = 50, seed = 1)))
  expect_match(warnings, "no_such_variable", all = FALSE)
})

test_that("a density that runs in R is right, and Ctrl-C gives the draws so far", {
  calls <- 0
  log_density <- function(x, last) {
    if ((calls <<- calls + 1) == last) rlang::interrupt()
    -(x - 3)^2 / 2
  }
  run <- function(last) {
    suppressMessages(pt_sample(log_density, 0, last = last, chains = 2, warmup = 60, draws = 500, seed = 1))
  }
  warnings <- capture_warnings(draws <- run(1200))
  expect_match(warnings, sprintf("interrupted, after %d draws", nrow(draws)), all = FALSE)
  expect_equal(c(mean(draws), sd(draws)), c(3, 1), tolerance = 0.15)
  calls <- 0
  expect_warning(draws <- run(50), class = "retorch_warning_interrupted")
  expect_identical(dim(draws), c(0L, 2L, 1L))
})

test_that("bad arguments are refused", {
  refused <- function(class, ...) {
    expect_error(pt_sample(function(x) log(x) - x, ...), class = paste0("retorch_error_", class))
  }
  refused("not_finite", 0)
  refused("argument", 1, lower = 1)
  refused("argument", 1, chains = 0)
  refused("argument", 1, seed = "a")
  refused("out_of_memory", 1, chains = 1e9, draws = 1e6)
})
