square <- function(p, y) sum((y - p)^2) / 2

test_that("the device is read as often for many draws, chains and fits as for few", {
  skip_if_not_installed("posterior")
  sampled <- function(...) {
    reads_during(suppressWarnings(
      pt_sample(function(x) sum(dnorm(x, log = TRUE)), c(0, 0), ..., seed = 1, device = "auto", dtype = widest_float())
    ))
  }
  expect_lte(sampled(chains = 64, warmup = 150, draws = 100), sampled(chains = 4, warmup = 100, draws = 25) + 5)
  fitted <- function(count) {
    each <- list(y = seq_len(count) / count)
    reads_during(suppressWarnings(pt_mle(square, 0, each = each, device = "auto", dtype = widest_float())))
  }
  expect_gt(few <- fitted(4), 0)
  expect_lte(fitted(1000), few + 10)
})

test_that("a seed gives the draws of the CPU", {
  skip_if_not_installed("posterior")
  skip_if_not(has_float64(), "needs float64")
  draws <- function(device) {
    suppressWarnings(pt_sample(function(x) -sum(x^4), c(0, 0), warmup = 5, draws = 5, seed = 1, device = device))
  }
  expect_equal(draws(second_device()), draws("cpu"), tolerance = 1e-6)
})
