# On the best device, where the tests of other files would use the default one.
mle <- function(...) suppressMessages(pt_mle(..., device = pt_device()))

errors_of <- function(fit) unname(sqrt(diag(vcov(fit))))

expect_like_fit <- function(fit, estimates, errors, log_likelihood, tolerance = 1e-5) {
  testthat::expect_equal(unname(coef(fit)) / unname(estimates), rep(1, length(errors)), tolerance = tolerance)
  testthat::expect_equal(errors_of(fit) / unname(errors), rep(1, length(errors)), tolerance = 10 * tolerance)
  testthat::expect_equal(c(logLik(fit)), c(log_likelihood), tolerance = 1e-7)
}

normal_nll <- function(p, y) -sum(dnorm(y, p$mean, exp(p$log_sd), log = TRUE))

# Older versions of MASS have 21 in row 31.
epilepsy_nll <- function(p, y = replace(MASS::epil$y, 31, 23)) {
  d <- MASS::epil
  -sum(dpois(y, exp(cbind(1, d$lbase, d$trt == "progabide") %*% p$beta + p$u[d$subject]), log = TRUE)) -
    sum(dnorm(p$u, 0, exp(p$log_sd), log = TRUE))
}

epilepsy_start <- list(beta = numeric(3), log_sd = 0, u = numeric(59))

# Means and standard deviations, each within five of its Monte Carlo errors.
expect_moments <- function(draws, means, sds) {
  found <- posterior::summarise_draws(draws, "mean", "sd", "mcse_mean", "mcse_sd")
  testthat::expect_lt(max(abs(found$mean - means) / found$mcse_mean), 5)
  testthat::expect_lt(max(abs(found$sd - sds) / found$mcse_sd), 5)
  testthat::expect_lt(max(found$mcse_mean / sds), 0.05)
}
