# crossprod() and tcrossprod() dispatch from R 4.4 on.

#' @export
#' @method crossprod torch.Tensor
crossprod.torch.Tensor <- function(x, y = NULL, ...) {
  helper("arrays.linear_algebra.cross_product", x, y, FALSE, call = generic_call("crossprod"))
}

#' @export
#' @method tcrossprod torch.Tensor
tcrossprod.torch.Tensor <- function(x, y = NULL, ...) {
  helper("arrays.linear_algebra.cross_product", x, y, TRUE, call = generic_call("tcrossprod"))
}

#' @export
solve.torch.Tensor <- function(a, b = NULL, tol = NULL, ...) {
  helper("arrays.linear_algebra.solve", a, b, tol, call = generic_call("solve"))
}

#' @export
chol.torch.Tensor <- function(x, pivot = FALSE, ...) {
  if (!isFALSE(pivot)) {
    abort_retorch(
      "argument", "PyTorch has no pivoted Cholesky factor.", "Use `chol(as.matrix(x), pivot = TRUE)`.",
      call = generic_call("chol")
    )
  }
  helper("arrays.linear_algebra.cholesky", x, call = generic_call("chol"))
}

#' @export
determinant.torch.Tensor <- function(x, logarithm = TRUE, ...) {
  parts <- helper("arrays.linear_algebra.determinant", x, logarithm, call = generic_call("determinant"))
  attr(parts$modulus, "logarithm") <- logarithm
  structure(parts, class = "det")
}
