# Where the chain rule alone would be wrong. The oracle is a smooth spelling of the same function, or algebra.

gradient_of <- function(f, ...) pt_grad(f, device = pt_device(), ...)
hessian_of <- function(f, ...) pt_hessian(f, device = pt_device(), ...)
design <- cbind(1, mtcars$wt, mtcars$hp)

logistic <- function(softplus, x = design) {
  function(b) {
    eta <- drop(x %*% b)
    sum(softplus(eta) - mtcars$am * eta)
  }
}
stable <- function(eta) pmax(eta, 0) + log1p(exp(-abs(eta)))

test_that("a smooth function has its derivatives at a tie, at a first call and in a replay", {
  spellings <- list(
    stable, function(eta) ifelse(eta > 0, eta, 0) + log1p(exp(-abs(eta))),
    function(eta) apply(cbind(eta, 0), 1, max) + log1p(exp(-sqrt(eta^2)))
  )
  for (softplus in spellings) {
    gradient <- gradient_of(logistic(softplus))
    hessian <- hessian_of(logistic(softplus))
    for (i in 1:2) c(gradient(c(1, -1, 0.01) / i), hessian(c(1, -1, 0.01) / i))
    for (i in 1:2) {
      expect_equal(gradient(numeric(3)), colSums(design * (0.5 - mtcars$am)))
      expect_equal(hessian(numeric(3)), crossprod(design) / 4)
    }
  }
  wide <- design %*% diag(c(1e-6, 1e10, 1))
  expect_equal(hessian_of(logistic(stable, wide))(numeric(3)) / crossprod(wide), matrix(1 / 4, 3, 3))
  lasso <- function(b) logistic(stable)(b) + 2 * sum(abs(b))
  expect_equal(hessian_of(lasso)(numeric(3)), crossprod(design) / 4)
  zeros <- pt_tensor(numeric(3), device = pt_device())
  expect_equal(as.array(pt_hessian(logistic(stable))(zeros)), crossprod(design) / 4, tolerance = 1e-5)
})

test_that("a small smooth term does not hide behind a large one", {
  squares <- alist(norm(matrix(p), "F")^2, sqrt(sum(p^2))^2, sum(abs(p)^2), sum(dist(rbind(p, 0))^2))
  for (code in squares) {
    f <- rlang::new_function(alist(p = ), bquote(1e4 * sum(p^2) + .(code)))
    expect_equal(hessian_of(f)(numeric(3)), diag(20002, 3), label = deparse(code))
  }
  expect_equal(hessian_of(function(p) 1e3 * sum(p^2) + sd(p)^2)(numeric(3)), diag(2001, 3) - 1 / 3)
  text <- function(p) 1e9 * p[1]^2 + as.numeric(paste(p[2]))^2
  expect_error(gradient_of(text)(c(1.5, 2)), class = "retorch_error_lift")
})

test_that("a weight of zero has its slope from one side", {
  y <- c(qnorm(ppoints(7)), 2:4)
  nll <- function(w) -sum(log(exp(log(1 - w) + dnorm(y, log = TRUE)) + exp(log(w) + dnorm(y, 2, log = TRUE))))
  ratios <- dnorm(y, 2) / dnorm(y)
  gradient <- gradient_of(nll)
  expect_equal(gradient(0.5), finite_differences(nll, 0.5), tolerance = 1e-6)
  expect_equal(c(gradient(0), gradient(1), gradient(0)), c(-sum(ratios - 1), sum(1 / ratios - 1), -sum(ratios - 1)))
})

test_that("a special case, a cache and a loop that starts at its answer have the derivatives around them", {
  for (width in c(0, 1e-6, 1e-3)) {
    f <- function(p) p[2] * if (abs(p[1]) <= width) 1 else expm1(p[1]) / p[1]
    gradient <- gradient_of(f)
    for (k in 1:2) expect_equal(gradient(c(width / 1000, k)), c(k / 2, 1), tolerance = 1e-5)
    expect_equal(hessian_of(f)(c(0, 1)), matrix(c(1 / 3, 1 / 2, 1 / 2, 0), 2), tolerance = 1e-5)
  }
  last <- list()
  cached <- function(p) {
    if (!identical(p, last$p)) last <<- list(p = p, value = sum(p^3))
    last$value
  }
  gradient <- gradient_of(cached)
  expect_equal(gradient(c(2, 2)), c(12, 12))
  for (k in c(1, 3)) expect_equal(c(cached(c(k, 2)), gradient(c(k, 2))), c(k^3 + 8, 3 * k^2, 12))
  root <- function(p) {
    r <- 1
    while (abs(r^2 - p) > 1e-10) r <- (r + p / r) / 2
    r
  }
  expect_equal(c(gradient_of(root)(1), hessian_of(root)(1)), c(0.5, -0.25), tolerance = 1e-6)
})

test_that("a gradient that is lost in text or in a search is refused, at each call", {
  gradient <- gradient_of(function(p) as.numeric(format(p - 1, digits = 15))^2 + p)
  expect_equal(gradient(1), 1)
  for (i in 1:2) expect_error(gradient(2), "disagrees with finite differences", class = "retorch_error_lift")
  bisection <- function(p) {
    low <- 0 * p
    for (step in 2^-(0:24)) low <- ifelse((low + step)^2 < p, low + step, low)
    sum(low)
  }
  expect_error(gradient_of(bisection)(c(2, 3)), "`<`", class = "retorch_error_lift")
  expect_error(hessian_of(bisection)(c(2, 3)), "`<`", class = "retorch_error_lift")
})

test_that("kinks, bounds, steps, noise and bad scaling keep the chain rule's derivatives", {
  expect_identical(gradient_of(max)(numeric(4)), rep(0.25, 4))
  expect_identical(gradient_of(function(p) sum(abs(p) + pmax(p, 0)))(numeric(2)), c(0.5, 0.5))
  expect_identical(gradient_of(function(p) sum(p * p$detach()))(c(1, 2)), c(1, 2))
  expect_identical(gradient_of(function(p) if (p > 0) round(p, 1) + p)(1.21), 1)
  terms <- alist(
    sum(r * (0.3 - (r < 0))), sum(r^2) + 3 * sum(abs(b)), sum(r^2) + sqrt(sum(b^2)), max(abs(r)),
    sum(ifelse(abs(r) < 0.1, r^2 / 2, 0.1 * abs(r) - 0.005)), sum(round(r, 2)^2) + sum(b), sum(r > 0) + sum(b),
    sum(pmax(r - 100, 0)^2), sum((r + rnorm(50))^2), sum(r^2) + 1e-6 * sum(sin(1e6 * b)), (1e8 + sum(r^2)) - 1e8,
    if (any(b < 0)) 1e10 else sum(r^2), sum(r^2) + sum(b^2.5), sum(log1p(exp(r))), sum(r[r > 0]^2)
  )
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", "1")))
  verdicts <- list()
  real <- mended_slopes
  local_mocked_bindings(.package = "retorch", mended_slopes = function(...) {
    verdicts <<- c(verdicts, list(real(...)))
    NULL
  })
  for (term in rep(terms, 2L)) {
    x <- cbind(1, rnorm(50), sample(0:2, 50, TRUE))
    y <- round(rnorm(50), sample(c(0, 8), 1L))
    dtype <- sample(c("float64", "float32"), 1L, prob = c(2, 1))
    units <- 10^sample(if (dtype == "float64") c(-10, 0, 0, 10) else -2:2, 4L, TRUE)
    f <- rlang::new_function(alist(p = ), bquote({
      b <- p / units[1:3]
      r <- y - drop(x %*% b)
      units[[4L]] * .(term)
    }))
    start <- runif(3) * sample(0:1, 3L, TRUE) * units[1:3]
    verdicts <- list()
    for (make in c(gradient_of, hessian_of)) suppressMessages(make(f, dtype = dtype)(start))
    expect_identical(verdicts, list(NULL, NULL), label = deparse1(term))
  }
})

test_that("the check leaves no trace", {
  calls <- 0
  f <- function(p) {
    calls <<- calls + 1
    cat("out\n")
    message("said")
    warning("warned")
    p^2 * runif(1) + p * calls
  }
  draws <- withr::with_seed(1, runif(2))
  withr::local_seed(1)
  seen <- evaluate_promise(pt_grad(f, device = "cpu")(3))
  expect_equal(seen[1:3], list(result = 6 * draws[[1L]] + 1, output = "out", warnings = "warned"))
  expect_identical(sum(seen$messages == "said\n"), 1L)
  expect_identical(c(calls, runif(1)), c(1, draws[[2L]]))

  withr::defer(rm("retorch_last_point", envir = globalenv()))
  gradient_of(function(p) (retorch_last_point <<- as.numeric(paste(p))) * 0 + p)(1)
  expect_identical(retorch_last_point, 1)

  # Only the points beside this one take the branch that stores.
  log <- new.env()
  guarded <- function(p) if (p > 0) (log$last <- calls <<- p) else p
  expect_identical(list(gradient_of(guarded)(0), calls, ls(log)), list(1, 1, character()))

  torch$manual_seed(1)
  draws <- c(torch$rand(1)$item(), torch$rand(1)$item())
  torch$manual_seed(1)
  expect_equal(c(pt_grad(function(p) p * torch$rand(1)$item())(0), torch$rand(1)$item()), draws)
})

test_that("the check leaves a module and a tensor as one run does", {
  norm <- nn$BatchNorm1d(1)$double()
  total <- pt_zeros(1, dtype = "float64")
  rows <- pt_tensor(cbind(c(1, 2, 6)), dtype = "float64")
  f <- function(p) sum(norm(rows * p)) + p^2 + 0 * total$add_(1)
  expect_equal(suppressMessages(pt_grad(f, device = "cpu")(2)), 4, tolerance = 1e-5)
  expect_equal(c(norm$running_mean$item(), norm$num_batches_tracked$item(), total$item()), c(0.6, 1, 1))
})

test_that("a check at a weight of zero does not vouch for other data", {
  skip_if_not(has_float64())
  stable_term <- function(b) sum(stable(b))
  copied_term <- function(b) as.numeric(format(b[1], digits = 15))^2
  for (noise in list(function() 0, function() 0 * runif(1))) {
    hessian <- hessian_of(function(b) sum(b^2) + weight * stable_term(b) + noise())
    rounded <- gradient_of(function(b, weight) sum(b^2) + sum(weight * round(b, 10)^2) + noise())
    copied <- gradient_of(function(b) sum(b^2) + weight * copied_term(b) + noise())
    suppressMessages({
      # Enough changes for the weight to become an input of the graph.
      for (weight in c(1e-12, 1e-13, 0, 0, 0)) {
        expect_equal(c(hessian(c(0, 0)), rounded(c(1, 1), weight), copied(c(1, 1))), c(2, 0, 0, 2, 2, 2, 2, 2))
      }
      weight <- 4
      for (time in 1:2) {
        expect_equal(hessian(c(0, 0)), diag(3, 2), tolerance = 1e-6)
        expect_error(rounded(c(1, 1), weight), "round", class = "retorch_error_lift")
        expect_error(copied(c(1, 1)), "format", class = "retorch_error_lift")
      }
    })
  }
  # Here another parameter hides the term.
  gradient <- gradient_of(function(b) sum(b^2) + (b[2] - 1) * round(b[1], 10))
  for (time in 1:3) expect_equal(gradient(c(3, 1)), c(6, 5))
  expect_error(gradient(c(3, 2)), "round", class = "retorch_error_lift")
})

test_that("a kind of point is checked once, but a tie at each call that is not a replay", {
  checks <- 0
  local_mocked_bindings(.package = "retorch", mended_slopes = function(...) {
    checks <<- checks + 1
    NULL
  })
  counts <- function(gradient) {
    checks <<- 0
    vapply(c(1, 1.5, 3, 2, 2, 6, 7, 1), function(p) c(gradient(p), checks)[[2L]], 0)
  }
  expect_identical(counts(gradient_of(function(p) if (p > 5) p else abs(p - 2))), c(1, 1, 1, 2, 2, 3, 3, 3))
  expect_identical(counts(gradient_of(function(p) if (p > 5) p else abs(p - 2) * runif(1))), c(1, 1, 1, 2, 3, 4, 4, 4))
})

test_that("derivatives nest when the inner function reads its enclosure", {
  slope <- function(p) pt_grad(function(u) p^2 * u^2)(3)
  expect_equal(c(gradient_of(slope)(2), hessian_of(slope)(2), pt_lift(slope)(2)), c(24, 12, 24))
  curvature <- function(p) pt_hessian(function(u) stable(p * u))(0)
  expect_equal(gradient_of(curvature)(3), 1.5)
  # An inner problem of its own still gives R data, which optim() needs.
  fitted <- function(p) {
    f <- function(u) (u - 2)^2
    gradient <- pt_grad(f)
    p * optim(0, f, gradient, method = "BFGS")$par
  }
  expect_equal(gradient_of(fitted)(1), 2)

  x <- pt_tensor(2, device = pt_device(), requires_grad = TRUE)
  pt_lift(slope)(x)$backward()
  expect_equal(x$grad$item(), 24)
  net <- pt_module(
    initialize = function() self$k <- nn$Parameter(pt_tensor(2)),
    forward = function(x) sum(x * sapply(3, pt_grad(function(u) self$k^2 * u^2)))
  )()
  net(pt_tensor(1))$backward()
  expect_equal(net$k$grad$item(), 24)
  expect_equal(pt_grad(function(u) sum(net$k * u))(1), 2)
})

test_that("the parameters are the argument that optim() fills", {
  nll <- function(x, par) sum((x - par)^2)
  expect_equal(optim(0, nll, gradient_of(nll), x = c(1, 3), method = "BFGS")$par, 2, tolerance = 1e-6)
  expect_equal(nlminb(0, nll, gradient_of(nll), hessian_of(nll), x = c(1, 3))$par, 2)
  f <- function(p, k) k^2 * p
  expect_identical(c(gradient_of(f)(k = 3, p = 1), gradient_of(f)(p = 1, 3), gradient_of(f)(3L, p = 1)), c(9, 9, 9))
  expect_identical(sapply(c(2, 3), gradient_of(f), p = 1), c(4, 9))
  expect_identical(gradient_of(function(mu, sd = 1) mu[["sd"]] * sd)(c(mu = 1, sd = 2)), c(mu = 0, sd = 1))

  skip_if_not_installed("stats4")
  nll <- function(mu = 15, log_sd = 1) -sum(dnorm(mtcars$mpg, mu, exp(log_sd), log = TRUE))
  expect_error(stats4::mle(nll, method = "BFGS", gr = gradient_of(nll)), "do.call", class = "retorch_error_argument")
  fit <- stats4::mle(nll, method = "BFGS", gr = gradient_of(function(p) do.call(nll, as.list(p))))
  expect_equal(fit@coef[["mu"]], mean(mtcars$mpg), tolerance = 1e-4)
})

test_that("series are aligned by time, and a class with arithmetic of its own is left to R", {
  before <- stats::lag(lh, -1)
  expect_lifted_like_base(function(p) lh - p[1] - p[2] * before, c(2, 0.5))
  expect_lifted_like_base(function(p) p * lh > before, 1.01, order = 0L)
  expect_lifted_like_base(function(p) pmax(p * lh, before), 1.01, order = 0L)
  registerS3method("Ops", "retorch_test_cents", function(e1, e2) get(.Generic)(unclass(e1) / 100, e2))
  cents <- structure(250, class = "retorch_test_cents")
  expect_equal(pt_lift(function(p) as.vector(cents * p))(2), 5)
  expect_error(gradient_of(function(p) cents * p)(2), "retorch_test_cents", class = "retorch_error_lift")
})

test_that("the check draws nothing, and leaves a file as the function wrote it", {
  path <- withr::local_tempfile()
  pages <- 0
  withr::local_pdf(NULL)
  setHook("plot.new", function() pages <<- pages + 1)
  withr::defer(setHook("plot.new", NULL, "replace"))
  watched <- function(p) {
    saveRDS(p, path)
    plot(p)
    sum(abs(p)^3)
  }
  expect_equal(suppressMessages(gradient_of(watched)(c(0, 2))), c(0, 12))
  expect_identical(list(readRDS(path), pages), list(c(0, 2), 1))
})

test_that("rounding that no optimiser could see is refused, and real steps are flat", {
  skip_if_not(has_float64())
  for (f in c(function(p) sum(round(p, 10)^2), function(p) sum(floor(p * 1e9) / 1e9) + sum(p^2))) {
    expect_error(gradient_of(f)(c(0.31, 1.27)), "`(round|floor)`", class = "retorch_error_lift")
  }
  expect_equal(gradient_of(function(p) sum(round(p, 1) + floor(p) + p^2))(c(0.31, 1.27)), c(0.62, 2.54))
})
