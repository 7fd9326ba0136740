lifted <- function(f, ...) pt_lift(f, device = pt_device(), ...)

# function(x, a) name(x, a = a, log = TRUE), for the arguments and flags that are given.
caller <- function(name, arguments, flags = list()) {
  symbols <- sapply(names(arguments), as.name)
  rlang::new_function(lapply(symbols, function(each) NULL), as.call(c(as.name(name), symbols, flags)), globalenv())
}

flags_of <- function(name) {
  flags <- intersect(c("log", "lower.tail", "log.p", "expon.scaled"), names(formals(args(name))))
  grid <- expand.grid(sapply(flags, function(flag) c(TRUE, FALSE), simplify = FALSE))
  if (length(flags)) lapply(seq_len(nrow(grid)), function(i) as.list(grid[i, , drop = FALSE])) else list(list())
}

# Element by element, since a mean difference would hide the tails.
expect_close <- function(got, expected, label, tolerance = 1e-10, floor = 1e-300) {
  is_near <- is.finite(expected) & abs(got - expected) <= tolerance * abs(expected) + floor
  wrong <- which(!(is.na(got) & is.na(expected) | (got == expected | is_near) %in% TRUE))
  first <- wrong[1]
  message <- sprintf("%s: element %d is %.15g, not %.15g", label, first, got[first], expected[first])
  testthat::expect(length(got) == length(expected) && !length(wrong), message)
}

expect_values <- function(name, arguments, all_flags = flags_of(name), tolerance = 1e-10, ...) {
  for (flags in all_flags) {
    given <- as.list(arguments)
    if (startsWith(name, "q") && flags$log.p) given$p <- suppressWarnings(log(given$p))
    f <- caller(name, given, flags)
    floor <- if (isTRUE(flags[["log"]]) || startsWith(name, "l")) tolerance / 1000 else 1e-300
    expected <- suppressWarnings(do.call(f, given))
    expect_close(do.call(lifted(f, ...), given), expected, deparse1(body(f)), tolerance, floor)
  }
}

differences <- function(f, p, step = 1e-4) {
  sapply(seq_along(p), function(i) {
    at <- function(steps) f(replace(p, i, p[i] + steps * step))
    (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)
  })
}

expect_derivatives <- function(f, p, step = 1e-3) {
  label <- deparse1(body(f))
  gradient <- function(p) differences(f, p, step)
  expect_close(pt_grad(f, device = pt_device())(p), gradient(p), label, 1e-6, 1e-7)
  expect_close(c(pt_hessian(f, device = pt_device())(p)), c(differences(gradient, p, step)), label, 1e-5, 1e-5)
}

real <- function(n) rnorm(n, sd = 2)
positive <- function(n) exp(runif(n, -1, 2))
unit <- function(n) runif(n, 0.1, 0.9)
count <- function(n) as.double(rpois(n, 3))
size <- function(n) count(n) + 12

# The kinds of function that each distribution has, and how its arguments are drawn.
families <- list(
  norm = list("dpq", x = real, mean = real, sd = positive),
  lnorm = list("dpq", x = positive, meanlog = real, sdlog = positive),
  logis = list("dpq", x = real, location = real, scale = positive),
  cauchy = list("dpq", x = real, location = real, scale = positive),
  exp = list("dpq", x = positive, rate = positive),
  weibull = list("dpq", x = positive, shape = positive, scale = function(n) positive(n) + 4),
  unif = list("dpq", x = unit, min = function(n) -positive(n), max = function(n) positive(n) + 1),
  gamma = list("dpq", x = positive, shape = positive, rate = positive),
  gamma = list("dpq", x = positive, shape = positive, scale = positive),
  chisq = list("dpq", x = positive, df = positive),
  t = list("dpq", x = real, df = positive),
  f = list("dpq", x = positive, df1 = positive, df2 = positive),
  beta = list("dpq", x = unit, shape1 = positive, shape2 = positive),
  binom = list("dp", x = count, size = size, prob = unit),
  pois = list("dp", x = count, lambda = positive),
  geom = list("dp", x = count, prob = unit),
  nbinom = list("dp", x = count, size = positive, prob = unit),
  nbinom = list("dp", x = count, size = positive, mu = positive),
  hyper = list("d", x = count, m = size, n = size, k = size)
)
cases <- list(
  list(name = "atan2", draws = list(y = real, x = real)),
  list(name = "beta", draws = list(a = positive, b = positive)),
  list(name = "lbeta", draws = list(a = positive, b = positive)),
  list(name = "choose", draws = list(n = real, k = count)),
  list(name = "lchoose", draws = list(n = function(n) round(real(n)) + unit(n), k = count)),
  list(name = "factorial", draws = list(x = function(n) round(real(n)) + unit(n))),
  list(name = "lfactorial", draws = list(x = positive)),
  list(name = "besselK", draws = list(x = positive, nu = real)),
  list(name = "besselI", draws = list(x = positive, nu = real))
)
for (i in seq_along(families)) {
  for (kind in strsplit(families[[i]][[1]], "")[[1]]) {
    draws <- families[[i]][-1]
    names(draws)[1] <- switch(kind, d = "x", p = "q", q = "p")
    if (kind == "q") draws$p <- unit
    cases <- c(cases, list(list(name = paste0(kind, names(families)[i]), draws = draws)))
  }
}

test_that("values at drawn points are base R's, also with the defaults", {
  withr::local_seed(1)
  for (case in cases) {
    arguments <- lapply(case$draws, function(draw) draw(40))
    expect_values(case$name, arguments)
    has_default <- vapply(as.list(formals(args(case$name)))[names(arguments)], Negate(is.name), NA)
    if (any(has_default)) expect_values(case$name, arguments[!has_default], flags_of(case$name)[1])
  }
})

test_that("gradients and Hessians at drawn points are those of finite differences", {
  withr::local_seed(2)
  for (case in cases) {
    arguments <- lapply(case$draws, function(draw) draw(4))
    free <- which(!vapply(case$draws, function(draw) identical(draw, count) || identical(draw, size), NA))
    if (!length(free)) next
    flags <- sample(flags_of(case$name), 1)[[1]]
    if (startsWith(case$name, "q") && flags$log.p) arguments$p <- log(arguments$p)
    arguments[free] <- Map(function(values, i) bquote(.(values) + p[.(i)]), arguments[free], seq_along(free))
    body <- call("sum", as.call(c(as.name(case$name), arguments, flags)))
    expect_derivatives(rlang::new_function(alist(p = ), body, globalenv()), numeric(length(free)))
  }
})

test_that("the edges of the support and invalid parameters give what base R gives", {
  x <- c(-Inf, -1, 0, 0.5, 1, 2, 7, Inf, NaN)
  p <- c(-0.1, 0, 0.3, 1, 1.1, NaN)
  s <- c(-1, 0.5, 1, 2, 3, NaN)
  on_grid <- function(fun, ...) expect_values(fun, expand.grid(...))
  on_grid("dnorm", x = x, mean = c(0, 1, NaN), sd = c(s, 0, Inf))
  on_grid("pnorm", q = x, mean = c(0, 1, Inf, NaN), sd = c(s, 0, Inf))
  on_grid("dlnorm", x = x, sdlog = c(s, 0))
  on_grid("plnorm", q = x, sdlog = c(s, 0))
  for (name in c("dlogis", "dcauchy")) on_grid(name, x = x, scale = c(s, 0))
  for (name in c("plogis", "pcauchy")) on_grid(name, q = x, scale = c(s, 0))
  for (name in c("dt", "dchisq")) on_grid(name, x = x, df = c(s, 0, Inf))
  for (name in c("dgamma", "dweibull")) on_grid(name, x = x[x != Inf], shape = c(s, 0), scale = c(s, 0))
  for (name in c("pgamma", "pweibull")) on_grid(name, q = x, shape = c(s, 0), scale = c(s, 0))
  for (name in c("qnorm", "qlnorm", "qlogis", "qcauchy", "qexp", "qunif")) on_grid(name, p = p)
  on_grid("qweibull", p = p, shape = s)
  on_grid("df", x = x[x != Inf], df1 = c(s, Inf), df2 = c(s, Inf))
  on_grid("dexp", x = x, rate = s)
  on_grid("pexp", q = x, rate = s)
  on_grid("dbeta", x = x, shape1 = c(s, 0, Inf), shape2 = c(s, 0, Inf))
  on_grid("dunif", x = x, min = x, max = c(0, 1, 3))
  on_grid("punif", q = x, min = x, max = c(0, 1, 3))
  on_grid("dbinom", x = x, size = c(s, 0), prob = p)
  on_grid("dbinom", x = x, size = 1, prob = p)
  on_grid("dpois", x = x, lambda = c(s, 0, Inf))
  on_grid("ppois", q = x, lambda = c(s, 0, Inf))
  on_grid("dgeom", x = x, prob = p)
  on_grid("pgeom", q = x, prob = p)
  on_grid("dnbinom", x = x, size = c(s, 0), prob = p)
  on_grid("dnbinom", x = x, size = c(s, Inf), mu = c(s, 0))
  on_grid("dnbinom", x = x, size = 0, mu = s)
  on_grid("pt", q = x, df = c(s, 0, Inf))
  on_grid("pbeta", q = x, shape1 = s, shape2 = s)
  on_grid("pbeta", q = c(0, 0.2, 0.5, 1), shape1 = c(0, 2, Inf), shape2 = c(0, 2, Inf))
  on_grid("pbinom", q = x, size = c(s, 0), prob = p)
  shapes <- c(-1, 0, 2, Inf, NaN)
  on_grid("pnbinom", q = x, size = shapes, prob = p)
  on_grid("pnbinom", q = x, size = shapes, mu = shapes)
  on_grid("pf", q = x, df1 = shapes, df2 = shapes)
  on_grid("qt", p = p, df = shapes)
  on_grid("qf", p = p, df1 = shapes, df2 = shapes)
  on_grid("qgamma", p = p, shape = shapes, scale = shapes)
  on_grid("qbeta", p = p, shape1 = shapes, shape2 = shapes)
  for (name in c("besselK", "besselI")) on_grid(name, x = x, nu = c(-1.5, -1, -0.5, 0, 1, 2.5, NaN))
  on_grid("dhyper", x = x, m = c(-1, 0, 1, 7), n = c(0, 2), k = c(0, 1, 2, 9))
  for (name in c("beta", "lbeta")) on_grid(name, a = x, b = x)
  for (name in c("choose", "lchoose")) on_grid(name, n = c(-3, -2.5, 0, 0.5, 4, 50, NaN), k = c(-1, 0, 1, 4, 5, 35))
  on_grid("factorial", x = c(x, -1.5, -2.5, 170, 171))
  expect_identical(lifted(function(n) c(choose(n, 20), factorial(n / 2)))(40), c(137846528820, 2432902008176640000))
})

test_that("far tails and large parameters keep their digits", {
  far <- c(-1e5, -800, -40, -20.1, -19.9, 8, 25, 800)
  for (name in c("pnorm", "plogis", "pcauchy")) expect_values(name, list(q = far))
  for (name in c("dnorm", "dlogis", "dcauchy")) expect_values(name, list(x = far))
  log_p <- c(-1e100, -1e4, -201, -199, -1e-20)
  expect_close(lifted(function(p) qnorm(p, log.p = TRUE))(log_p), qnorm(log_p, log.p = TRUE), "qnorm")
  expect_values("dpois", list(x = c(1e9, 1e9 + 3e4, 3, 0, 255, 2000), lambda = c(1e9, 1e9, 1e9, 1e-20, 250, 2000)))
  expect_values("dbinom", list(x = c(5e8, 3, 300), size = 1e9, prob = c(0.5, 1e-9, 3e-7)))
  expect_values("dt", expand.grid(x = c(0, 3, 1e5), df = c(511, 513, 1e12)))
  expect_values("dgamma", list(x = c(1e9, 250, 1e-9), shape = c(1e9, 258, 1e-10)))
  expect_values("dbeta", list(x = c(0.5, 1e-12, 0.01), shape1 = c(1e9, 2, 300), shape2 = c(1e9, 1e12, 300)))
  expect_values("lbeta", expand.grid(a = c(255, 257, 1e12), b = c(1e-3, 2, 1e12)))
  expect_values("lchoose", list(n = c(1e12, 1e9), k = c(2, 5e8)))
  points <- c(1e-10, 1e-3, 0.5, 1.99, 2, 2.01, 9, 300, 1e5, 1e9)
  expect_values("pgamma", expand.grid(q = points, shape = points))
  expect_values("pt", expand.grid(q = c(far, 1e-4, 1e-2), df = c(0.1, 3, 1e12)))
  expect_values("pbeta", expand.grid(q = c(1e-9, 0.01, 0.5, 0.99), shape1 = c(0.01, 2, 50), shape2 = c(0.01, 2, 50)))
  expect_values("pbinom", list(q = c(5e8, 5e8 - 1e5, 3), size = 1e9, prob = c(0.5, 0.5, 1e-9)))
  tails <- c(1e-30, 1e-6, 0.4999, 0.51, 0.99)
  expect_values("qgamma", expand.grid(p = tails, shape = c(0.05, 1, 300, 1e9)))
  expect_values("qbeta", expand.grid(p = tails, shape1 = c(0.5, 3, 1e5), shape2 = c(0.5, 3, 1e5)))
  expect_values("qt", expand.grid(p = tails, df = c(1, 3, 300, 1e9)))
  expect_values("pnbinom", list(q = 0, size = c(1e-9, 2, 1e9), mu = 3))
  for (name in c("besselK", "besselI")) {
    expect_values(name, expand.grid(x = c(1e-100, 1e-10, 0.01, 14, 55, 600, 1e4), nu = c(0, 0.3, 1)))
    expect_values(name, expand.grid(x = c(1, 30, 600), nu = c(-20, 25.5, 100)))
  }
  # Base R has only about eight digits here, so the limit is the oracle.
  nearly_poisson <- lifted(function(x) dnbinom(x, size = 1e12, mu = 3, log = TRUE))
  expect_close(nearly_poisson(0:9), dpois(0:9, 3, log = TRUE), "dnbinom")
})

test_that("derivatives hold at the edges of the support, in the tails, and where the formula changes", {
  expect_derivatives(function(p) sum(dpois(0:1, p * 0:1, log = TRUE), dbinom(0:1, 1, c(0, 1) + 0 * p, log = TRUE)), 2)
  expect_derivatives(function(p) dweibull(0, 1, p) + dgamma(0, 1, p) + dbeta(0, 1, p) + dexp(0, p), 2)
  expect_derivatives(function(p) sum(log(diff(pnorm(c(-Inf, 0, 1, Inf), p[1], p[2])))), c(0, 2))
  expect_derivatives(function(p) sum(log(diff(plogis(c(-Inf, 0, 1, Inf), p[1], p[2])))), c(0, 2))
  expect_derivatives(function(p) sum(log(diff(plnorm(c(0, 1, 3, Inf), p[1], p[2])))), c(0, 2))
  expect_derivatives(function(p) sum(log(diff(pweibull(c(0, 1, 3, Inf), p[1], p[2])))), c(0.7, 2))
  expect_derivatives(function(p) sum(log(diff(pgamma(c(0, 1, 2, 3, Inf), p[1], p[2])))), c(2, 1))
  expect_derivatives(function(p) sum(log(diff(pt(c(-Inf, 0, 1, Inf) - p[1], p[2])))), c(0, 3))
  expect_derivatives(function(p) pgamma(900, p[1], p[2], lower.tail = FALSE, log.p = TRUE), c(2, 1), 1e-2)
  expect_derivatives(function(p) pnorm(p[1], log.p = TRUE) + qnorm(p[2], log.p = TRUE), c(-40, -1e4), 1e-2)
  expect_derivatives(function(p) dlogis(p[1], log = TRUE) + pnorm(p[1], log.p = TRUE) + lbeta(p[2], p[3]), c(0, 2, 2))
  expect_derivatives(function(p) dnbinom(400, exp(p[1]), mu = exp(p[2]), log = TRUE), c(6, 6))
  expect_derivatives(function(p) sum(dnorm(c(1, NA), p[1], p[2], log = TRUE), na.rm = TRUE), c(0, 2))
  expect_derivatives(function(p) sum(qt(c(0.5, 0.5001, 0.51) + p[1], p[2])), c(0, 3))
  expect_derivatives(function(p) sum(besselK(p[1], p[2] + -1:1), besselI(p[1], p[2] + -1:1)), c(0.7, 0))
  # On the boundary of the parameters there are no central differences, but there are closed forms.
  expect_derivatives_of <- function(f, closed_form, p) {
    expect_equal(pt_grad(f, device = pt_device())(p), differences(closed_form, p), tolerance = 1e-8)
    second <- differences(function(p) differences(closed_form, p, 1e-3), p, 1e-3)
    expect_equal(c(pt_hessian(f, device = pt_device())(p)), second, tolerance = 1e-6)
  }
  expect_derivatives_of(function(p) sum(1:3 * dpois(0:2, p)), function(p) (1 + 2 * p + 1.5 * p^2) / exp(p), 0)
  expect_derivatives_of(function(p) sum(besselI(p, 0:2, TRUE)), function(p) (1 + p / 2 + 3 * p^2 / 8) / exp(p), 0)
  for (p in c(0, 1)) expect_derivatives_of(function(p) sum((0:3)^2 * dbinom(0:3, 3, p)), function(p) 3 * p + 6 * p^2, p)
})

test_that("a replayed gradient is right at other points, with scalars on either side", {
  y <- c(0, 1, 4, 2)
  f <- function(p) {
    counts <- dbinom(y, 4, plogis(p[1]), log = TRUE) + dbinom(1, 3, y / 10 + p[2] / 10) + dpois(2, p[2] + y)
    sum(counts, pgamma(y, p[2]), pt(y, p[2]), choose(p[1], y))
  }
  gradient <- pt_grad(f, device = pt_device())
  for (p in list(c(0.2, 1), c(-1.5, 3), c(3.3, 0.4))) expect_equal(gradient(p), differences(f, p), tolerance = 1e-8)
})

test_that("float32 keeps about four digits", {
  withr::local_seed(3)
  for (case in cases) {
    arguments <- lapply(case$draws, function(draw) draw(10))
    f <- caller(case$name, arguments)
    expect_close(do.call(lifted(f, dtype = "float32"), arguments), do.call(f, arguments), case$name, 1e-4, 1e-5)
  }
})

test_that("a parametrisation must be complete and unambiguous", {
  refused <- function(f, words) expect_error(lifted(f)(1), words, class = "retorch_error_argument")
  refused(function(x) dgamma(x, 2, rate = 2, scale = 2), "not both")
  refused(function(x) dnbinom(x, 2), "exactly one")
  refused(function(x) dnbinom(x, 2, prob = 0.5, mu = 1), "exactly one")
  refused(function(x) pnbinom(x, 2), "exactly one")
  refused(function(x) dpois(x), "needs `lambda`")
})

test_that("an `ncp` of 0 is the central distribution, unless it is a parameter", {
  expect_derivatives(function(p) dbeta(0.4, p, 2, ncp = 0) + pchisq(2, p, 0) + qt(0.8, p, ncp = 0), 1.7)
  for (f in c(function(p) pt(1, p, ncp = 1), function(p) pt(1, 3, ncp = p - 2))) {
    expect_error(pt_grad(f, device = pt_device())(2), "`ncp`", class = "retorch_error_lift")
  }
})
