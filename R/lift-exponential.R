# Matrix::expm() in lifted code, which gives an ordinary matrix.

lifted_expm <- function(x) {
  require_real(x)
  if (length(dim(x)) != 2L || nrow(x) != ncol(x)) abort_in_rule("shape", "`x` must be a square matrix.")
  with_attributes(compute("arrays.exponential.expm", x), list(dimnames = dimnames(x)))
}
