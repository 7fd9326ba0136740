# svd(), eigen(), triangular systems, norm() and fft() in lifted code.
# nolint start: object_name_linter.

as_lifted_matrix <- function(x) as.matrix(as_lifted(x))

abort_in_rule <- function(kind, message, ...) abort_retorch(kind, message, ..., call = the$run$call)

as_number <- function(value, name = deparse(substitute(value))) {
  if (!(is.numeric(value) || is.logical(value)) || length(value) != 1L || is.na(value) || value < 0) {
    abort_in_rule("argument", sprintf("`%s` must be one number, 0 or more, not %s.", name, shown_value(value)))
  }
  as.double(value)
}

as_flag <- function(value, name = deparse(substitute(value))) {
  if (!is.atomic(value) || length(value) != 1L || is.na(as.logical(value))) {
    abort_in_rule("argument", sprintf("`%s` must be TRUE or FALSE, not %s.", name, shown_value(value)))
  }
  as.logical(value)
}

require_matrix <- function(x, name = deparse(substitute(x))) {
  if (length(dim(x)) != 2L) abort_in_rule("shape", sprintf("`%s` must be a matrix.", name), "`as.matrix()` makes one.")
}

require_real <- function(...) {
  if (any(vapply(list(...), type_of, "") == "complex")) not_covered("complex numbers")
}

lifted_svd <- function(x, nu = min(dim(x)), nv = min(dim(x))) {
  x <- as_lifted_matrix(x)
  parts <- compute("arrays.decompositions.svd", x, as_number(nu), as_number(nv))
  rlang::set_names(parts, c("d", "u", "v"))[c(TRUE, nu > 0, nv > 0)]
}

lifted_eigen <- function(x, symmetric, only.values = FALSE, EISPACK = FALSE) {
  declared <- if (!missing(symmetric)) as_flag(symmetric)
  parts <- compute("arrays.decompositions.eigen", as_lifted_matrix(x), declared, as_flag(only.values))
  result <- list(values = parts[[1L]], vectors = if (!only.values) parts[[2L]])
  if (only.values) result else structure(result, class = "eigen")
}

solved_triangle <- function(triangle, x, k, upper.tri, transpose) {
  require_real(triangle, x)
  sides <- lapply(list(triangle, x), as_lifted_matrix)
  settings <- list(as_number(k), as_flag(upper.tri), as_flag(transpose))
  solution <- do.call(compute, c("arrays.decompositions.solve_triangular", sides, settings))
  if (is.matrix(x)) solution else with_attributes(solution, list(dim = NULL))
}

lifted_chol2inv <- function(x, size = NCOL(x)) {
  require_real(x)
  compute("arrays.decompositions.cholesky_inverse", as_lifted_matrix(x), as_number(size))
}

lifted_norm <- function(x, type = "O") {
  if (!is.character(type) || !length(type)) {
    abort_in_rule("argument", sprintf("`type` must be a string, not %s.", shown_value(type)))
  }
  if (!identical(type, "2")) require_matrix(x)
  compute("arrays.decompositions.norm", as_lifted_matrix(x), type[[1L]])
}

fourier_rule <- function(by_column) {
  rule(data = "z", function(z, inverse = FALSE) {
    if (by_column) require_matrix(z)
    z <- as_lifted(z)
    with_attributes(compute("arrays.decompositions.fft", z, as_flag(inverse), by_column), attributes_of(z))
  })
}

decomposition_rules <- function() {
  list(
    svd = rule(lifted_svd, "x", heavy = TRUE),
    eigen = rule(lifted_eigen, "x", heavy = TRUE),
    backsolve = rule(
      function(r, x, k = NCOL(r), upper.tri = TRUE, transpose = FALSE) solved_triangle(r, x, k, upper.tri, transpose),
      data = c("r", "x"), heavy = TRUE
    ),
    forwardsolve = rule(
      function(l, x, k = NCOL(l), upper.tri = FALSE, transpose = FALSE) solved_triangle(l, x, k, upper.tri, transpose),
      data = c("l", "x"), heavy = TRUE
    ),
    chol2inv = rule(lifted_chol2inv, "x", heavy = TRUE),
    norm = rule(lifted_norm, "x", gives_number = TRUE),
    fft = fourier_rule(FALSE),
    mvfft = fourier_rule(TRUE)
  )
}

# nolint end
