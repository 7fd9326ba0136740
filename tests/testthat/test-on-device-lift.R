lift <- function(f, ...) pt_lift(f, device = pt_device(), ...)
gradient_of <- function(f) pt_grad(f, device = pt_device())

test_that("derivatives have the shape of the parameters, and the function's arguments", {
  f <- function(p, k = 2, ...) sum(p$b^k) * p$s + sum(p$m * 1:4) + sum(...)
  p <- list(b = c(u = 1, v = 2), s = 3L, m = matrix(0, 2, 2, dimnames = list(NULL, c("l", "r"))), unused = 1)
  expect_identical(formals(gradient_of(f)), formals(f))
  expect_equal(gradient_of(f)(p), list(b = c(u = 6, v = 12), s = 5, m = p$m + 1:4, unused = 0))
  expect_equal(gradient_of(f)(k = 3, p = p, 5)$b, c(u = 9, v = 36))
  hessian <- pt_hessian(f, device = pt_device())(p)
  expect_identical(rownames(hessian), names(unlist(p)))
  expect_equal(hessian["s", ], replace(0 * unlist(p), 1:2, c(2, 4)))
  expect_equal(gradient_of(function(m) determinant(m)$modulus)(diag(c(2, 4))), diag(c(0.5, 0.25)))
  expect_identical(gradient_of(function(p) 1e10)(c(a = 1)), c(a = 0))
  expect_equal(gradient_of(gradient_of(function(p) p^3))(2), 12)
  expect_equal(gradient_of(lift(function(p) sd(p)))(c(1, 3)), c(-1, 1) / sqrt(2))
})

test_that("bad input is named", {
  expect_error(pt_lift(3), "`f` must be an R function", class = "retorch_error_argument")
  expect_error(pt_lift(sum, dtype = "int8"), "dtype", class = "retorch_error_argument")
  expect_error(pt_grad(sum, device = "nowhere"), class = "retorch_error_invalid_device")
  expect_error(gradient_of(exp)(1:3), "one number, not 3 values", class = "retorch_error_shape")
  expect_error(gradient_of(sum)("a"), "must be numbers", class = "retorch_error_argument")
  expect_error(lift(function(x) x + t(x))(matrix(1, 2, 3)), "2 x 3 and 3 x 2", class = "retorch_error_shape")
  expect_warning(lift(function(x) x + 1:2)(c(1, 2, 3)), "not a multiple")
  expect_error(lift(function(x) if (x > 0) 1)(c(1, 2)), "length > 1")
  expect_error(lift(function(x) if (x > 0) 1)(NA_real_), "missing value|not interpretable")
  checked <- function(x) if (x < 0) stop("It is ", x) else stopifnot(x < 5, "too large" = x < 2)
  expect_identical(conditionMessage(expect_error(lift(checked)(-1))), "It is -1")
  expect_error(lift(checked)(7), "^x < 5 is not TRUE$")
  expect_error(lift(checked)(3), "^too large$")
})

test_that("a tensor in gives tensors out, with their gradients", {
  x <- pt_tensor(c(1, 2, 4), device = pt_device(), requires_grad = TRUE)
  result <- lift(function(x) list(total = sum(x / sd(x)), high = x > 1, note = "text"))(x)
  result$total$backward()
  expect_equal(as.vector(x$grad), finite_differences(function(x) sum(x / sd(x)), c(1, 2, 4)), tolerance = 1e-5)
  expect_identical(list(as.vector(result$high), result$note), list(c(FALSE, TRUE, TRUE), "text"))
  expect_identical(c(as.character(result$total$dtype), pt_device_of(result$total)), c("torch.float32", pt_device()))
  expect_equal(as.vector(pt_grad(function(x) sum(x^2))(x)), c(2, 4, 8))
  weight <- pt_tensor(2, device = pt_device())
  mixed <- pt_grad(function(p) sum(torch$sigmoid(p) * weight + p$square()), pt_device(), widest_float())
  expect_equal(mixed(c(0, 0)), c(0.5, 0.5))
  weight$mul_(2)
  expect_equal(mixed(c(0, 0)), c(1, 1))
})

test_that("control flow is R's, and right at every point", {
  f <- function(p) {
    total <- 0
    for (each in p) {
      if (each < 0 || each > 10) next
      if (each > 5 && length(p) > 1) break
      total <- total + each^2
    }
    while (total > 10) total <- total / p[1]
    power <- function(n) ifelse(n <= 1, p[2], p[2] * power(n - 1))
    for (i in 1:2) if (isTRUE(p[2] < -5)) return(power(p[1]))
    switch(1 + (total > 5), total, max(0, -total, total / 2))
  }
  slopes <- gradient_of(f)
  for (p in list(c(2, 1, 1), c(2.1, 1, 1), c(2, -1, 6), c(3, 4, 2), c(2.5, -6, 1), c(2, 1, 1))) {
    expect_equal(slopes(p), finite_differences(f, p), tolerance = 1e-6)
  }
  guarded <- gradient_of(function(p) tryCatch(sum(chol(matrix(p))), error = function(error) -p))
  expect_equal(vapply(c(4, -1, 4, -1, -2), guarded, 0), c(0.25, -1, 0.25, -1, -1))
})

test_that("a function is replayed until its course or what it reads changes", {
  runs <- 0
  real <- run_in_r
  local_mocked_bindings(run_in_r = function(...) {
    runs <<- runs + 1
    real(...)
  })
  y <- c(1, 2)
  term <- function(p) sum(y * p^2)
  value <- lift(function(p, extra = 0) if (p < 0) 0 else term(p) + extra * p)
  expect_identical(c(value(1), value(2), value(3), runs), c(3, 12, 27, 1))
  expect_identical(c(value(-1), runs), c(0, 2))
  y[2] <- 3
  expect_identical(value(1), 4)
  term <- function(p) p
  expect_identical(c(value(1), value(1, 5), value(2, 5), runs), c(1, 6, 12, 5))

  noisy <- lift(function(p) p + runif(1))
  expect_false(noisy(0) == noisy(0))
  loud <- lift(function(p) cat("at", p, "\n"))
  for (i in 1:2) expect_output(loud(1), "at 1")
  visited <- NULL
  logged <- gradient_of(function(p) (visited <<- c(visited, p^2))[length(visited)])
  expect_identical(c(logged(1), logged(2), visited), c(2, 4, 1, 4))
})

test_that("outside data moves once, and again when it changes", {
  skip_if_not_installed("data.table")
  uploads <- 0
  real <- upload
  local_mocked_bindings(upload = function(x, ...) {
    uploads <<- uploads + (length(x) >= 1000)
    real(x, ...)
  }, .package = "retorch")
  x <- matrix(1, 500, 2)
  slopes <- gradient_of(function(b) sum(x %*% b) + runif(1))
  expect_identical(c(slopes(1:2), slopes(3:4), uploads), c(500, 500, 500, 500, 1))
  x[1, 1] <- 2
  expect_identical(c(slopes(1:2), uploads), c(501, 500, 2))
  table <- data.table::data.table(v = rep(1, 200))
  slopes <- gradient_of(function(b) sum(table$v * b))
  expect_identical(slopes(1), 200)
  data.table::set(table, 1L, "v", 2)
  expect_identical(slopes(1), 201)
  big <- matrix(cos(1:20000), 200)
  expect_true(lift(function() crossprod(big)$is_floating_point())())
})

test_that("the user's functions are lifted however they are reached, and nothing is masked", {
  spread <- function(x) sd(x)
  parts <- list(spread, function(x) max(0, x))
  holder <- list2env(list(f = spread))
  score <- function(object, p) UseMethod("score")
  score.mine <- function(object, p) sum(dnorm(p)) # nolint: object_name_linter.
  sd <- c <- 2
  f <- function(p, given) {
    sum(sapply(parts, function(part) part(p))) + holder$f(p) + given(p) + do.call("spread", list(p)) +
      score(structure(list(), class = "mine"), p) + sum(c(c, p) * sd(p) * sd)
  }
  before <- list(f, spread)
  expect_lifted_like_base(f, c(1, 2, 4), given = var)
  expect_identical(list(f, spread), before)
  expect_identical(lift(function(x) function() 1)(1)(), 1)
  expect_equal(lift(solve)(diag(2) * 2), diag(2) / 2)
})

test_that("a function that is not covered gets a copy, or is named where that would cut a gradient", {
  y <- c(2, 1, 5)
  through_copies <- function(p) {
    density <- function(x) dnorm(x, p[1])
    bend <- optimHess(1, density)
    list(besselJ(p, 1), coef(lm(y ~ p)), bend, MASS::ginv(outer(p, p)), data.frame(p), pt(1, p, 1))
  }
  expect_equal(lift(through_copies)(c(1, 2, 4)), through_copies(c(1, 2, 4)))
  cases <- alist(besselJ(p, 1), lm(y ~ p), optimHess(1, function(x) dnorm(x, p[1])), dt(1, p, 1))
  for (code in cases) {
    f <- rlang::new_function(alist(p = ), bquote(sum(.(code)[[1]])))
    error <- expect_error(gradient_of(f)(c(1, 2, 4)), class = "retorch_error_lift")
    expect_identical(error$function_name, rlang::call_name(code))
  }
  counted <- function(p) sum(p[findInterval(p, 0:9)]) * besselJ(length(p), 1) + nchar(sprintf("%.0f", p[1]))
  expect_lifted_like_base(counted, c(1.2, 2.2, 2.7))
})

test_that("the address of a function that is remembered cannot pass to another", {
  f <- function(x) x + 1
  in_scope(f)
  kept <- rlang::wref_value(the$scoped[[rlang::obj_address(f)]])
  expect_identical(rlang::obj_address(kept$f), rlang::obj_address(f))
})

test_that("a replay sees data behind a formula or a computed name, and a model object does no harm", {
  y <- c(1, 2, 4)
  x <- c(2, 4, 7)
  fit <- lm(mpg ~ wt, mtcars)
  scaled <- function(p) sum(y) * p
  functions <- list(
    function(p) coef(lm(y ~ x))[[2]] * p + coef(fit)[[1]],
    function(p) sum(model.response(model.frame(as.formula("y ~ x")))) * p,
    function(p) do.call(paste0("sca", "led"), list(p))
  )
  for (f in functions) {
    slope <- gradient_of(f)
    before <- slope(1)
    y <- 3 * y
    expect_equal(slope(1), 3 * before)
  }
})

test_that("tryCatch() sees R's conditions, and cannot hide a missing gradient", {
  hidden <- function(p) tryCatch(besselJ(p, 1) + p^2, error = function(error) 1e10)
  expect_error(gradient_of(hidden)(1), "besselJ", class = "retorch_error_lift")
  hidden <- function(p) if (inherits(f <- try(ecdf(p), silent = TRUE), "try-error")) 0 else f(2)
  expect_error(gradient_of(hidden)(1:3), "`ecdf", class = "retorch_error_lift")
  guarded <- lift(function(p) tryCatch(log(p), warning = function(warning) -99))
  expect_identical(c(guarded(1), guarded(-1), guarded(1)), c(0, -99, 0))
  stationary <- function(p) if (any(Mod(polyroot(c(1, -p))) < 1)) 1e10 else sum(p^2)
  expect_identical(gradient_of(stationary)(c(0.5, 0.25)), c(1, 0.5))
})

test_that("powers of zero and singular determinants have their derivatives", {
  expect_lifted_like_base(function(p) sum(c(0, 1, 2)^p), 0.5, order = 2L)
  expect_lifted_like_base(function(p) sum(p^(0:3)), 0, order = 2L)
  for (p in list(c(1, 2, 2, 4), c(0, 0, 0, 1), 1:4 + 0)) {
    expect_lifted_like_base(function(p) det(matrix(p, 2)), p, order = 2L)
  }
})
