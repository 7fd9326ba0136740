poisson_nll <- function(b, x) -sum(dpois(warpbreaks$breaks, exp(x %*% b), log = TRUE))

poisson_fit <- function(formula) {
  x <- model.matrix(formula, warpbreaks)
  pt_mle(poisson_nll, setNames(numeric(ncol(x)), colnames(x)), x = x)
}

test_that("the verbs give what those of glm() give", {
  fit <- poisson_fit(~ wool + tension)
  expected <- glm(breaks ~ wool + tension, poisson, warpbreaks, control = list(epsilon = 1e-14))
  expect_equal(coef(summary(fit)), coef(summary(expected)), tolerance = 1e-5)
  expect_equal(vcov(fit), vcov(expected), tolerance = 1e-5)
  expect_equal(AIC(fit), AIC(expected))
  expect_equal(confint(fit, level = 0.9), confint.default(expected, level = 0.9), tolerance = 1e-5)
  skip_if_not_installed("MASS")
  expect_equal(confint(fit, 2:3, method = "profile"), suppressMessages(confint(expected, 2:3)), tolerance = 1e-4)
  small <- poisson_fit(~ tension)
  tests <- anova(update(expected, ~ tension), expected, test = "Chisq")
  expect_equal(anova(fit, small)[["Pr(>Chisq)"]], tests[["Pr(>Chi)"]], tolerance = 1e-6)
  expect_identical(rownames(anova(fit, small)), c("small", "fit"))
  means <- predict(expected, warpbreaks[c(1, 54), ], type = "response", se.fit = TRUE)
  found <- predict(fit, function(b, x) exp(x %*% b), x = model.matrix(expected)[c(1, 54), ])
  expect_equal(
    found[1:2], data.frame(estimate = means$fit, std.error = means$se.fit), tolerance = 1e-5, ignore_attr = TRUE
  )
  expect_output(print(summary(fit)), "woolB +-0.2059.*Log-likelihood -242.528 with 4 parameters")
  skip_if_not_installed("generics")
  expect_equal(generics::tidy(fit, conf.int = TRUE)$conf.low, unname(confint(fit)[, 1]))
  expect_equal(as.list(generics::glance(fit))[c("AIC", "converged")], list(AIC = AIC(expected), converged = TRUE))
  expect_error(confint(fit, "wool"), class = "retorch_error_argument")
  expect_error(anova(fit), class = "retorch_error_argument")
  expect_error(predict(fit, warpbreaks), class = "retorch_error_argument")
})

test_that("a fit of pt_fit() points to pt_mle() for standard errors", {
  expect_error(confint(quiet_fit(nn$Linear, mpg ~ wt, mtcars)), "pt_mle", class = "retorch_error_argument")
})

test_that("parameters keep their form and their names, and bounds go by name", {
  target <- list(b = c(x = 1, y = 2), m = matrix(3:6, 2))
  nll <- function(p) (p$b[["x"]] - 1)^2 + (p$b[["y"]] - 2)^2 + sum((p$m[2, ] - c(4, 6))^2) + sum((p$m[1, ] - c(3, 5))^2)
  start <- lapply(target, `*`, 0L)
  expect_equal(coef(pt_mle(nll, start)), unlist(target), tolerance = 1e-6)
  bounded <- function(upper) unname(coef(suppressWarnings(pt_mle(nll, start, upper = upper))))
  expect_equal(bounded(list(b = c(y = 0.5), m = 4.5)), c(1, 0.5, 3, 4, 4.5, 4.5), tolerance = 1e-6)
  expect_equal(bounded(c(m4 = 0)), c(1:5, 0), tolerance = 1e-6)
})

test_that("an argument whose name begins like `nll` or `start` goes to the function", {
  fit <- pt_mle(function(p, n, s) -dbinom(s, n, p, log = TRUE), 0.5, n = 10, s = 3, lower = 0, upper = 1)
  expect_equal(coef(fit), c(p = 0.3), tolerance = 1e-6)
})

test_that("a fit survives saveRDS(), and a profile refuses data that has changed", {
  skip_if_not_installed("MASS")
  skip_if_not_installed("nlme")
  fit <- pt_mle(epilepsy_nll, epilepsy_start, random = "u")
  fit$model$f <- `environment<-`(epilepsy_nll, globalenv())
  saveRDS(fit, path <- withr::local_tempfile())
  use <- function(path) {
    fit <- readRDS(path)
    list(
      vcov(fit), nlme::ranef(fit), predict(fit, function(p) exp(p$beta[1] + p$u[1])),
      confint(fit, 1, method = "profile")
    )
  }
  expect_equal(in_fresh_r(use, path), use(path), tolerance = 1e-6)
  expect_equal(use(test_path("fixtures", "formats", "mle-1.rds")), use(path), tolerance = 1e-5)

  y <- precip
  fit <- pt_mle(function(p) normal_nll(p, y), list(mean = 0, log_sd = 0))
  y[1] <- 0
  expect_error(confint(fit, method = "profile"), "has changed", class = "retorch_error_argument")
})

test_that("many fits are batched for columns, data frames and single numbers, with any shapes", {
  values <- withr::with_seed(1, matrix(rnorm(120, rep(1:6, each = 20)), 20, dimnames = list(NULL, letters[1:6])))
  means <- function(...) coef(expect_no_message(pt_mle(..., start = list(mean = 0, log_sd = 0))))[, "mean"]
  expect_equal(means(normal_nll, each = list(y = asplit(values, 2))), colMeans(values), tolerance = 1e-6)
  expect_equal(
    means(function(p, j) normal_nll(p, values[, j]), each = list(j = 6:1)), rev(unname(colMeans(values))),
    tolerance = 1e-6
  )
  frames <- lapply(list(1:10, 11:20, 1:5, 16:20), function(rows) as.data.frame(values)[rows, ])
  shifted <- function(p, d, by) normal_nll(p, d$b + by)
  expect_equal(
    means(shifted, each = list(d = frames, by = 1:4)), vapply(frames, function(d) mean(d$b), 0) + 1:4, tolerance = 1e-6
  )
})

test_that("many fits whose factors or course differ run one at a time, and say so", {
  frames <- withr::with_seed(1, replicate(3, warpbreaks[sample(54, replace = TRUE), ], simplify = FALSE))
  nll <- function(b, d) -sum(dpois(d$breaks, exp(model.matrix(~ wool, d) %*% b), log = TRUE))
  expect_message(fits <- pt_mle(nll, c(0, 0), each = list(d = frames)), "3 of the 3 fits run one at a time")
  expect_equal(
    coef(fits), t(sapply(frames, function(d) coef(glm(breaks ~ wool, poisson, d)))), tolerance = 1e-6,
    ignore_attr = TRUE
  )
  ys <- list(c(1, 2, -9), c(3, 5, -1), c(-4, 6, 8), c(1, -1, 4))
  expect_message(fits <- pt_mle(function(m, y) sum((y[y > 0] - m)^2), 0, each = list(y = ys)), "one at a time")
  expect_equal(c(coef(fits)), c(1.5, 4, 7, 2.5), tolerance = 1e-6)
})

test_that("the verbs of many fits have a part for each", {
  ys <- list(a = precip[1:30], b = precip[31:60], c = c(NA, precip[1:29]))
  start <- list(mean = 30, log_sd = 0)
  warning <- expect_warning(
    fits <- pt_mle(normal_nll, start, each = list(y = ys)), "In 1 of 3 fits", class = "retorch_warning_not_finite"
  )
  expect_identical(warning$fits, 3L)
  null <- suppressWarnings(pt_mle(normal_nll, start, each = list(y = ys), lower = c(mean = 30), upper = c(mean = 30)))
  alone <- pt_mle(normal_nll, start, y = ys$b)
  expect_equal(confint(fits, method = "profile")[, , "b"], confint(alone, method = "profile"), tolerance = 1e-5)
  expect_equal(
    anova(null, fits)$statistic, unname(sapply(ys, function(y) 30 * log(mean((y - 30)^2) / mean((y - mean(y))^2)))),
    tolerance = 1e-6
  )
  expect_equal(
    predict(fits, function(p) exp(p$log_sd))$estimate, unname(sapply(ys, sd)) * sqrt(29 / 30), tolerance = 1e-6
  )
  expect_output(print(fits), "3 fits by maximum likelihood")
  skip_if_not_installed("generics")
  expect_equal(
    subset(generics::tidy(fits), fit == "b")[-1], generics::tidy(alone), tolerance = 1e-5, ignore_attr = TRUE
  )
  expect_identical(generics::glance(fits)$status, c("ok", "ok", "not finite"))
})

test_that("Ctrl-C gives what there is so far", {
  calls <- 0
  nll <- function(p, y) {
    if ((calls <<- calls + 1) == 15 || identical(y, 1:3)) rlang::interrupt()
    normal_nll(p, y)
  }
  interrupted <- function(...) {
    expect_warning(
      fit <- suppressMessages(pt_mle(nll, list(mean = 0, log_sd = 0), ...)), class = "retorch_warning_interrupted"
    )
    fit
  }
  fit <- interrupted(y = precip)
  expect_lt(normal_nll(as.list(coef(fit)), precip), normal_nll(list(mean = 0, log_sd = 0), precip) / 2)
  expect_identical(errors_of(fit), c(NA_real_, NA_real_))
  expect_equal(coef(interrupted(each = list(y = list(1:2, 1:3, 1:4))))[, "mean"], c(1.5, NA, NA), tolerance = 1e-6)
})
