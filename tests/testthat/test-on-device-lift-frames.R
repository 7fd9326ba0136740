y <- c(1, 3, 2, 5, 4, 6)
x <- c(0.4, 1, 2, 0.3, 0.2, 0.9)
g <- factor(c("a", "b", "a", "b", "c", "c"))
plain <- data.frame(y, x)
residuals_of <- function(p) data.frame(r = y - p[1] * x, w = exp(p[2] * x), x)

test_that("a data frame holds parameters, with R's names and recycling", {
  expect_replayed_like_base(
    residuals_of(p), data.frame(p, 2 * p, a = p[1], m = outer(p, p)), as.data.frame(outer(p, p)),
    cbind(plain, r = y * p[1]), rbind(residuals_of(1:3), residuals_of(p), p), as.matrix(residuals_of(p)),
    data.matrix(data.frame(r = y * p[1], g)), `[<-`(plain, 2, "y", value = p[1])
  )
})

test_that("a data frame of parameters is indexed, split and evaluated in", {
  expect_replayed_like_base(
    residuals_of(p)[residuals_of(p)$r > 1, c("r", "w")], with(residuals_of(p), r * w),
    within(plain, z <- y * p[1]), transform(residuals_of(p), r = r^2), subset(residuals_of(p), r > 1, c(r, w)),
    sapply(split(residuals_of(p), g), function(d) sum(d$r * d$w)), unsplit(split(residuals_of(p), g), g),
    do.call(rbind, lapply(split(residuals_of(p), g), transform, z = r^2))
  )
})

test_that("a data frame of parameters has arithmetic and summaries", {
  expect_replayed_like_base(
    residuals_of(p)^2 - residuals_of(p / 2), p[3] / residuals_of(p), plain * p, exp(residuals_of(p)),
    sum(residuals_of(p)), colMeans(residuals_of(p)), cor(residuals_of(p)), unlist(residuals_of(p))
  )
})

test_that("by() takes parameters in its data or in its function", {
  expect_replayed_like_base(
    by(plain, g, function(d) sum(dnorm(d$y, p[1] * d$x, p[2], log = TRUE))),
    c(by(residuals_of(p), list(g = g), function(d) sum(d$r^2))), c(by(y * p[1], g, function(v) sum(v^2))),
    do.call(rbind, by(plain, g, function(d) p * d$x[1]))
  )
  sums <- function(p) by(plain, g, function(d) sum(p * d$y))
  expect_identical(attributes(suppressMessages(pt_lift(sums)(2))), attributes(sums(2)))
})

test_that("what a data frame cannot do with parameters is right on a copy, or refused", {
  labelled <- function(p) as.matrix(data.frame(p, label = "a"))
  expect_identical(suppressMessages(pt_lift(labelled)(c(1.5, 2))), labelled(c(1.5, 2)))
  for (code in alist(residuals_of(p) > 1, merge(residuals_of(p), plain)$r, subset(2 * p, c(TRUE, FALSE, TRUE)))) {
    f <- rlang::new_function(alist(p = ), call("sum", code))
    expect_error(suppressMessages(suppressWarnings(pt_grad(f)(c(1, 2, 3)))), class = "retorch_error_lift")
  }
})
