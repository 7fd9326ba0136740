mixed <- withr::with_seed(1, {
  rows <- expand.grid(f = gl(3, 1), g = c("u", "v"), o = gl(3, 1, ordered = TRUE), l = c(TRUE, FALSE), r = 1:5)
  n <- nrow(rows)
  rows$g <- as.character(rows$g)
  rows$s <- C(sample(gl(3, n / 3)), sum)
  rows$m <- cbind(p = rnorm(n), q = rnorm(n))
  cbind(rows[-5], y = rnorm(n), a = rnorm(n), `b c` = rexp(n), k = sample(3, n, TRUE))
})

test_that("a formula spans what lm()'s does, and has its coefficients", {
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", "1")))
  variables <- c(
    "a", "`b c`", "f", "g", "o", "l", "s", "m", "factor(k)", "I(a > 0)", "poly(`b c`, 2)", "C(f, helmert)",
    "C(o, poly, 1)", "cut(a, 2)", "I(`b c` - mean(`b c`))"
  )
  term <- function() paste(sample(variables, sample(3, 1, prob = 3:1)), collapse = sample(c(":", ":", "*", "/"), 1))
  rank <- function(x) qr(x)$rank
  for (draw in seq_len(as.integer(Sys.getenv("RETORCH_TEST_DRAWS", "120")))) {
    pieces <- c(replicate(sample(3, 1), term()), sample(c("1", "1", "0", "-1"), 1))
    formula <- as.formula(paste("y ~", paste(sample(pieces), collapse = " + "), sample(c("", "", "- a", "- f"), 1)))
    if (!length(labels(terms(formula)))) next
    label <- deparse1(formula)
    oracle <- lm(formula, mixed)
    theirs <- model.matrix(oracle)
    rows <- rows_of_formula(formula, mixed)
    frame <- rows$frame
    ours <- cbind(!frame$is_through_origin, rows$inputs[[1]])
    expect_identical(c(rank(ours), rank(cbind(ours, theirs))), rep(rank(theirs), 2), label = label)
    solution <- qr.coef(qr(ours), cbind(mixed$y))
    solution[is.na(solution)] <- 0
    found <- as_in_lm(solution, logical(ncol(ours)), frame, colnames(ours)[-1], !frame$drops_intercept)[, 1]
    if (frame$drops_intercept) found <- found[-1]
    expect_identical(names(found), names(coef(oracle)), label = label)
    expect_equal(drop(theirs %*% replace(found, is.na(found), 0)), fitted(oracle), tolerance = 1e-6, label = label)
  }
})

test_that("coef() is lm()'s and coxph()'s where an interaction lacks a main effect", {
  for (formula in c(y ~ a + a:f + l, y ~ f:g, y ~ 0 + l + a, y ~ s * `b c`)) {
    expect_equal(coef(exact_fit(formula, mixed)), coef(lm(formula, mixed)), tolerance = 1e-4)
  }
  skip_if_not_installed("survival")
  strata <- survival::strata
  lung <- transform(survival::lung, old = factor(age > 62))
  for (right in c("age * strata(sex)", "old * strata(sex)", "age:strata(sex) - 1")) {
    formula <- as.formula(paste("survival::Surv(time, status) ~", right))
    expect_equal(coef(exact_fit(formula, lung)), coef(survival::coxph(formula, lung)), tolerance = 1e-3)
  }
})

test_that("a term keeps what it learnt from the training rows, or is refused", {
  kept <- c(
    y ~ I(a - mean(a)), y ~ cut(a, 3), y ~ cut(a, quantile(a), include.lowest = TRUE), y ~ I(scale(a)^2),
    y ~ pmin(a, quantile(a, 0.9)), y ~ poly(a / sd(a), 2)[, 2], y ~ I(a - tapply(a, g, mean)[g]),
    y ~ k + offset(a / max(a))
  )
  for (formula in kept) {
    rows <- rows_of_formula(formula, mixed)
    expect_equal(rows$inputs[[1]], model.matrix(update(formula, ~ . - 1), mixed), ignore_attr = TRUE)
    few <- frame_rows(rows$frame, mixed[7, ], "new_data")
    expect_equal(list(few$inputs[[1]], few$offset), list(rows$inputs[[1]][7, , drop = FALSE], rows$offset[7]))
  }
  clip <- function(x) pmin(x, quantile(x, 0.99))
  refused <- c(
    y ~ rank(a), y ~ cumsum(a), y ~ c(0, diff(a)), y ~ ave(a, g), y ~ as.numeric(factor(k)), y ~ clip(a),
    y ~ k + offset(rank(a))
  )
  for (formula in refused) expect_error(design_of(formula, mixed), "other rows", class = "retorch_error_argument")
})

test_that("functions get NA, text and all the rows as in lm()", {
  data <- transform(airquality, size = ifelse(Wind > 10, "20", "5"), kind = ifelse(Day > 20, NA, c("a", "b", "b")))
  formulas <- c(
    Temp ~ is.na(Ozone) + ifelse(is.na(Ozone), mean(Ozone, na.rm = TRUE), Ozone), Temp ~ addNA(kind),
    Ozone ~ splines::ns(Wind, 3) + Solar.R, Temp ~ as.numeric(size) + nchar(size)
  )
  for (formula in formulas) {
    expect_equal(design_of(formula, data), model.matrix(update(formula, ~ . - 1), data), ignore_attr = TRUE)
  }
})

test_that("a misspelt column is an error wherever it stands", {
  for (formula in c(mpg ~ . - weight, mpg ~ . - log(weight), mpg ~ . - (hp + weight), mpg ~ wt * hp - hp:weight)) {
    expect_error(design_of(formula, mtcars), "no column `weight`", class = "retorch_error_argument")
  }
})

test_that("outcomes keep their names", {
  both <- mtcars[c("mpg", "hp")]
  fits <- list(
    standing_fit(nn$Linear, cbind(mpg, hp) ~ wt, mtcars), standing_fit(nn$Linear, mtcars["wt"], both),
    standing_fit(nn$Linear, y ~ wt, `$<-`(mtcars, "y", as.matrix(both))),
    standing_fit(nn$Linear, as.matrix(mtcars["wt"]), as.matrix(both))
  )
  for (fit in fits) {
    expect_identical(lapply(list(predict(fit, mtcars["wt"]), coef(fit)), colnames), rep(list(names(both)), 2))
  }
  expect_identical(attr(rows_of_formula(cbind(log(mpg), hp) ~ wt, mtcars)$outcomes[[1]], "labels"), c("log(mpg)", "hp"))
})
