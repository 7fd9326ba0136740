# R's default tolerances are too loose for finite differences, so the oracle is a closed form.
expect_solved <- function(f, exact, p) {
  dtype <- if (has_float64()) "float64" else "float32"
  tolerance <- if (has_float64()) 1e-6 else 1e-2
  slopes <- function(p) finite_differences(exact, p, 1e-4)
  expected <- list(exact(p), slopes(p), finite_differences(slopes, p, 1e-4))
  for (order in 1:3) {
    lifted <- c(pt_lift, pt_grad, pt_hessian)[[order]](f, device = pt_device(), dtype = dtype)
    found <- c(suppressMessages(lifted(p)))
    testthat::expect_equal(found, c(expected[[order]]), tolerance = tolerance, label = deparse1(f))
  }
}

expect_refused <- function(lift, f, p, name) {
  error <- testthat::expect_error(suppressMessages(lift(f, device = "cpu")(p)), class = "retorch_error_lift")
  testthat::expect_identical(error$function_name[[1]], name)
}

drawn_points <- withr::with_seed(1, list(runif(2, 1.2, 2), runif(2, 2, 3)))

test_that("a root has the derivatives of the implicit function", {
  for (p in drawn_points) {
    expect_solved(function(p) {
      share <- function(x) pweibull(x, p[1], p[2])
      found <- uniroot(function(x) share(x) - 0.3, c(0, 9 * p[1]))
      found$root + found$f.root
    }, function(p) qweibull(0.3, p[1], p[2]), p)
    expect_solved(
      function(p) uniroot(\(x, n) ifelse(x > 0, x^n[1], sqrt(-x)) - n[2], 1:2 / 4, n = p, extendInt = "upX")$root,
      function(p) p[2]^(1 / p[1]), p
    )
  }
  expect_refused(pt_grad, function(p) uniroot(function(x) floor(x) + x / 10 - p, c(0, 9))$root, 2.6, "uniroot")
})

test_that("a loose tolerance raises no alarm in the check of derivatives", {
  # The constant hides the search's error in the value, and not in its differences.
  f <- function(p) 1e5 + uniroot(function(x) x^3 - p, c(0, 3), tol = 0.2)$root
  gradient <- pt_grad(f, device = "cpu")
  for (p in c(1.2, 1.7, 3, 9)) expect_equal(suppressMessages(gradient(p)), p^(-2 / 3) / 3)
})

test_that("an optimum has the derivatives of the implicit function, or of the bound that it lies on", {
  for (p in drawn_points) {
    expect_solved(function(p) {
      found <- optimise(dgamma, c(0, 30), shape = p[1], rate = p[2], maximum = TRUE)
      found$maximum + found$objective
    }, function(p) (p[1] - 1) / p[2] + dgamma((p[1] - 1) / p[2], p[1], p[2]), p)
    expect_solved(
      function(p) sum(unlist(optimize(function(x) (x + p[1])^2, c(p[2]^2, 20)))),
      function(p) p[2]^2 + (p[2]^2 + p[1])^2, p
    )
  }
  expect_refused(pt_grad, function(p) optimize(function(x) abs(x - p), c(0, 9))$minimum, 1.3, "optimize")
})

test_that("an integral has derivatives in its integrand and its bounds", {
  for (p in drawn_points) {
    expect_solved(function(p) integrate(\(x) x^2 * dnorm(x, p[1], p[2]), -Inf, Inf)$value, function(p) sum(p^2), p)
    expect_solved(function(p) integrate(dt, p[1], Inf, df = p[2])$value, function(p) pt(-p[1], p[2]), p)
    expect_solved(function(p) integrate("dlogis", -Inf, p[1], scale = p[2])$value, \(p) plogis(p[1] / p[2]), p)
    expect_solved(function(p) integrate(dnorm, p[2], -p[1])$value, function(p) pnorm(-p[1]) - pnorm(p[2]), p)
  }
})

test_that("an integral may have a singularity at a bound, and a jump that stays where it is", {
  skip_if_not(has_float64())
  # At such shapes the function is smoother than its derivatives.
  for (shape in c(0.2, 0.5, 1)) {
    expect_solved(function(p) integrate(dgamma, 0, p[2], p[1])$value, function(p) pgamma(p[2], p[1]), c(shape, 2))
  }
  expect_solved(function(p) integrate(function(x) sqrt(p^2 - x^2), 0, p)$value, function(p) pi * p^2 / 4, 2)
  hazard <- function(p) integrate(function(x) ifelse(x < 1, p[1], 2), 0, p[2])$value^2
  expect_solved(hazard, function(p) (p[1] + 2 * p[2] - 2)^2, c(0.5, 2))
})

test_that("an integral whose derivatives would be wrong is refused", {
  moving_jump <- function(p) integrate(function(x) (x < p) * x * p, 0, 3)$value
  expect_refused(pt_grad, moving_jump, 1.3, "integrate")
  result <- suppressMessages(pt_lift(moving_jump)(torch$tensor(1.3, requires_grad = TRUE)))
  expect_error(result$backward(), "jump", class = "retorch_error_lift")
  expect_refused(pt_hessian, function(p) integrate(function(x) pmax(x - p, 0) / exp(x), 0, Inf)$value, 1.3, "integrate")
  expect_refused(pt_grad, function(p) integrate(function(x) x * dbeta(x, 1, p), 0, 1)$value, 0.4, "integrate")
})

test_that("searches nest, and one that meets only data is R's own", {
  skip_if_not(has_float64())
  median_time <- function(p) uniroot(function(t) integrate(function(x) p[1] * x^p[2], 0, t)$value - 1, c(0.1, 9))$root
  expect_solved(median_time, function(p) ((p[2] + 1) / p[1])^(1 / (p[2] + 1)), c(2, 0.5))
  of_data <- function(p) list(p, uniroot(function(x) x^2 - 2, c(0, 9)), optimize(cos, c(0, 5)), integrate(dnorm, 0, 1))
  expect_identical(expect_no_message(pt_lift(of_data, device = pt_device())(1)), of_data(1))
})

test_that("a search in a module passes the gradient to its weights", {
  net <- pt_module(
    initialize = function() self$w <- torch$nn$Parameter(torch$tensor(4, device = pt_device())),
    forward = function() uniroot(function(x) x^2 - self$w, c(0, 9))$root
  )()
  net()$backward()
  expect_equal(net$w$grad$item(), 0.25, tolerance = 1e-5)
})
