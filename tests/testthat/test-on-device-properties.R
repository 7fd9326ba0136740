test_that("indexing is R's", {
  expect_like_base_r(times = 400, function() {
    shape <- draw_shape()
    c(list("[", draw_tensor(shape, has_nan = TRUE)), draw_subscripts(shape), drop = one_of(TRUE, FALSE))
  })
  expect_like_base_r(times = 50, function() {
    shape <- draw_shape() + 1
    c(list("[[", draw_tensor(shape)), one_of(lapply(shape, sample.int, 1), list(sample.int(prod(shape), 1))))
  })
})

test_that("assignment is R's", {
  expect_like_base_r(times = 400, function() {
    shape <- draw_shape()
    n <- one_of(1, 1, 2, 4)
    value <- one_of(draw_r_values(n), draw_tensor(n))
    c(list("[<-", draw_tensor(shape)), draw_subscripts(shape), list(value = value))
  })
  expect_like_base_r(times = 50, function() {
    shape <- draw_shape() + 1
    c(list("[[<-", draw_tensor(shape)), lapply(shape, sample.int, 1), value = draw_r_values(1))
  })
})

test_that("operators are R's, with an R value on either side", {
  expect_like_base_r(times = 700, function() {
    operator <- sample(c("+", "-", "*", "/", "^", "%%", "%/%", "==", "!=", "<", "<=", ">", ">=", "&", "|"), 1)
    shape <- draw_shape()
    has_nan <- operator %in% c("+", "-", "*", "/", "==", "!=", "<", "<=", ">", ">=", "&", "|")
    # A byte to the power of a byte overflows float32, and R has NA where an integer is divided by zero.
    types <- if (operator == "^") c("bool", "int64", "float64") else real_types
    if (operator %in% c("&", "|")) types <- c("bool", "float32", "float64")
    other <- one_of(
      draw_tensor(shape, types, has_nan), draw_r_values(1),
      if (length(shape) > 1) array(draw_r_values(prod(shape)), shape) else draw_r_values(sample(0:5, 1))
    )
    sides <- sample(list(draw_tensor(shape, types, has_nan), other))
    if (operator %in% c("%%", "%/%")) sides[[2]] <- one_of(2, -3L, 0.75, on_device(4L))
    if (!any(vapply(sides, inherits, TRUE, "on_device"))) sides[[1]] <- draw_tensor(types = types)
    c(operator, sides)
  })
  expect_like_base_r(function() list(sample(c("-", "+", "!"), 1), draw_tensor(has_nan = TRUE)), times = 40)
})

test_that("the Math and Complex groups are R's", {
  names <- c(methods::getGroupMembers("Math", recursive = TRUE), "is.na", "is.nan", "is.finite", "is.infinite", "anyNA")
  expect_like_base_r(times = 600, function() {
    name <- sample(names, 1)
    x <- draw_tensor(types = c("bool", "int32", "int64", "float64", "float64"), has_nan = TRUE)
    list(name, x)
  })
  expect_like_base_r(function() {
    x <- on_device(round(rnorm(5) * 10^sample(-1:3, 5, replace = TRUE), 2))
    one_of(list("round", x, sample(-1:3, 1)), list("signif", x, sample(1:4, 1)), list("log", x, one_of(2, 3, 10)))
  })
  expect_like_base_r(function() {
    name <- sample(c(methods::getGroupMembers("Complex"), "abs", "exp", "cumsum", "sum", "mean", "t", "-"), 1)
    list(name, draw_tensor(draw_shape(2), types = c("complex128", "float64", "int64")))
  })
})

test_that("summaries are R's", {
  expect_like_base_r(times = 400, function() {
    x <- draw_tensor(types = c("bool", "int8", "int64", "float64"), has_nan = TRUE)
    na_rm <- list(na.rm = one_of(TRUE, FALSE))
    more <- one_of(list(), list(draw_r_values(2)), list(draw_tensor(types = "float64")))
    one_of(
      c(list(sample(methods::getGroupMembers("Summary"), 1), x), more, na_rm),
      c(list("mean", x, trim = one_of(0, 0.2, 0.5)), na_rm),
      c(list("median", x), na_rm),
      list("sort", x, decreasing = one_of(TRUE, FALSE), na.last = one_of(NA, TRUE, FALSE)),
      list("quantile", draw_tensor(), probs = c(0, runif(2), 0.5, 1), type = sample(9, 1)),
      list("scale", draw_tensor(draw_shape(2) + 1, c("int64", "float64")), one_of(TRUE, FALSE), one_of(TRUE, FALSE))
    )
  })
})

test_that("rearranging and joining are R's", {
  expect_like_base_r(times = 500, function() {
    shape <- draw_shape()
    x <- draw_tensor(shape, has_nan = TRUE)
    others <- replicate(sample(0:2, 1), one_of(draw_tensor(), draw_tensor(shape), draw_r_values(2)), simplify = FALSE)
    n <- sample(-3:3, sample(length(shape), 1))
    one_of(
      list(sample(c("t", "rev", "unique", "length", "as.matrix", "as.vector", "as.logical"), 1), x),
      list("dim<-", x, one_of(rev(shape), c(1, prod(shape)), NULL, 7)),
      list("aperm", draw_tensor(draw_shape(3)), one_of(NULL, sample(3), c(1, 1, 2))),
      c(list("c", x), others),
      c(sample(c("cbind", "rbind"), 1), sample(c(list(x), others))),
      list("rep", draw_tensor(shape + 1), times = sample(0:2, 1), each = sample(2, 1)),
      list(sample(c("head", "tail"), 1), x, n),
      list("diff", x, lag = sample(2, 1), differences = sample(2, 1))
    )
  })
})

test_that("linear algebra is R's", {
  expect_like_base_r(times = 300, function() {
    n <- sample(4, 1)
    a <- matrix(rnorm(n * n), n)
    operand <- function() draw_tensor(one_of(n, c(n, n), c(n, 2), c(2, n), c(n, 1), c(1, n)), c("int64", "float64"))
    products <- c("%*%", if (getRversion() >= "4.4") c("crossprod", "tcrossprod"))
    one_of(
      c(sample(products, 1), sample(list(operand(), one_of(operand(), operand()$values)))),
      c(sample(products, 1), sample(list(operand(), operand()))),
      list("solve", on_device(a)),
      list("solve", on_device(a), one_of(operand(), rnorm(n))),
      list("chol", on_device(crossprod(a) + diag(n) + lower.tri(a))),
      list("determinant", on_device(a), logarithm = one_of(TRUE, FALSE)),
      list("det", on_device(a))
    )
  })
})
