# For lifted code, base R is the oracle for values, and finite differences for derivatives.

finite_differences <- function(f, x, step = 1e-6) {
  slopes <- lapply(seq_along(x), function(i) {
    h <- step * max(1, abs(x[[i]]))
    as.vector(f(replace(x, i, x[[i]] + h)) - f(replace(x, i, x[[i]] - h))) / (2 * h)
  })
  if (all(lengths(slopes) == 1L)) `attributes<-`(unlist(slopes), attributes(x)) else do.call(cbind, slopes)
}

weighted_sum_of <- function(f) {
  function(x, ...) {
    values <- unlist(f(x, ...))
    if (is.complex(values)) values <- Re(values) + 2 * Im(values)
    sum(values * cos(seq_along(values)), na.rm = TRUE)
  }
}

# Without `dtype`, a device that has no float64 would leave all the work to the CPU.
expect_float32_like_base <- function(f, x, ..., order) {
  in_float32 <- function(lift, f) suppressMessages(lift(f, device = pt_device(), dtype = "float32")(x, ...))
  testthat::expect_equal(in_float32(pt_lift, f), f(x, ...), tolerance = 1e-3, label = deparse1(f))
  if (order >= 1L) {
    total <- weighted_sum_of(f)
    slopes <- finite_differences(function(x) total(x, ...), x)
    testthat::expect_equal(in_float32(pt_grad, total), slopes, tolerance = 1e-2, label = deparse1(f))
  }
}

# Other numbers in the same order, with the same zeros and signs, so that most functions take the same course.
nearby <- function(x) {
  rapply(list(x), function(part) if (is.double(part)) part * (1 - 2^-10) else part, how = "replace")[[1L]]
}

# `f` after so many calls on `x` that its graph is lowered, if it can be.
lowered_at <- function(f, x, ...) {
  for (i in 1:2) f(x, ...)
  direct <- direct_of(f)
  if (!is.null(direct)) {
    direct$replay$due <- 0L
    f(x, ...)
  }
  f
}

direct_of <- function(f) cache_of(environment(f)$.state)$recording$direct

# How many calls the lowered graph has answered.
lowered_calls <- function(f) direct_of(f)$replay$lowered_calls

# The value, with its attributes, at a first call and at replays on other numbers; and the derivatives of a weighted
# sum of its numbers in the first argument.
expect_lifted_like_base <- function(f, x, ..., order = 1L, tolerance = 1e-9) {
  label <- deparse1(f)
  if (!has_float64()) {
    return(expect_float32_like_base(f, x, ..., order = order))
  }
  lifted <- pt_lift(f, device = pt_device())
  testthat::expect_equal(lifted(x, ...), f(x, ...), tolerance = tolerance, label = label)
  other <- nearby(x)
  testthat::expect_equal(lifted(other, ...), f(other, ...), tolerance = tolerance, label = paste("a replay of", label))
  lowered <- lowered_at(lifted, other, ...)(x, ...)
  testthat::expect_equal(lowered, f(x, ...), tolerance = tolerance, label = paste("the lowered graph of", label))
  total <- weighted_sum_of(f)
  gradient <- pt_grad(total, device = pt_device())
  if (order >= 1L) {
    slopes <- finite_differences(function(x) total(x, ...), x)
    # The first call records, so that the one which is compared is a replay.
    gradient(other, ...)
    testthat::expect_equal(gradient(x, ...), slopes, tolerance = 1e-5, label = paste("the gradient of", label))
    lowered <- lowered_at(gradient, other, ...)(x, ...)
    testthat::expect_equal(lowered, slopes, tolerance = 1e-5, label = paste("the lowered gradient of", label))
  }
  if (order >= 2L) {
    curvature <- matrix(finite_differences(function(x) gradient(x, ...), x), length(x))
    hessian <- unname(pt_hessian(total, device = pt_device())(x, ...))
    testthat::expect_equal(hessian, curvature, tolerance = 1e-5, label = paste("the Hessian of", label))
  }
}

# Each argument is code in three parameters `p`. It has R's value and two derivatives, and is replayed.
expect_replayed_like_base <- function(...) {
  for (code in as.list(substitute(list(...)))[-1L]) {
    p <- c(0.7, 1.3, 0.4)
    is_matrix <- isS4(eval(code, list(p = p), parent.frame()))
    f <- rlang::new_function(alist(p = ), if (is_matrix) call("as.matrix", code) else code, parent.frame())
    testthat::expect_no_message(expect_lifted_like_base(f, p, order = 2L), message = "runs in R")
  }
}
