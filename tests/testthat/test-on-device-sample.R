test_that("bounded draws are those of the exact posterior", {
  skip_if_not_installed("posterior")
  log_density <- function(p) {
    dbinom(1, 10, p$prob, log = TRUE) + dgamma(p$rate - 1, 2, 4, log = TRUE) + p$below + dnorm(
      p$free, 50, 3, log = TRUE
    )
  }
  draws <- expect_no_warning(suppressMessages(pt_sample(
    log_density, list(prob = 0.5, rate = 2, below = 0, free = 0), lower = c(prob = 0, rate = 1),
    upper = c(prob = 1, below = 2), chains = 64, warmup = 100, draws = 100, seed = 1, device = pt_device(),
    dtype = widest_float()
  )))
  expect_moments(draws, c(2 / 12, 1.5, 1, 50), c(sqrt(20 / (144 * 13)), sqrt(2) / 4, 1, 3))
})
