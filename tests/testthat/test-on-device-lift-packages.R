# A namespace with the functions of `code`, which is what the scope knows a package by.
package_of_code <- function(code) {
  space <- new.env(parent = .BaseNamespaceEnv)
  space$.__NAMESPACE__. <- list2env(list(spec = c(name = "plainly", version = "1")))
  space$.__S3MethodsTable__. <- new.env()
  space$.packageName <- "plainly"
  eval(substitute(code), space)
  space
}

test_that("a package's plain R is lifted and replayed, with its helpers", {
  skip_if_not_installed("MASS")
  expect_replayed_like_base(MASS::ginv(cbind(p, 1:3)), MASS::ginv(diag(2) + 1:4) * p[1], MASS::Null(matrix(1:3))^2 * p)
  package <- package_of_code({
    floor_of <- 0.1
    inner <- function(x) log1p(exp(x)) + floor_of
    softer <- function(x, by = 2) {
      if (anyNA(x)) stop(gettextf("%d are missing", sum(is.na(x))))
      by * vapply(x, inner, 0)
    }
    maker <- function(a) list(f = function(x) a[1] * inner(x))
  })
  softer <- package$softer
  maker <- package$maker
  made <- maker(3)$f
  expect_replayed_like_base(softer(p), maker(p)$f(p), made(p), sapply(list(p, 2 * p), softer))
  lifted <- pt_lift(function(p) softer(p))
  lifted(1)
  package$floor_of <- 5
  expect_equal(lifted(1), softer(1))
})

test_that("a package's impure code is lifted, and runs once at each call", {
  package <- package_of_code({
    state <- list2env(list(calls = 0))
    counted <- function(x) x * (state$calls <- state$calls + 1)
    failing <- function(x) stop("after ", state$calls <- state$calls + 1)
    rescaled <- function(x, ...) UseMethod("rescaled")
    rescaled.default <- function(x, by = 2) exp(x * by) # nolint: object_name_linter.
    rescaled.matrix <- function(x, by = 2) x^by # nolint: object_name_linter.
    list2env(list(rescaled.default = rescaled.default, rescaled.matrix = rescaled.matrix), .__S3MethodsTable__.)
  })
  list2env(mget(c("counted", "failing", "rescaled"), package), environment())
  lifted <- pt_lift(function(p) counted(p) + counted(10))
  expect_equal(suppressMessages(c(lifted(1), lifted(1))), c(21, 43))
  expect_error(pt_lift(function(p) failing(p))(1), "after 5")
  by_method <- function(p) c(rescaled(p / 2), rescaled(cbind(p), by = 3))
  suppressMessages(expect_lifted_like_base(by_method, c(1, 2), order = 2L))
})

test_that("compiled code is refused by the name that the user wrote", {
  package <- package_of_code({
    compiled <- function(x) .Call(stats:::C_cor, x, x^2, 4L, FALSE)
    doubled <- function(x) 2 * compiled(x)
    signed <- function(x) if (compiled(x) > 0) x^2 else -x
  })
  list2env(mget(c("compiled", "doubled", "signed"), package), environment())
  curve <- splinefun(1:5, c(1, 4, 2, 5, 3))
  cases <- alist(compiled = compiled(p), doubled = doubled(p), besselJ = signed(besselJ(p, 0)), curve = curve(p))
  for (name in names(cases)) {
    f <- rlang::new_function(alist(p = ), call("sum", cases[[name]]))
    error <- expect_error(suppressMessages(pt_grad(f)(c(1, 2, 4))), class = "retorch_error_lift")
    expect_identical(error$function_name, name)
    expect_no_match(conditionMessage(error), ".Call", fixed = TRUE)
  }
  suppressMessages(expect_lifted_like_base(function(p) signed(p), c(1, 2, 4)))
})

test_that("code that reads its caller, fails on a lifted value or only makes text gets copies", {
  package <- package_of_code({
    seen <- new.env()
    where <- function() parent.frame(2)
    evaluated <- function(code) is.null(attr(eval(substitute(code), where()), "class"))
    large <- function(x) sum(data.frame(x, x) > 1)
    large_of <- function(f) sum(data.frame(a = f(), b = f()) > 1)
    noted <- function(x) seen$is_copy <- .Primitive("is.double")(x)
  })
  list2env(mget(c("evaluated", "large", "large_of", "noted"), package), environment())
  expect_equal(suppressMessages(pt_lift(function(p) p * evaluated(p) * large(p))(c(1, 2))), c(2, 4))
  expect_output(suppressMessages(pt_lift(function(p) cat(noted(p)))(1)), "TRUE")
  counting <- function(p) {
    calls <- 0
    counted <- function() p + 0 * (calls <<- calls + 1)
    large_of(counted) * calls
  }
  expect_error(pt_lift(counting)(c(1, 2)), class = "retorch_error_lift")
})

test_that("a copy leaves replacement functions and missing() to work, also in byte code", {
  f <- function(p, extra) {
    label <- "abc"
    substr(label, 1, 2) <- "zz"
    p * (label == "zzc") * nrow(merge(cbind(a = p), cbind(a = p), all = missing(extra)))
  }
  compiled <- compiler::cmpfun(in_scope(f))
  expect_equal(suppressMessages(pt_lift(function(p) compiled(p))(2)), 2)
})

test_that("each family has its derivatives, with every link", {
  x <- c(0.5, 1, 2, 0.3)
  wt <- c(1, 2, 1, 2)
  families <- c(
    lapply(c("logit", "probit", "cauchit", "cloglog", "log"), function(link) call("binomial", link)),
    alist(quasibinomial(), Gamma(), poisson("sqrt"), inverse.gaussian(), quasi(power(1 / 3), "mu"))
  )
  for (family in families) {
    y <- if (grepl("binomial", family[[1L]])) c(0, 0.5, 1, 1) else c(1, 3, 2, 5)
    eval(bquote(expect_replayed_like_base({
      family <- .(family)
      mu <- family$linkinv(family$linkfun(plogis(p[1] * x - p[2])))
      deviance <- family$dev.resids(y, mu, wt)
      c(mu, deviance, family$variance(mu), family$mu.eta(mu), family$aic(y, rep(1, 4), mu, wt, sum(deviance)))
    })))
  }
  skip_if_not_installed("MASS")
  spread <- function(p) MASS::negative.binomial(exp(p[1]))$aic(c(0, 3), 1, exp(p), 1)
  suppressMessages(expect_lifted_like_base(spread, c(0.5, 1), order = 2L))
})

test_that("the logit keeps R's bounds", {
  skip_if_not(has_float64())
  logit <- binomial()
  expect_replayed_like_base(logit$dev.resids(c(a = 0, b = 1, c = 1), logit$linkinv(c(60, -60, 1) * p), 1))
  expect_replayed_like_base(log(logit$mu.eta(c(60, -60, 1) * p)))
  expect_error(pt_lift(function(p) logit$linkfun(p))(2), "out of range")
})
