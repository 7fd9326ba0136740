in_float32 <- function(f, ...) suppressMessages(pt_lift(f, device = pt_device(), dtype = "float32")(...))

test_that("in float32 an aliased column is found, as in base R", {
  x <- cbind(1, model.matrix(~ 0 + Species, iris), iris$Petal.Width)
  coefficients <- function(x) lm.fit(x, iris$Sepal.Length)$coefficients
  expect_equal(in_float32(coefficients, x), coefficients(x), tolerance = 1e-3)
  total <- function(y) sum(lm.fit(x, y)$coefficients, na.rm = TRUE)
  slopes <- suppressMessages(pt_grad(total, device = pt_device(), dtype = "float32")(iris[[1]]))
  expect_equal(slopes, finite_differences(total, iris[[1]]), tolerance = 1e-3)
})

test_that("in float32 the rank of a matrix is base R's, or is refused", {
  withr::local_seed(1)
  rank <- function(x) qr(x)$rank
  outcomes <- replicate(40, {
    rows <- sample(c(5, 50, 2000), 1)
    x <- matrix(rnorm(rows * 3, mean = 10^sample(0:4, 1)), rows)
    x <- cbind(1, x, x %*% c(1, -1, sample(0:1, 1) / 3) + rnorm(rows, sd = sample(c(0, 0, 1e-3, 1), 1)))
    found <- tryCatch(in_float32(rank, x), retorch_error_dtype = function(error) NA)
    if (is.na(found)) "refused" else if (found == rank(x)) "right" else "wrong"
  })
  expect_setequal(outcomes, c("right", "refused"))
  expect_gt(mean(outcomes == "right"), 0.5)
})

test_that("in float32 solve() refuses what is singular but for rounding, and takes columns in unlike units", {
  withr::local_seed(1)
  for (i in 1:30) {
    z <- matrix(rnorm(1600), ncol = 2)
    x <- cbind(z, z[, 1] * 0.3 + z[, 2])
    expect_error(in_float32(function(x) solve(cov(x)), x), "singular", class = "retorch_error_argument")
  }
  m <- matrix(c(2, 1, 1, 2), 2) * outer(c(1, 1200), c(1, 1200))
  expect_equal(in_float32(solve, m), solve(m), tolerance = 1e-5)
})
