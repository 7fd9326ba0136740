test_that("a fit is that of glm(), in any units", {
  for (unit in c(1, 1e8, 1e-8)) {
    x <- cbind(1, mtcars$wt / unit, mtcars$hp * unit)
    nll <- function(b) -sum(dbinom(mtcars$am, 1, plogis(x %*% b), log = TRUE))
    expected <- glm(mtcars$am ~ x - 1, binomial, control = list(epsilon = 1e-14))
    expect_like_fit(mle(nll, numeric(3)), coef(expected), errors_of(expected), logLik(expected))
  }
  x <- outer(1990:2020, 0:2, `^`)
  y <- withr::with_seed(1, rpois(31, 20 + 1:31))
  expected <- glm(y ~ x - 1, poisson, control = list(epsilon = 1e-12))
  fit <- mle(function(b) -sum(dpois(y, exp(x %*% b), log = TRUE)), numeric(3))
  expect_like_fit(fit, coef(expected), errors_of(expected), logLik(expected), 1e-4)
})

test_that("a fit is that of nls(), survreg() and fitdistr()", {
  d <- subset(Puromycin, state == "treated")
  expected <- nls(rate ~ top * conc / (half + conc), d, list(top = 200, half = 0.1), list(tol = 1e-8))
  nll <- function(p) -sum(dnorm(d$rate, p$top * d$conc / (p$half + d$conc), p$sd, log = TRUE))
  fit <- mle(nll, list(top = 1, half = 1, sd = 1), lower = 0)
  expect_equal(coef(fit)[1:2], coef(expected), tolerance = 1e-6)
  expect_equal(c(logLik(fit)), c(logLik(expected)))
  # nls() divides by n - 2, and leaves the residuals' part out of the Hessian.
  expect_equal(errors_of(fit)[1:2] / errors_of(expected), rep(sqrt(10 / 12), 2), tolerance = 0.06)

  skip_if_not_installed("survival")
  d <- survival::lung
  expected <- survival::survreg(survival::Surv(time, status) ~ age + sex, d)
  nll <- function(p) {
    scale <- drop(exp(cbind(1, d$age, d$sex) %*% p[1:3]))
    shape <- exp(-p[4])
    -sum(ifelse(d$status == 2, dweibull(d$time, shape, scale, log = TRUE), pweibull(d$time, shape, scale, FALSE, TRUE)))
  }
  expect_like_fit(mle(nll, numeric(4)), c(coef(expected), log(expected$scale)), errors_of(expected), logLik(expected))

  skip_if_not_installed("MASS")
  control <- list(reltol = 1e-14, parscale = c(1, 0.03), ndeps = c(1e-4, 1e-4))
  expected <- suppressWarnings(MASS::fitdistr(precip, "gamma", list(shape = 4, rate = 0.1), control = control))
  fit <- mle(function(p) -sum(dgamma(precip, p[1], p[2], log = TRUE)), c(shape = 1, rate = 1), lower = 0)
  expect_like_fit(fit, expected$estimate, expected$sd, expected$loglik, 1e-4)
})

# The figures are those of glmmTMB 1.1.14 and lme4 2.0.6.
test_that("random intercepts are those of glmmTMB, with their modes and a profile", {
  skip_if_not_installed("MASS")
  skip_if_not_installed("nlme")
  fit <- mle(epilepsy_nll, epilepsy_start, random = "u")
  expect_like_fit(
    fit, c(1.8041, 1.011195, -0.335412, -0.646843), c(0.108109, 0.100986, 0.151414, 0.114133), -671.676446, 1e-4
  )
  effects <- nlme::ranef(fit)$u
  expect_equal(effects$estimate[2:3], c(0.168585, 0.431061), tolerance = 1e-4)
  expect_equal(effects$std.error[2:3], c(0.264487, 0.306286), tolerance = 1e-4)
  expect_true(all(effects$conditional.sd < effects$std.error))
  expect_equal(predict(fit, function(p) p$u[2:3])$std.error, effects$std.error[2:3])
  expect_equal(c(confint(fit, "log_sd", method = "profile")), c(-0.863911, -0.414972), tolerance = 1e-3)
  expect_identical(attr(logLik(fit), "df"), 4)
})

test_that("correlated slopes are those of lme4, and crossed effects those of glmmTMB", {
  skip_if_not_installed("nlme")
  d <- as.data.frame(nlme::Orthodont)
  child <- as.integer(d$Subject)
  nll <- function(p) {
    mean <- p$beta[1] + p$u[child, 1] + (p$beta[2] + p$u[child, 2]) * d$age
    slope <- p$rho * p$sd[2] / p$sd[1] * p$u[, 1]
    -sum(dnorm(d$distance, mean, p$sd[3], log = TRUE)) - sum(dnorm(p$u[, 1], 0, p$sd[1], log = TRUE)) -
      sum(dnorm(p$u[, 2], slope, p$sd[2] * sqrt(1 - p$rho^2), log = TRUE))
  }
  start <- list(beta = c(0, 0), u = matrix(0, 27, 2), sd = c(1, 1, 1), rho = 0)
  fit <- mle(nll, start, random = "u", lower = c(sd = 0, rho = -1), upper = c(rho = 1))
  expect_equal(unname(coef(fit)), c(16.761111, 0.660185, 2.194077, 0.214918, 1.31005, -0.581482), tolerance = 1e-4)
  expect_equal(errors_of(fit)[1:2], c(0.760756, 0.069921), tolerance = 1e-4)
  expect_equal(c(logLik(fit)), -219.605801, tolerance = 1e-7)
  expect_identical(max(table(fit$effects[[1]]$blocks)), 2L)

  d <- OrchardSprays
  dose <- as.integer(d$treatment)
  nll <- function(p) {
    -sum(dpois(d$decrease, exp(p$beta[1] + p$beta[2] * dose + p$row[d$rowpos] + p$column[d$colpos]), log = TRUE)) -
      sum(dnorm(c(p$row, p$column), 0, rep(exp(p$log_sd), each = 8), log = TRUE))
  }
  start <- list(beta = c(0, 0), log_sd = c(0, 0), row = numeric(8), column = numeric(8))
  expect_like_fit(
    mle(nll, start, random = c("row", "column")), c(2.166205, 0.307948, -1.643765, -1.856571),
    c(0.105886, 0.009353, 0.271265, 0.285138), -437.720314, 1e-4
  )
})

test_that("each fit of many is the fit made alone, and a bad one spoils no other", {
  x <- model.matrix(~ wool + tension, warpbreaks)
  nll <- function(p, rows, y) -sum(dnbinom(y[rows], size = p$size, mu = exp(x[rows, ] %*% p$beta), log = TRUE))
  start <- list(beta = numeric(4), size = 1)
  rows <- withr::with_seed(1, replicate(40, sample(54, replace = TRUE), simplify = FALSE))
  rows[[1]][1] <- 99L
  rows[[7]] <- rep(1:18, 3)
  expect_warning(expect_warning(
    fits <- mle(nll, start, y = warpbreaks$breaks, each = list(rows = rows), lower = c(size = 0)),
    class = "retorch_warning_unidentified"
  ), class = "retorch_warning_error")
  expect_identical(which(!fits$converged), c(1L, 7L))
  expect_identical(unname(is.na(coef(fits)[7, ])), c(FALSE, TRUE, FALSE, TRUE, FALSE))
  for (i in c(2, 8, 40)) {
    alone <- mle(nll, start, y = warpbreaks$breaks, rows = rows[[i]], lower = c(size = 0))
    expect_equal(coef(fits)[i, ], coef(alone), tolerance = 1e-5)
    expect_equal(vcov(fits)[, , i], vcov(alone), tolerance = 1e-4)
    expect_equal(logLik(fits)[[i]], c(logLik(alone)))
  }
})

test_that("many fits may have random effects", {
  skip_if_not_installed("MASS")
  counts <- list(replace(MASS::epil$y, 31, 23L), rev(MASS::epil$y), MASS::epil$y * 2L)
  fits <- mle(epilepsy_nll, epilepsy_start, random = "u", each = list(y = counts))
  alone <- mle(epilepsy_nll, epilepsy_start, random = "u", y = counts[[3]])
  expect_equal(coef(fits)[3, ], coef(alone), tolerance = 1e-5)
  expect_equal(vcov(fits)[, , 3], vcov(alone), tolerance = 1e-4)
  expect_equal(logLik(fits)[[1]], -671.676446, tolerance = 1e-7)
  skip_if_not_installed("nlme")
  expect_equal(subset(nlme::ranef(fits)$u, fit == 3)[-1], nlme::ranef(alone)$u, tolerance = 1e-4, ignore_attr = TRUE)
})

test_that("float32 gives its few digits", {
  start <- list(mean = 0, log_sd = 0)
  fit <- mle(normal_nll, start, y = mtcars$wt, dtype = "float32")
  exact <- mle(normal_nll, start, y = mtcars$wt)
  expect_equal(coef(fit), coef(exact), tolerance = 1e-3)
  expect_equal(vcov(fit), vcov(exact), tolerance = 1e-2)
  skip_if_not_installed("MASS")
  fit <- mle(epilepsy_nll, epilepsy_start, random = "u", dtype = "float32")
  expect_equal(errors_of(fit), c(0.108109, 0.100986, 0.151414, 0.114133), tolerance = 0.02)
})
