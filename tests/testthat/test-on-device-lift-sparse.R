skip_if_not_installed("Matrix")

walk_of <- function(n) Matrix::bandSparse(n, k = 0:1, diagonals = list(2 + 1:n / n, rep(-0.9, n - 1)), symmetric = TRUE)
q <- walk_of(4)
z <- Matrix::sparseMatrix(c(1:4, 4), c(1:3, 1, 3), x = 1:5 + 0, dimnames = list(letters[1:4], LETTERS[1:3]))
s <- diag(3) + 0.2
u <- c(1, -2, 3, 0.5)

# Tests find base R before any attached package, so library() would mask nothing here.
mask_with_matrix <- function(frame = parent.frame()) {
  for (name in grep("^[a-zA-Z]", getNamespaceExports("Matrix"), value = TRUE)) {
    assign(name, getExportedValue("Matrix", name), frame)
  }
}

test_that("attaching Matrix changes no value, derivative or replay", {
  mask_with_matrix()
  expect_replayed_like_base(
    det(s * p), det(matrix(c(p[1], 2, 0.7, 2), 2)), determinant(s * p)$modulus, solve(s * p, p),
    chol2inv(chol(s * p[1])), crossprod(s * p), diag(p), t(s * p), rowSums(s * p), norm(s * p, "F"),
    kronecker(s * p, s), toeplitz(p), cov2cor(s + diag(p)), qr.coef(qr(s * p), p), diff(drop(s %*% p)),
    mean(head(p, 2)), diag(p, , 3)
  )
})

test_that("products with a sparse matrix have their derivatives, from either side", {
  mask_with_matrix()
  expect_replayed_like_base(
    z %*% p, c(p, 1) %*% z, (z * p[1]) %*% (s * p), crossprod(z, c(p, 1)), crossprod(z, z * c(p, 1)),
    tcrossprod(s * p, z), t(z * p[1]) %*% (p[2] * q) %*% z, z %*% Diagonal(x = p), (z != 0) %*% p
  )
  expect_error(pt_lift(function(p) q %*% p)(c(1, 2)), class = "retorch_error_shape")
})

test_that("a sparse matrix is scaled, summed and rearranged", {
  mask_with_matrix()
  expect_replayed_like_base(
    -(q / p[1])^2, p[1] * q + p[2] * triu(q) + Diagonal(4), (p[1] * q) * tril(q), q + p[1], exp(p[1] * q),
    c(sum(p[1] * q), rowSums(z * p[2]), colMeans(z * p[3]), diag(q * p[1])), (z * p[1])[2:4, c("A", "C")],
    cbind(z * p[1], q), `diag<-`(q, c(p, 1)), kronecker(q * p[1], s * p), bdiag(q * p[1], s, p[2]),
    sparseMatrix(1:3, c(2, 3, 3), x = p, symmetric = TRUE), solve(q * p[1], u), determinant(q * p[1])$modulus
  )
  expect_identical(as.vector(pt_lift(function(p) q / p)(0)), as.vector(q / 0))
  expect_error(pt_grad(\(p) sum(sparseMatrix(c(1, 1), c(1, 1), x = p)))(1:2), "repeated", class = "retorch_error_lift")
})

test_that("a large sparse matrix stays sparse, or is refused", {
  skip_if_not(has_float64())
  n <- 60000
  large <- walk_of(n)
  v <- sin(seq_len(n))
  form <- function(p) {
    precision <- exp(p[1]) * Matrix::crossprod(large) + large / p[2] + Matrix::Diagonal(n)
    sum(v * as.vector(Matrix::t(precision) %*% v))
  }
  expect_lifted_like_base(form, c(0.5, 2), order = 2L)
  for (code in alist(large * p + 1, solve(large * p, v), solve(large, p * v), as.matrix(large * p))) {
    f <- rlang::new_function(alist(p = ), call("sum", code))
    expect_error(pt_grad(f)(2), "60000 x 60000 dense", class = "retorch_error_lift")
  }
})

test_that("parameters fill the slot x, and other slots are refused", {
  expect_replayed_like_base({
    q@x <- p[1]^2 * q@x
    q %*% u
  })
  expect_error(pt_grad(function(p) sum((p * q)@x))(2), "tau * Q", fixed = TRUE, class = "retorch_error_lift")
})
