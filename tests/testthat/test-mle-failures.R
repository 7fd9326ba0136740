expect_problem <- function(code, class, parameters) {
  warning <- expect_warning(fit <- code, class = paste0("retorch_warning_", class))
  expect_identical(warning$parameters, parameters)
  expect_match(conditionMessage(warning), parameters[[1]], fixed = TRUE)
  expect_true(all(is.na(diag(vcov(fit))[parameters])))
  expect_output(print(fit), parameters[[1]], fixed = TRUE)
  fit
}

test_that("an estimate on a bound has no standard error, and the others take it as known", {
  nll <- function(p) -sum(dnorm(mtcars$mpg, p[1] + p[2] * mtcars$wt, 3, log = TRUE))
  fit <- expect_problem(pt_mle(nll, c(a = 0, b = 1), lower = c(b = 0)), "bound", "b")
  expect_equal(coef(fit), c(a = mean(mtcars$mpg), b = 0))
  expect_equal(errors_of(fit), c(3 / sqrt(32), NA))
  expect_identical(confint(fit, "b", method = "profile")[[1]], 0)
  expect_equal(predict(fit, function(p) c(p[[1]], sum(p)))$std.error, c(3 / sqrt(32), NA))
  fixed <- expect_no_warning(pt_mle(nll, c(a = 0, b = 0), lower = c(b = 0), upper = c(b = 0)))
  expect_equal(AIC(fixed), AIC(fit) - 2)
})

test_that("what the data does not determine is named, and the rest is right", {
  x <- cbind(1, mtcars$wt, mtcars$qsec, 3 * mtcars$wt)
  expected <- glm(mtcars$carb ~ x - 1, poisson, control = list(epsilon = 1e-12))
  nll <- function(b) -sum(dpois(mtcars$carb, exp(x %*% b), log = TRUE))
  fit <- expect_problem(pt_mle(nll, numeric(4)), "unidentified", c("b2", "b4"))
  expect_equal(errors_of(fit)[c(1, 3)], errors_of(expected)[c(1, 3)], tolerance = 1e-5)
  expect_equal(AIC(fit), AIC(expected))

  nll <- function(p) -sum(dnorm(precip, p$a * p$b, p$sd, log = TRUE))
  fit <- expect_problem(pt_mle(nll, list(a = 1, b = 2, sd = 1), lower = c(sd = 0)), "unidentified", c("a", "b"))
  expect_equal(errors_of(fit)[[3]], coef(fit)[["sd"]] / sqrt(2 * 70), tolerance = 1e-5)
  expect_problem(pt_mle(normal_nll, list(mean = 0, unused = 1, log_sd = 0), y = precip), "unidentified", "unused")
})

test_that("separation has no finite estimate", {
  y <- c(0, 0, 0, 0, 1, 0, 1, 1, 0, 1)
  group <- rep(1:0, c(4, 6))
  nll <- function(p, x) -sum(dbinom(y, 1, plogis(p[1] + p[2] * x), log = TRUE))
  fit <- expect_problem(pt_mle(nll, c(a = 0, b = 0), x = group), "unbounded", "b")
  expect_equal(errors_of(fit)[[1]], sqrt(1 / 4 + 1 / 2), tolerance = 1e-5)
  limits <- confint(fit, "b", method = "profile")
  expect_identical(limits[[1]], -Inf)
  expect_equal(
    2 * (optimize(function(a) nll(c(a, limits[[2]]), group), c(-5, 5))$objective + c(logLik(fit))), 3.8415,
    tolerance = 1e-4
  )
  fit <- expect_problem(pt_mle(nll, c(a = 0, b = 0), x = y + 1:10 / 20), "unbounded", c("a", "b"))
  expect_identical(c(is.finite(confint(fit, method = "profile"))), c(FALSE, TRUE, TRUE, FALSE))
})

test_that("a variance of 0 is on its bound or at infinity, and a variance above 0 is not taken for one", {
  group <- rep(1:10, each = 4)
  level <- rep(c(-1, 1, -2, 2), 10) + group / 100
  centred <- function(p, y, to_sd) {
    -sum(dnorm(y, p$mean + p$u[group], 1, log = TRUE)) - sum(dnorm(p$u, 0, to_sd(p$s), log = TRUE))
  }
  scaled <- function(p, y) -sum(dnorm(y, p$mean + p$s * p$u[group], 1, log = TRUE)) - sum(dnorm(p$u, log = TRUE))
  start <- list(mean = 1, s = 1, u = numeric(10))
  fits <- list(
    expect_problem(pt_mle(centred, start, y = level, to_sd = exp, random = "u"), "unbounded", "s"),
    expect_problem(pt_mle(centred, start, y = level, to_sd = c, random = "u", lower = c(s = 0)), "bound", "s"),
    expect_problem(pt_mle(scaled, start, y = level, random = "u", lower = c(s = 0)), "bound", "s")
  )
  for (fit in fits) {
    expect_equal(errors_of(fit)[[1]], 1 / sqrt(40), tolerance = 1e-3)
    expect_equal(c(logLik(fit)), sum(dnorm(level, mean(level), log = TRUE)), tolerance = 1e-6)
  }
  # Away from the mean's estimate, the variance is above 0.
  profiles <- lapply(fits, confint, "mean", method = "profile")
  expect_equal(profiles[[1]], profiles[[3]], tolerance = 1e-4)
  expect_identical(confint(fits[[2]], "s", method = "profile")[[1]], 0)
  spread <- level + group / 4
  variance <- mean((tapply(spread, group, mean) - mean(spread))^2) - 1 / 4
  for (s in c(0, 50)) {
    fit <- pt_mle(scaled, replace(start, "s", s), y = spread, random = "u", lower = c(s = 0))
    expect_equal(coef(fit)[["s"]], sqrt(variance), tolerance = 1e-5)
  }
})

test_that("random effects with a correlation of 1 give the likelihood of that limit", {
  group <- rep(1:12, each = 4)
  time <- rep(0:3, 12)
  y <- (group - 6.5) * (1 + time) / 4 + c(1, -1, -1, 1) * (-1)^group
  nll <- function(p) {
    root <- chol(outer(p$sd, p$sd) * (diag(2) + tanh(p$r) * (1 - diag(2))))
    12 * (sum(log(diag(root))) + log(2 * pi)) + sum(backsolve(root, t(p$u), transpose = TRUE)^2) / 2 -
      sum(dnorm(y, p$u[group, 1] + p$u[group, 2] * time, log = TRUE))
  }
  limit <- function(p) {
    -sum(dnorm(y, (p$sd[1] + p$sd[2] * time) * p$z[group], log = TRUE)) - sum(dnorm(p$z, log = TRUE))
  }
  start <- list(sd = c(1, 1), r = 0, u = matrix(0, 12, 2))
  fit <- expect_problem(pt_mle(nll, start, random = "u", lower = c(sd = 0)), "unbounded", "r")
  expected <- pt_mle(limit, list(sd = c(1, 1), z = numeric(12)), random = "z")
  expect_equal(c(logLik(fit)), c(logLik(expected)), tolerance = 1e-6)
  expect_equal(errors_of(fit)[1:2], errors_of(expected), tolerance = 1e-3)
})

test_that("an unbounded function and a kink give no estimates", {
  fit <- expect_problem(pt_mle(function(p) (p[1] - 1)^2 - p[2], c(a = 0, b = 0)), "unbounded", "b")
  expect_identical(c(c(logLik(fit)), errors_of(fit)), rep(NA_real_, 3))
  expect_false(fit$converged)
  start <- list(mean = 0, log_sd = 0)
  expect_warning(pt_mle(normal_nll, start, y = c(3, 3, 3)), class = "retorch_warning_unbounded")
  expect_warning(pt_mle(function(p) -normal_nll(p, precip), start), class = "retorch_warning_unbounded")
  expect_problem(pt_mle(function(m) sum(abs(rivers - m)), 0), "unconverged", "m")
})

test_that("a function that is not finite at the start is refused, with the parameters", {
  nll <- function(p) -sum(dnorm(precip, p$mean, p$sd, log = TRUE))
  error <- expect_error(pt_mle(nll, list(mean = 1, sd = 0)), "`sd` = 0", class = "retorch_error_not_finite")
  expect_identical(error$parameters, c("mean", "sd"))
  expect_error(
    pt_mle(normal_nll, list(mean = 0, log_sd = 0), y = c(1, NA)), "NA in the data", class = "retorch_error_not_finite"
  )
  error <- expect_error(
    pt_mle(function(p) p$a^2 - sum(p$u^2), list(a = 1, u = 1:3), random = "u"), class = "retorch_error_not_finite"
  )
  expect_identical(error$parameters, "u")
  expect_error(pt_mle(function(p) besselJ(p, 1), 2), class = "retorch_error_lift")
})

test_that("a saddle is left, and impossible points are stepped back from", {
  expect_equal(
    abs(coef(pt_mle(function(p) (p[1] * p[2] - 5)^2 + sum(p^2), c(a = 0, b = 0)))), c(a = 2, b = 2), tolerance = 1e-6
  )
  y <- faithful$eruptions
  mixture <- function(p) -sum(log(plogis(p$w) * dnorm(y, p$m[1], exp(p$s)) + plogis(-p$w) * dnorm(y, p$m[2], exp(p$s))))
  fit <- pt_mle(mixture, list(w = 0, m = c(3, 4), s = 0))
  expect_equal(sort(unname(coef(fit)[2:3])), c(2.048, 4.297), tolerance = 1e-3)

  x <- scale(as.matrix(mtcars[c("wt", "disp")]))
  nll <- function(r) {
    root <- chol(matrix(c(1, r, r, 1), 2))
    32 * sum(log(diag(root))) + sum(backsolve(root, t(x), transpose = TRUE)^2) / 2
  }
  expect_equal(unname(coef(pt_mle(nll, 0))), optimize(nll, c(0, 0.99), tol = 1e-10)$minimum, tolerance = 1e-6)
})

test_that("a function that branches or cannot be replayed gives the same fit", {
  expected <- pt_mle(normal_nll, list(mean = 0, log_sd = 0), y = precip)
  branching <- function(p, y) if (p$mean > 20) normal_nll(p, y) else normal_nll(p, y) + (p$mean - 20)^2
  calls <- 0
  counting <- function(p, y) {
    calls <<- calls + 1
    normal_nll(p, y)
  }
  for (nll in c(branching, counting)) {
    fit <- suppressMessages(pt_mle(nll, list(mean = 0, log_sd = 0), y = precip))
    expect_like_fit(fit, coef(expected), errors_of(expected), logLik(expected))
    data <- list(precip, precip / 4, precip * 2)
    expect_match(
      capture_messages(fits <- pt_mle(nll, list(mean = 0, log_sd = 0), each = list(y = data))), "one at a time",
      all = FALSE
    )
    expect_equal(coef(fits)[3, ], coef(expected) * c(2, 1) + c(0, log(2)), tolerance = 1e-6)
    expect_equal(
      coef(fits)[2, ], coef(suppressMessages(pt_mle(nll, list(mean = 0, log_sd = 0), y = data[[2]]))), tolerance = 1e-5
    )
  }
  skip_if_not_installed("MASS")
  impure <- function(p) get("epilepsy_nll")(p)
  expect_equal(c(logLik(suppressMessages(pt_mle(impure, epilepsy_start, random = "u")))), -671.676446, tolerance = 1e-7)
})

test_that("effects that depend on each other only after the start are joined, and many groups raise no false alarm", {
  y <- withr::with_seed(1, rnorm(40, 3) + rep(rnorm(20), 2))
  nll <- function(p, link) {
    -sum(dnorm(y, p$mean + p$u, 0.5, log = TRUE), dnorm(p$u, c(numeric(20), link(p) * p$u[1:20]), log = TRUE))
  }
  fit_with <- function(link) pt_mle(nll, list(mean = 0, u = numeric(40)), random = "u", link = link)
  expect_equal(logLik(fit_with(function(p) pmin(pmax(p$mean - 1, 0), 0.5))), logLik(fit_with(function(p) 0.5)))

  y <- withr::with_seed(1, rpois(2e5, exp(rnorm(1e5))))
  nll <- function(p) -sum(dpois(y, exp(p$mean + p$u), log = TRUE), dnorm(p$u, 0, p$sd, log = TRUE))
  fit <- expect_no_warning(pt_mle(nll, list(mean = 0, sd = 1, u = numeric(1e5)), random = "u", lower = c(sd = 0)))
  expect_equal(coef(fit), c(mean = 0, sd = 1), tolerance = 0.05)
})

test_that("too many effects that depend on each other are refused", {
  nll <- function(p) sum(p$u^2) + (sum(p$u) - p$a)^2
  expect_error(
    pt_mle(nll, list(a = 1, u = numeric(3001)), random = "u"), "3,001 random effects", class = "retorch_error_shape"
  )
})

test_that("bad arguments are refused", {
  start <- list(mean = 0, log_sd = 0)
  refused <- function(argument, ...) {
    expect_identical(expect_error(pt_mle(...), class = "retorch_error_argument")$argument, argument)
  }
  refused("nll", 1, start)
  refused("nll", function(mean = 0, log_sd = 0) mean^2, unlist(start))
  refused("start", normal_nll, unlist(start), y = 1:3)
  refused("start", normal_nll, list(mean = 0, sigma = 0), y = 1:3)
  for (bad in list(NULL, c(1, NA), "a", list(1, 2), list(a = 1, a = 2), list(a = list(b = 1)), numeric(5001))) {
    refused("start", normal_nll, bad)
  }
  refused("start", normal_nll, start, lower = 1)
  for (bad in list(c(sd = 0), c(0, 0, 0), NA, "0", list(mean = 1:2), c(mean = 0, 0))) {
    refused("lower", normal_nll, start, lower = bad)
  }
  refused("lower", normal_nll, start, lower = c(mean = -1), random = "mean")
  for (bad in list("u", 1, names(start))) refused("random", normal_nll, start, random = bad)
  for (bad in list(list(1:2), list(z = 1:2), list(y = diag(2)), list(y = list()), 1:3)) {
    refused("each", normal_nll, start, each = bad)
  }
  refused("each", normal_nll, start, each = list(y = 1:2), y = 1)
  expect_error(pt_mle(function(p, y) stop("always"), start, each = list(y = 1:3)), "always")
  expect_error(pt_mle(function(p) dnorm(1:3, p), 0), class = "retorch_error_shape")
})
