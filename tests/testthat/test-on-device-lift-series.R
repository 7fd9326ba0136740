test_that("filter() is R's, for drawn series and settings", {
  withr::local_seed(1)
  for (i in 1:24) {
    n <- sample(c(4, 9, 40), 1)
    lags <- sample(4, 1)
    columns <- sample(2, 1)
    data <- replace(rnorm(n * columns), if (i %% 3 == 0) n - 1, NA)
    if (columns > 1 || i %% 5 == 0) data <- matrix(data, n, dimnames = list(NULL, letters[seq_len(columns)]))
    if (i %% 4 == 0) data <- ts(data, start = 2000, frequency = 4)
    settings <- if (i %% 2) list(sides = sample(2, 1), circular = runif(1) < 0.5) else list(method = "r")
    start <- if (i %% 2 == 0 && runif(1) < 0.7) matrix(rnorm(lags * columns), lags)
    f <- function(p) {
      do.call(stats::filter, c(list(data * p[1], p[-1]), settings, if (!is.null(start)) list(init = start * p[1]^2)))
    }
    expect_lifted_like_base(f, runif(lags + 1, -0.6, 0.6), order = 2L)
  }
  expect_error(pt_lift(function(p) stats::filter(p, 1:9))(c(1, 2)), "longer than")
})

test_that("a recursive filter keeps its digits over a long series with roots near 1", {
  e <- cos((1:20000)^2)
  f <- function(p) stats::filter(e, p, "recursive")
  expect_equal(pt_lift(f, device = "cpu")(c(1.98, -0.9801)), f(c(1.98, -0.9801)), tolerance = 1e-9)
})

test_that("approx() and approxfun() are R's, for drawn knots and settings", {
  withr::local_seed(2)
  for (i in 1:16) {
    x <- sample(c(1:5, if (i %% 2) 3))
    gaps <- replace(numeric(length(x)), if (i %% 3 == 0) 2, NA)
    settings <- list(
      method = sample(c("linear", "constant"), 1, prob = 3:2), rule = sample(2, sample(2, 1), TRUE),
      f = sample(c(0, 0.3, 1), 1), ties = sample(c(mean, max), 1)[[1]], na.rm = runif(1) < 0.7 || i %% 6 == 3
    )
    f <- function(p) {
      knots <- c(list(x * p[1], cos(x * p[2] + seq_along(x)) + gaps), settings)
      at <- c(0.2, 1.7, 2.6, 3.5, 4.6, 9, NA) * p[3]
      if (i %% 4) do.call(approx, c(knots, list(xout = at))) else do.call(approxfun, knots)(at)
    }
    expect_lifted_like_base(f, runif(3, 1, 1.04), order = 2L)
  }
  made_outside <- approxfun(1:3, c(2, 7, 3))
  expect_lifted_like_base(function(p) made_outside(p)^2, c(1.2, 2.5), order = 2L)
  expect_lifted_like_base(function(p) approx(p^2, n = 5), c(1.2, 2.5, 2), order = 2L)
  expect_lifted_like_base(function(p) approx(1:3, p, 0:4, yleft = p[2]^2, yright = 0)$y, c(1.2, 2.5, 2), order = 2L)
})

test_that("random numbers have pathwise derivatives, and use up R's stream as R does", {
  draws <- alist(
    rnorm(5, p[1:2], p[3] * c(1, 0, 2)), rnorm(1:2, sd = p), rlnorm(3, p[1], p[2]), rlogis(3, p[1], p[2]),
    rcauchy(3, p[1], p[2]), runif(5, -p[1:2], p), rexp(4, p)
  )
  withr::local_preserve_seed()
  for (draw in draws) {
    f <- rlang::new_function(alist(p = ), bquote({
      set.seed(1)
      c(.(draw), runif(1))^2
    }))
    suppressMessages(expect_lifted_like_base(f, c(0.4, 1.1, 0.7), order = 2L))
  }
})

test_that("expm() is that of Matrix, also in the small elements that a Markov chain takes logarithms of", {
  skip_if_not_installed("Matrix")
  withr::local_seed(3)
  for (n in 1:3) {
    m <- matrix(rnorm(n^2), n, dimnames = list(letters[1:n], LETTERS[1:n]))
    expect_lifted_like_base(function(m) as.matrix(Matrix::expm(m))[, n], m, order = 2L)
  }
  # A Poisson process.
  steps <- rbind(cbind(0, diag(7)), 0) - diag(8)
  f <- function(t) log(Matrix::expm(t * steps)[1, 8])
  for (t in c(0.001, 200)) {
    found <- vapply(c(pt_lift, pt_grad, pt_hessian), function(lift) lift(f, device = "cpu")(t), 0)
    expect_equal(found / c(dpois(7, t, log = TRUE), 7 / t - 1, -7 / t^2), c(1, 1, 1))
  }
})
