# Likelihoods as a statistician writes them, against the R functions that fit the same models.

maximum_likelihood <- function(nll, start, ...) {
  hessian <- pt_hessian(nll, device = pt_device())
  control <- list(rel.tol = 1e-14, sing.tol = 1e-16)
  fit <- nlminb(start, nll, pt_grad(nll, device = pt_device()), hessian, ..., control = control)
  list(estimates = fit$par, errors = sqrt(diag(solve(hessian(fit$par, ...)))))
}

expect_fit <- function(fit, estimates, covariance, tolerance = 1e-6) {
  expect_equal(unname(fit$estimates), unname(estimates), tolerance = tolerance)
  expect_equal(unname(fit$errors), unname(sqrt(diag(covariance))), tolerance = 10 * tolerance)
}

test_that("logistic, Poisson and negative binomial likelihoods give glm()'s fits", {
  exact <- list(epsilon = 1e-14)
  logistic <- glm(am ~ wt + hp, binomial, mtcars, control = exact)
  x <- model.matrix(logistic)
  fit <- maximum_likelihood(function(b) -sum(dbinom(mtcars$am, 1, plogis(x %*% b), log = TRUE)), 0 * coef(logistic))
  expect_fit(fit, coef(logistic), vcov(logistic))
  expect_named(fit$errors, names(coef(logistic)))

  counts <- glm(breaks ~ wool * tension, poisson, warpbreaks, control = exact)
  nll <- function(b, data, family) {
    mu <- family$linkinv(drop(model.matrix(~ wool * tension, data) %*% b))
    -sum(with(data, stats::dpois(breaks, mu, log = TRUE)))
  }
  expect_fit(maximum_likelihood(nll, numeric(6), data = warpbreaks, family = poisson()), coef(counts), vcov(counts))
  expect_lifted_like_base(function(eta) binomial()$linkinv(eta) + binomial("cloglog")$linkinv(eta), c(-1, 0.5))

  spread <- MASS::glm.nb(breaks ~ wool + tension, warpbreaks, control = glm.control(1e-13, 100))
  x <- model.matrix(spread)
  nll <- function(p) -sum(dnbinom(warpbreaks$breaks, size = exp(p["log_size"]), mu = exp(x %*% p[1:4]), log = TRUE))
  fit <- maximum_likelihood(nll, c(b = c(3, 0, 0, 0), log_size = 0))
  expect_equal(unname(fit$estimates), unname(c(coef(spread), log(spread$theta))), tolerance = 1e-6)
})

test_that("least squares give nls()'s fit", {
  treated <- Puromycin[Puromycin$state == "treated", ]
  model <- nls(rate ~ top * conc / (half + conc), treated, c(top = 200, half = 0.1), control = list(tol = 1e-7))
  curve <- function(p) with(c(as.list(p), treated), top * conc / (half + conc))
  fit <- maximum_likelihood(function(p) sum((treated$rate - curve(p))^2), c(top = 200, half = 0.1))
  slopes <- pt_grad(function(p, i) curve(p)[i], device = pt_device())
  jacobian <- t(sapply(seq_len(nrow(treated)), slopes, p = fit$estimates))
  expect_equal(fit$estimates, coef(model), tolerance = 1e-6)
  expect_equal(sigma(model)^2 * solve(crossprod(jacobian)), vcov(model), tolerance = 1e-5)
})

test_that("a proportional odds likelihood, with infinite cut points, gives polr()'s fit", {
  housing <- MASS::housing
  model <- MASS::polr(Sat ~ Infl + Cont, housing, Freq, Hess = TRUE, control = list(reltol = 1e-15))
  x <- model.matrix(~ Infl + Cont, housing)[, -1]
  nll <- function(p) {
    cuts <- c(-Inf, p[4:5], Inf)
    eta <- as.numeric(x %*% p[1:3])
    y <- as.integer(housing$Sat)
    -sum(housing$Freq * log(plogis(cuts[y + 1] - eta) - plogis(cuts[y] - eta)))
  }
  expect_fit(maximum_likelihood(nll, c(0, 0, 0, -1, 1)), c(coef(model), model$zeta), vcov(model), 1e-5)
})

test_that("a censored Weibull likelihood gives survreg()'s fit", {
  lung <- survival::lung
  model <- survival::survreg(survival::Surv(time, status) ~ age + sex, lung)
  nll <- function(p) {
    shape <- exp(-p[4])
    scale <- exp(cbind(1, lung$age, lung$sex) %*% p[1:3])
    died <- dweibull(lung$time, shape, scale, log = TRUE)
    -sum(ifelse(lung$status == 2, died, pweibull(lung$time, shape, scale, lower.tail = FALSE, log.p = TRUE)))
  }
  expect_fit(maximum_likelihood(nll, c(6, 0, 0, 0)), c(coef(model), log(model$scale)), vcov(model))
})

test_that("a Gaussian process matches finite differences", {
  x <- cars$speed + seq_len(50) / 100
  matern <- function(length) {
    r <- sqrt(3 * outer(x, x, "-")^2 / length^2)
    (1 + r) * exp(-r)
  }
  nll <- function(p) {
    root <- chol(exp(p[1]) * matern(exp(p[2])) + diag(exp(p[3]), length(x)))
    sum(log(diag(root))) + sum(backsolve(root, cars$dist - mean(cars$dist), transpose = TRUE)^2) / 2
  }
  expect_lifted_like_base(nll, c(6, 2, 5), order = 2L)
})

test_that("a Kalman filter with a loop and gaps matches finite differences", {
  y <- replace(as.numeric(Nile)[1:20] / 100, c(4, 11), NA)
  nll <- function(p) {
    transition <- matrix(c(1, 0, 1, tanh(p["damping"])), 2)
    state <- c(y[1], 0)
    variance <- diag(2)
    terms <- numeric(length(y))
    for (t in seq_along(y)) {
      state <- transition %*% state
      variance <- transition %*% variance %*% t(transition) + diag(exp(p[c("level", "slope")]))
      if (is.na(y[t])) next
      spread <- variance[1, 1] + exp(p[["noise"]])
      terms[t] <- dnorm(y[t], state[1], sqrt(spread), log = TRUE)
      gain <- variance[, 1] / spread
      state <- state + gain * (y[t] - state[1])
      variance <- variance - tcrossprod(gain) * spread
    }
    -sum(terms)
  }
  expect_lifted_like_base(nll, c(damping = 0.5, level = -1, slope = -2, noise = 0.3), order = 2L)
})

test_that("dropped elements add nothing to a gradient", {
  y <- c(0, 2, NA, 5)
  x <- cbind(1, c(1, NA, 3, 4))
  expect_lifted_like_base(function(mu) sum(ifelse(y == 0, 0, y * log(y / mu)), na.rm = TRUE), 2, order = 2L)
  expect_lifted_like_base(function(b) mean((y - exp(x %*% b))^2, na.rm = TRUE), c(0.1, 0.2), order = 2L)
  expect_lifted_like_base(function(p) sum(dnorm(y, p[1], p[2], log = TRUE), na.rm = TRUE), c(1, 2), order = 2L)
  suppressWarnings(expect_lifted_like_base(function(p) sum(ifelse(p > 0, sqrt(p), p)), c(-1, 4), order = 2L))
  suppressWarnings(expect_lifted_like_base(function(p) sum(pmax(sqrt(p), 0, na.rm = TRUE)), c(-1, 4)))
  expect_identical(pt_grad(sqrt)(0), Inf)
  expect_identical(pt_grad(function(p) sum(y * p))(1), NaN)
})

test_that("a sparse design stays sparse", {
  z <- Matrix::sparse.model.matrix(~ 0 + factor(cyl), mtcars)
  expect_lifted_like_base(function(u) sum((mtcars$mpg - as.vector(z %*% u))^2), c(1, 2, 3), order = 2L)
})
