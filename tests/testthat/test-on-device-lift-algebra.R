withr::local_seed(15)
random_matrix <- function(rows, columns) {
  matrix(rnorm(rows * columns), rows, dimnames = list(letters[seq_len(rows)], LETTERS[seq_len(columns)]))
}
tall <- random_matrix(5, 3)
wide <- random_matrix(2, 4)
square <- random_matrix(3, 3)
response <- c(a = 0.3, b = -1.2, c = 2, d = 0.7, e = 1.1)
on_device <- function(f, lift = pt_lift) lift(f, device = pt_device())

# Second derivatives in a plane through `x`, which is quicker than in all its elements.
expect_curved_like_base <- function(f, x, order = 2) {
  directions <- list(sin(seq_along(x)^2), cos(3 * seq_along(x)))
  in_plane <- function(by) f(x + by[1] * directions[[1]] + by[2] * directions[[2]])
  expect_lifted_like_base(in_plane, c(0, 0), order = order) # nolint: object_usage_linter.
}

# The signs of singular vectors and eigenvectors are arbitrary.
unsigned <- function(vectors) t(t(vectors) / vectors[1, ])

test_that("svd() has R's layout, and two derivatives", {
  decomposed <- function(x, ...) {
    parts <- svd(x, ...)
    parts[-1] <- lapply(parts[-1], unsigned)
    parts
  }
  expect_curved_like_base(decomposed, tall)
  expect_lifted_like_base(decomposed, wide, nu = 0, nv = 1)
  expect_lifted_like_base(function(x) svd(x, 0, 0), response)
  expect_lifted_like_base(function(x) tcrossprod(svd(x, nu = 5)$u[, 4:5]), tall)
  expect_curved_like_base(function(x) svd(x + 1i * x^2)$d, square)
})

test_that("eigen() follows the symmetry of its matrix", {
  decomposed <- function(x, ...) {
    parts <- eigen(x, ...)
    parts$vectors <- unsigned(parts$vectors)
    parts
  }
  turning <- matrix(c(1, 2, 0.3, -2, 1, 0.1, 0.5, 0.2, 4), 3)
  expect_curved_like_base(function(x) decomposed(x, symmetric = TRUE), square)
  expect_lifted_like_base(function(x) decomposed(x + t(x)), square)
  expect_curved_like_base(function(x) eigen(x)$vectors^2, turning)
  expect_lifted_like_base(decomposed, matrix(c(1, 0.1, 3, -4), 2))
  expect_curved_like_base(function(x) eigen(x, only.values = TRUE), turning)
  # Symmetric only at this point.
  expect_curved_like_base(decomposed, matrix(c(3, 1, 1, 2), 2))
})

test_that("derivatives are right at repeated eigenvalues and singular values", {
  like <- function(f, reference, x, tolerance = 1e-5) {
    expect_equal(on_device(f, pt_grad)(x), on_device(reference, pt_grad)(x), tolerance = 1e-5)
    expect_equal(on_device(f, pt_hessian)(x), on_device(reference, pt_hessian)(x), tolerance = tolerance)
  }
  like(function(x) sum(log(eigen(x)$values)), function(x) log(det(x)), diag(3))
  like(function(x) sum(log(svd(x)$d)), function(x) log(det(x)), diag(3))
  cube <- function(x) {
    parts <- eigen(x + t(x), symmetric = TRUE)
    sum(square * (parts$vectors %*% (parts$values^3 * t(parts$vectors))))
  }
  like(cube, function(x) sum(square * ((x + t(x)) %*% (x + t(x)) %*% (x + t(x)))), diag(3), tolerance = 1e-2)
  expect_lifted_like_base(function(x) svd(cbind(x, 0, 0))$v[, 1]^2, tall)
  expect_identical(on_device(function(x) eigen(x)$values)(diag(3)), c(1, 1, 1))
})

test_that("qr() has LINPACK's layout", {
  expect_curved_like_base(function(x) qr(x), tall)
  for (x in list(wide, square, response)) expect_lifted_like_base(function(x) qr(x), x)
  # Columns that are zero below the diagonal already.
  expect_curved_like_base(function(x) qr(x), rbind(diag(c(2, -1)), 0))
  expect_lifted_like_base(function(x) qr(x), matrix(c(0, 1, 0, 0, 0, 1, 1, 0, 0), 3), order = 0)
  expect_lifted_like_base(function(x) qr(x), matrix(0, 3, 2), order = 0)
})

test_that("qr() moves dependent columns to the end", {
  deficient <- function(x) {
    d <- qr(cbind(zero = 0, x[, 1, drop = FALSE], twice = 2 * x[, 1], x[, -1], sum = x[, 1] + x[, 2]))
    list(d$rank, d$pivot, qr.R(d)[seq_len(d$rank), ], qr.coef(d, x[, 1]^2), qr.X(d, ncol = length(d$pivot)))
  }
  for (x in list(tall, wide)) expect_lifted_like_base(deficient, x)
  ranked <- on_device(function(x) qr(x)$rank)
  expect_identical(c(ranked(tall), ranked(tall * 0 + 1), ranked(tall)), c(3L, 1L, 3L))
})

test_that("the family of qr() takes a lifted decomposition, or R's own", {
  family <- function(d, y) {
    list(qr.coef(d, y), qr.qy(d, y), qr.qty(d, y), qr.fitted(d, y), qr.fitted(d, y, 2), qr.resid(d, y), solve(d, y))
  }
  expect_curved_like_base(function(x) family(qr(x), response), tall)
  plain <- qr(tall)
  expect_lifted_like_base(function(y) family(plain, y), random_matrix(5, 2))
  expect_lifted_like_base(function(x) list(qr.Q(qr(x)), qr.Q(qr(x), TRUE), qr.R(qr(x), TRUE), qr.X(qr(x))), tall)
  expect_lifted_like_base(function(x) list(qr.solve(x), solve(qr(x)), qr.solve(x[1:2, ], 1:2)), square)
})

test_that("lm.fit() and lm.wfit() give R's fits", {
  design <- structure(tall, assign = 0:2)
  expect_lifted_like_base(function(x) lm.fit(x, response, offset = x[, 1]^2), design)
  expect_lifted_like_base(function(y) lm.fit(unname(tall), y), random_matrix(5, 2))
  aliased <- cbind(tall[, 1, drop = FALSE], again = tall[, 1], tall[, -1])
  expect_lifted_like_base(function(y) lm.fit(aliased, y)[-7], cbind(response))
  expect_curved_like_base(function(w) lm.wfit(design, response, w), response^2)
  expect_lifted_like_base(function(y) lm.wfit(aliased, y, c(1, 2, 0, 3, 1), offset = 1:5)[-8], response)
})

test_that("a long matrix needs no square one of its length", {
  x <- cbind(1, seq(-1, 1, length.out = 1e5))
  loss <- function(power) sum(lm.fit(cbind(x, exp(power * x[, 2])), x[, 2]^2)$residuals^2)
  expect_equal(on_device(loss, pt_grad)(2), finite_differences(loss, 2), tolerance = 1e-5)
})

test_that("triangular systems read one triangle", {
  solved <- function(r) {
    list(
      backsolve(r, 1:3), backsolve(r, r, 2, transpose = TRUE), forwardsolve(r, r[, 1]),
      forwardsolve(r, r, upper.tri = TRUE), chol2inv(r), chol2inv(r, 2)
    )
  }
  expect_curved_like_base(solved, square + diag(3, 3))
})

test_that("norms and Fourier transforms are R's", {
  norms <- function(x) c(norm(x), sapply(c("1", "i", "F", "E", "M", "2"), function(type) norm(x, type)))
  expect_curved_like_base(norms, tall)
  expect_lifted_like_base(norms, tall * if (has_float64()) 1e200 else 1e30, order = 0)
  transforms <- function(x) list(fft(x), fft(x[, 1], TRUE), mvfft(x), mvfft(fft(x), inverse = TRUE))
  expect_curved_like_base(transforms, tall)
})

test_that("covariances and correlations follow `use` and `method`", {
  moments <- function(x) list(var(x), sd(x), cov(x, response), cor(x), cor(x[, 1], x[, 2]), cov2cor(cov(x)), var(x[1]))
  expect_curved_like_base(moments, tall)
  holes <- replace(tall * 0, c(1, 7), NA)
  for (use in c("everything", "complete", "pairwise")) {
    with_holes <- function(x) list(cov(x + holes, use = use), cor(x + holes, use = use), cor(x, x + holes, use))
    expect_lifted_like_base(with_holes, tall)
    ranked <- function(x) lapply(c("spearman", "kendall"), function(method) cor(round(x) + holes, NULL, use, method))
    # With missing values, base R's Kendall now and then warns of a zero standard deviation that is not there.
    suppressWarnings(expect_lifted_like_base(ranked, 2 * tall, order = 0))
  }
  expect_lifted_like_base(function(x) list(cov(x, method = "kendall"), sd(x + holes, na.rm = TRUE)), tall)
  expect_warning(constant <- on_device(function(x) cor(x))(cbind(tall, 0.1)), "standard deviation is zero")
  expect_equal(constant, suppressWarnings(cor(cbind(tall, 0.1))))
})

test_that("dist() has every method, skips missing values, and has a gradient at zero", {
  methods <- c("euclidean", "maximum", "manhattan", "canberra", "binary", "minkowski")
  each <- function(x) lapply(methods, function(method) as.matrix(dist(x, method, p = 1.5)))
  expect_curved_like_base(each, tall[1:3, ])
  expect_lifted_like_base(function(x) each(rbind(x, x[1, ], c(0, NA, 1), c(0, 2, NA), NA)), tall[1:2, ])
  expect_lifted_like_base(function(x) dist(x, "mink", upper = TRUE, p = 3), tall)
  # More than one block of rows.
  points <- matrix(rnorm(300 * 50), 300)
  expect_lifted_like_base(function(scale) dist(points * scale)[c(1, 300, 44700, 44850)], 1.5, order = 2)
})

test_that("rank() places ties and missing values", {
  ranks <- function(x) {
    lapply(list(TRUE, FALSE, NA, "keep"), function(na_last) {
      lapply(c("average", "first", "last", "max", "min"), function(ties) rank(x, na_last, ties))
    })
  }
  x <- c(a = 2, b = NA, c = Inf, d = 2, e = -1, f = NA, g = Inf)
  expect_lifted_like_base(ranks, x, order = 0)
  expect_lifted_like_base(function(x) x * rank(x), tall)
})

test_that("mahalanobis() and prcomp() are R's", {
  expect_lifted_like_base(function(x) mahalanobis(x^2, colMeans(x), cov(x)), tall)
  components <- function(x, ...) {
    fit <- prcomp(x, ...)
    fit$x <- unsigned(fit$x)
    fit$rotation <- unsigned(fit$rotation)
    fit
  }
  expect_lifted_like_base(components, tall, scale. = TRUE, rank. = 2)
  expect_lifted_like_base(components, tall, center = FALSE)
  long <- matrix(rnorm(12000), ncol = 3)
  fit <- on_device(function() prcomp(long))()
  expect_equal(summary(fit)$importance, summary(prcomp(long))$importance)
  expect_equal(abs(predict(fit, long)), abs(prcomp(long)$x))
})

test_that("bad input is an error, as in R", {
  bad <- list(
    `missing values` = function(x) svd(x / 0), `missing values` = function(x) qr(x + NA), square = function(x) eigen(x),
    `same number of rows` = function(x) qr.coef(qr(x), 1:2), `not a QR` = function(x) qr.qy(x, x),
    `too large` = function(x) qr.fitted(qr(x), x, 4), singular = function(x) qr.solve(cbind(x, x[, 1]), 1:5),
    singular = function(x) lm.fit(cbind(x, x), 1:5, singular.ok = FALSE), incompatible = function(x) lm.fit(x, 1:4),
    `negative weights` = function(x) lm.wfit(x, 1:5, -x[, 1]^2), singular = function(x) backsolve(x * 0, 1:3),
    `from 1 to 3` = function(x) chol2inv(x, 4), `one of` = function(x) norm(x, "Z"), matrix = function(x) norm(x[, 1]),
    matrix = function(x) mvfft(x[, 1]), incompatible = function(x) cov(x, 1:2), both = function(x) cor(x[, 1]),
    `missing observations` = function(x) cor(x + NA, use = "all"), `no complete` = function(x) var(x + NA, use = "c"),
    `one of` = function(x) dist(x, "m"), positive = function(x) dist(x, "minkowski", p = 0),
    `missing values` = function(x) lm.fit(x, c(1:4, NA))
  )
  for (i in seq_along(bad)) {
    expect_error(bad[[i]](tall))
    expect_error(on_device(bad[[i]])(tall), names(bad)[[i]])
  }
  expect_error(on_device(function(x) qr(x, LAPACK = TRUE)$qr[1], pt_grad)(tall), "LAPACK", class = "retorch_error_lift")
})
