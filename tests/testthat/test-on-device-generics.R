test_that("gradients flow through base R's functions", {
  m <- matrix(c(2.1, 0.3, 0.7, 1.6), 2)
  functions <- list(
    \(x) x[2, ], \(x) x[x > 0.5], \(x) replace(x, 2, x[[1]] * 3), \(x) x^2 / exp(x), \(x) x %*% t(x), cumsum, cumprod,
    range, prod, mean, median, sort, rev, diff, solve, chol, det, gamma, sinpi, aperm, unique, \(x) scale(c(x)),
    \(x) quantile(x, 0.4), \(x) rbind(cbind(x, 1), 2), \(x) rep(head(x, 1), 2), \(x) log(x, 3), \(x) solve(x, 1:2)
  )
  for (f in functions) {
    loss <- function(x) sum(c(f(x)) * seq_along(f(x)))
    x <- pt_tensor(m, dtype = widest_float(), device = pt_device(), requires_grad = TRUE)
    loss(x)$backward()
    numeric <- vapply(1:4, \(i) (loss(m + 1e-6 * (1:4 == i)) - loss(m - 1e-6 * (1:4 == i))) / 2e-6, 1)
    expect_equal(as.vector(x$grad), numeric, tolerance = tolerance_of(1e-6), label = deparse1(f))
  }
})

test_that("any() and all() are R logicals", {
  x <- pt_tensor(c(1, 2), device = pt_device())
  expect_identical(c(any(x > 1), all(x > 1), all(x > 0, NA), any(x > 5, NA, na.rm = TRUE)), c(TRUE, FALSE, NA, FALSE))
})

test_that("integers never wrap", {
  device <- pt_device()
  bytes <- pt_tensor(as.raw(200), device = device)
  expect_identical(as.vector(c(bytes + bytes, -bytes, bytes * 2L)), c(400L, -200L, 400L))
  large <- pt_tensor(2e9, dtype = "int32", device = device)
  expect_identical(as.vector(large + large), 4e9)
  expect_error(pt_tensor(2^62, dtype = "int64", device = device) * 4, "int64", class = "retorch_error_dtype")
  expect_error(sum(pt_full(4, value = 2^62, dtype = "int64", device = device)), class = "retorch_error_dtype")
  expect_identical(as.vector(pt_tensor(c(1L, 0L), device = device) %/% 0), c(Inf, NaN))
  expect_true(all(pt_tensor(16777217L, device = device) > 16777216.5))
  expect_error(pt_tensor(1:2, device = device) + NA, class = "retorch_error_missing_value")
})

test_that("an assignment widens the dtype, and keeps every other value", {
  x <- pt_tensor(c(16777217L, 2L), device = pt_device())
  x[2] <- 0.5
  expect_identical(as.vector(x), c(16777217, 0.5))
})

test_that("all.equal() compares the values", {
  x <- pt_tensor(c(10, 20), device = pt_device())
  expect_true(all.equal(x, x$clone()))
  expect_true(all.equal(x, c(10, 20)))
  expect_identical(all.equal(x, x + 1), all.equal(c(10, 20), c(11, 21)))
})

test_that("solve() refuses a matrix that is singular in all but rounding", {
  x <- pt_tensor(matrix(1:9 / 10, 3), dtype = widest_float(), device = pt_device())
  expect_error(solve(x), "singular", class = "retorch_error_argument")
})

test_that("scale() keeps what it used, for the next data", {
  m <- matrix(c(1, 2, 6, 0, 5, 7), 3)
  scaled <- scale(pt_tensor(m, dtype = widest_float(), device = pt_device()))
  expect_equal(as.vector(attr(scaled, "scaled:scale")), attr(scale(m), "scaled:scale"), tolerance = tolerance_of(1e-8))
  again <- scale(pt_tensor(m, like = scaled), attr(scaled, "scaled:center"), attr(scaled, "scaled:scale"))
  expect_equal(as.array(again), as.array(scaled))
})

test_that("functions without dispatch fail or are right", {
  calls <- alist(
    which.max(x), which.min(x), which(x > 2), ifelse(x > 2, 1, 0), ifelse(x > 2, x, 0), rowSums(x), colSums(x),
    rowMeans(x), colMeans(x), apply(x, 1, sum), sapply(x, sqrt), order(x), rank(x), sd(x), var(x), cor(x), pmax(x, 2),
    pmin(2, x), outer(x, x), diag(x), NROW(x), NCOL(x), seq_along(x), matrix(x, 3), array(x, 6), paste(x), x %in% 4,
    match(4, x), table(x), duplicated(x), rep_len(x, 7), sweep(x, 1, 1), split(x, 1:2), append(x, 1), max(1, x),
    xor(x > 1, x > 4), weighted.mean(x, 1:6), norm(x), upper.tri(x), row(x), kronecker(x, x), tabulate(x), nchar(x),
    cut(x, 2), factor(x), setdiff(x, 1), toString(x), Map(max, x, 2), Reduce(`+`, x), atan2(x, 1), dnorm(x),
    data.frame(a = x), as.data.frame(x), as.list(x), as.complex(x), format(x), summary(x), lengths(x), IQR(x), mad(x),
    fivenum(x), svd(x)$d, qr(x)$rank, na.omit(replace(x, 2, NA)),
    solve(diag(2), x), zapsmall(x), proportions(x), rev(sort(x))[1], na.omit(x)
  )
  for (values in list(c(3, 1, 4, 1, 5, 9), matrix(c(3, 1, 4, 1, 5, 9), 2))) {
    x <- pt_tensor(values, dtype = widest_float(), device = pt_device())
    for (call in calls) {
      got <- tryCatch(eval(call), error = identity, warning = identity)
      expected <- tryCatch(suppressWarnings(eval(call, list(x = values))), error = function(error) got)
      if (inherits(got, "condition")) next
      expect_equal(comparable(got), comparable(expected), tolerance = tolerance_of(1e-8), label = deparse1(call))
    }
  }
})

test_that("plot() draws the values, labelled as they were written", {
  path <- withr::local_tempfile(fileext = ".pdf")
  heights <- pt_tensor(c(100, 300), device = pt_device())
  region <- withr::with_pdf(path, compress = FALSE, useKerning = FALSE, {
    plot(heights, yaxs = "i")
    graphics::par("usr")
  })
  expect_identical(region[3:4], c(100, 300))
  expect_true(any(grepl("(heights)", readLines(path, warn = FALSE), fixed = TRUE, useBytes = TRUE)))
})

test_that("large integers keep their digits, and small floats do not overflow on the way", {
  stamps <- pt_tensor(1700000001:1700000003, device = pt_device())
  expect_identical(as.vector(scale(stamps)), c(-1, 0, 1))
  expect_identical(as.vector(stamps - 0.5), 1700000001:1700000003 - 0.5)
  expect_identical(as.vector(stamps / 2), 1700000001:1700000003 / 2)
  expect_identical(dtype_of(pt_tensor(1:3) / 2), "float32")
  expect_identical(as.vector(scale(pt_tensor(c(100, 500, 900), dtype = "float16", device = pt_device()))), c(-1, 0, 1))
  expect_warning(pt_tensor(data.frame(day = 20240101L, v = 0.5)), "`day`.*float64", class = "retorch_warning")
  expect_identical(as.vector(pt_tensor(c(Inf, 5)) %/% 2), c(Inf, 2))
  expect_identical(max(pt_tensor(1:2), NA, na.rm = TRUE)$item(), 2L)
})
