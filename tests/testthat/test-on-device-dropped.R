tensor <- function(x) pt_tensor(x, dtype = widest_float(), device = "auto")
in_method <- function(f) pt_module(forward = f)()

test_that("what ifelse() drops adds no NaN to first or second derivatives, also in a replay", {
  at <- c(-1, -4, 4, 0.5)
  data <- c(0, NA, 2, 3)
  functions <- list(
    function(x) sum(ifelse(x > 0, sqrt(x), x)),
    function(x) {
      root <- exp(sqrt(x)) * log(x)
      sum(ifelse(x < 0, x^2, root))
    },
    function(x) sum(ifelse(x > 0, x^x[4] + x[4] * sqrt(x), x)),
    function(x) sum(ifelse(x > 0, x[3] / data, x^3)),
    function(x) sum(ifelse(x > 0, dgamma(x[4], x, log = TRUE) + dnorm(data, x[1], sqrt(x)), 0)),
    function(x) sum(ifelse(x > 0, rowSums(cbind(sqrt(x), x^1.5)), 0))
  )
  for (f in functions) {
    plain <- function(x) suppressWarnings(f(x))
    compiled <- pt_compile(in_method(f))
    compiled(tensor(abs(at))$requires_grad_())
    for (run in list(in_method(f), compiled)) {
      x <- tensor(at)$requires_grad_()
      gradient <- torch$autograd$grad(run(x), x, create_graph = TRUE)[[1]]
      expect_equal(as.vector(gradient), numDeriv::grad(plain, at), tolerance = 1e-4, info = deparse1(f))
      second <- torch$autograd$grad(sum(gradient), x)[[1]]
      expect_equal(as.vector(second), rowSums(numDeriv::hessian(plain, at)), tolerance = 1e-3, info = deparse1(f))
    }
  }
})

test_that("a row of data with NA adds nothing to the derivatives of its product, once it is dropped", {
  design <- cbind(1, c(2, NA, -1, 0.5), c(1, 2, 3, Inf))
  # The first residual is exactly 0 here.
  at <- c(1, 0.5, -1)
  is_known <- is.finite(rowSums(design))
  for (f in c(
    function(b) sum((1 - design[-4, ] %*% b)^2, na.rm = TRUE),
    function(b) sum(ifelse(is_known, drop(1 - design %*% b)^2, 0)), function(b) sum(((1 - design %*% b)^2)[is_known])
  )) {
    for (run in list(in_method(f), compiled <- pt_compile(f), compiled)) {
      b <- tensor(at)$requires_grad_()
      gradient <- torch$autograd$grad(suppressMessages(run(b)), b, create_graph = TRUE)[[1]]
      expect_equal(as.vector(gradient), numDeriv::grad(f, at), tolerance = 1e-4, info = deparse1(f))
      second <- torch$autograd$grad(sum(gradient), b)[[1]]
      expect_equal(as.vector(second), rowSums(numDeriv::hessian(f, at)), tolerance = 1e-3, info = deparse1(f))
    }
    expect_equal(as.vector(torch$func$grad(in_method(f))(tensor(at))), numDeriv::grad(f, at), tolerance = 1e-4)
  }
})

test_that("R data with NA meets float32 inside torch.func", {
  f <- in_method(function(b) sum(c(2, NA) * b, na.rm = TRUE))
  expect_equal(as.vector(torch$func$grad(f)(pt_ones(2))), c(2, 0))
})

test_that("a NaN that is not dropped stays in the gradient", {
  x <- tensor(c(-1, 4))$requires_grad_()
  in_method(function(x) sum(ifelse(x < 9, sqrt(x), x)))(x)$backward()
  expect_equal(as.vector(x$grad), c(NaN, 0.25))
  b <- tensor(c(1, 2))$requires_grad_()
  in_method(function(b) sum((cbind(1, c(NA, 2, 3)) %*% b)[c(TRUE, TRUE, FALSE)]))(b)$backward()
  expect_equal(as.vector(b$grad), c(2, NaN))
  b <- pt_tensor(c(1, 2), requires_grad = TRUE)
  sum((pt_tensor(cbind(1, c(NaN, 2, 3)))$to_sparse() %*% b)[c(TRUE, TRUE, FALSE)])$backward()
  expect_equal(as.vector(b$grad), c(2, NaN))
})

test_that("na.rm, masks, R arrays and torch.func have the guard too", {
  f <- in_method(function(x) sum(ifelse(x > 0, sqrt(x), 0)))
  for (run in list(
    function(x) sum(sqrt(x), na.rm = TRUE), function(x) torch$func$vmap(f)(x$unsqueeze(1))$sum(),
    in_method(function(x) sum(rowSums(cbind(sqrt(x), 1), na.rm = TRUE))),
    in_method(function(x) sum(pmax(sqrt(x), 0, na.rm = TRUE))), function(x) sum(sqrt(x)[x > 0]),
    in_method(function(x) sum(ifelse(as.numeric(x) > 0, as.numeric(sqrt(x)), 0))),
    in_method(function(x) sum(ifelse(as.numeric(x) > 0, sqrt(as.numeric(x)), 0)))
  )) {
    x <- tensor(c(-1, 4))$requires_grad_()
    run(x)$backward()
    expect_equal(as.vector(x$grad), c(0, 0.25), info = deparse1(run))
  }
  expect_equal(as.vector(torch$func$jacrev(torch$func$grad(f))(tensor(c(-1, 4)))), c(0, 0, 0, -1 / 32))
})

test_that("a checkpoint keeps the guard, and runs on where an operand was broadcast", {
  skip_if(is_simulated(), "checkpoints ask the device about autocasting")
  slope <- function(f, at) {
    x <- pt_tensor(at, device = "cpu", requires_grad = TRUE)
    torch$utils$checkpoint$checkpoint(in_method(f), x, use_reentrant = FALSE)$backward()
    as.vector(x$grad)
  }
  expect_equal(slope(function(x) sum(ifelse(x > 0, sqrt(x), 0)), c(-1, 4)), c(0, 0.25))
  expect_equal(slope(function(x) sum(ifelse(x > 0, sqrt(x) * x[3], 0)), c(-1, 4, 1))[1:2], c(0, 0.25))
})

test_that("a loss with a guarded branch trains as one that has no NaN, also in one graph", {
  fit <- function(loss, ...) {
    suppressWarnings(expect_no_warning(
      pt_fit(nn$Linear, mpg ~ wt, mtcars, loss = loss, epochs = 3, seed = 1, verbose = FALSE, ...),
      message = "not captured"
    ))
  }
  guarded <- function(output, target) ifelse(output > target, sqrt(output - target), (output - target)^2)
  safe <- function(output, target) ifelse(output > target, sqrt(abs(output - target)), (output - target)^2)
  expected <- fit(safe)$history$loss
  expect_equal(fit(guarded)$history$loss, expected, tolerance = 1e-5)
  expect_equal(fit(guarded, compile = TRUE)$history$loss, expected, tolerance = 1e-5)
})
