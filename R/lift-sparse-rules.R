# What keeps a sparse matrix sparse in lifted code. Any other rule gets a dense one.

sparse_t <- function(x) if (is_sparse(x)) sparse_moved(Matrix::t, list(x)) else t(as_operand(x))

# NULL if the zeros do not stay.
sparse_arithmetic <- function(symbol, x, y) {
  operator <- baseenv()[[symbol]]
  if (missing(y)) {
    return(new_sparse(pattern_of(x), operator(triplets(x)$entries)))
  }
  is_each <- c(is_sparse(x), is_sparse(y))
  if (all(is_each) && symbol %in% c("+", "-", "*") && identical(dim(x), dim(y))) {
    sides <- lapply(list(x, y), triplets)
    places <- sort(union(sides[[1L]]$places, sides[[2L]]$places))
    entries <- lapply(sides, function(side) picked(side$entries, match(places, side$places, 0L)))
    labels <- Find(function(each) length(unlist(each)), list(dimnames(x), dimnames(y)))
    return(new_sparse(pattern_at(places, dim(x), labels), do.call(operator, entries)))
  }
  if (all(is_each) || !(symbol == "*" || (symbol %in% c("/", "^") && is_each[[1L]]))) {
    return(NULL)
  }
  sparse <- if (is_each[[1L]]) x else y
  other <- as_operand(if (is_each[[1L]]) y else x)
  fits <- if (is.matrix(other)) identical(dim(other), dim(sparse)) else isTRUE(length(sparse) %% length(other) == 0)
  if (fits && is_numbers(other) && !has_class(other) && isTRUE(all(operator(0, other) == 0))) {
    parts <- triplets(sparse)
    by <- picked(other, if (length(other) == 1L) 1L else (parts$places - 1) %% length(other) + 1)
    new_sparse(parts$pattern, operator(parts$entries, by))
  }
}

sparse_product <- function(name, x, y = NULL, ...) {
  y <- y %||% x
  if (!is_numbers(x) || !is_numbers(y)) not_covered("values that are not numbers")
  # A vector is the column or the row that fits.
  as_side <- function(v, is_column) {
    shape <- if (is_column) c(length(v), 1L) else c(1L, length(v))
    with_attributes(as_lifted(v), list(dim = shape))
  }
  if (name == "crossprod" && length(dim(x)) == 2L) x <- sparse_t(x)
  if (name == "tcrossprod" && length(dim(y)) == 2L) y <- sparse_t(y)
  if (length(dim(x)) != 2L) x <- as_side(x, length(x) != nrow(y))
  if (length(dim(y)) != 2L) y <- as_side(y, length(y) == ncol(x))
  if (ncol(x) != nrow(y)) {
    abort_in_rule("shape", sprintf("The matrices are non-conformable: %d columns and %d rows.", ncol(x), nrow(y)))
  }
  labels <- list(rownames(x), colnames(y))
  if (is_sparse(x) && is_sparse(y)) {
    left <- triplets(x)
    right <- triplets(y)
    # Each entry on the right meets a whole column on the left.
    counts <- diff(left$pattern@p)[right$rows]
    from_left <- sequence(counts, left$pattern@p[right$rows] + 1L)
    from_right <- rep.int(seq_along(counts), counts)
    targets <- left$rows[from_left] + nrow(x) * (right$columns[from_right] - 1)
    places <- sort(unique(targets))
    terms <- picked(left$entries, from_left) * picked(right$entries, from_right)
    sums <- if (length(terms)) summed_at(terms, match(targets, places), length(places))
    return(new_sparse(pattern_at(places, c(nrow(x), ncol(y)), labels), sums))
  }
  is_left <- is_sparse(x)
  parts <- triplets(if (is_left) x else y)
  product <- compute(
    "lifting.arrays.sparse_product", as_lifted(parts$entries), device_index(parts$rows), device_index(parts$columns),
    as_lifted(if (is_left) y else x), if (is_left) nrow(x) else ncol(y), is_left
  )
  with_labels(product, labels)
}

sparse_margins <- function(name, x) {
  parts <- triplets(x)
  margin <- if (startsWith(name, "row")) 1L else 2L
  sums <- summed_at(parts$entries, list(parts$rows, parts$columns)[[margin]], dim(x)[[margin]])
  if (endsWith(name, "Means")) sums <- sums / dim(x)[[3L - margin]]
  with_attributes(sums, list(names = dimnames(x)[[margin]]))
}

sparse_kronecker <- function(x, y) {
  sides <- lapply(list(x, y), function(side) if (is_sparse(side)) side else sparse_moved(general, list(side)))
  ones <- lapply(sides, function(side) new_sparse(pattern <- triplets(side)$pattern, rep(1, length(pattern@i))))
  sparse_arithmetic(
    "*", sparse_moved(function(x) Matrix::kronecker(x, ones[[2L]]), sides[1L]),
    sparse_moved(function(y) Matrix::kronecker(ones[[1L]], y), sides[2L])
  )
}

# The result of the rule `name`, or NULL if that needs a dense matrix.
sparse_result <- function(name, args) {
  x <- args[[1L]]
  is_alone <- length(args) == 1L
  keeps_zeros <- is_alone && name %in% c("abs", "sqrt", "expm1", "log1p", "sin", "tanh")
  if (name %in% c("%*%", "crossprod", "tcrossprod")) {
    call_on(sparse_product, c(list(name), args))
  } else if (name %in% c("+", "-", "*", "/", "^") || keeps_zeros) {
    call_on(sparse_arithmetic, c(list(name), unname(args)))
  } else if (name %in% c("cbind", "rbind") && !any_is(args, function(each) is.null(dim(each)) || is.list(each))) {
    sparse_moved(baseenv()[[name]], args, TRUE)
  } else if (name %in% c("t", "diag", "dimnames<-", "rownames<-", "colnames<-") && is_sparse(x)) {
    sparse_moved(get(name, asNamespace("Matrix")), args)
  } else if (name == "diag<-" && is_sparse(x) && nrow(x) == ncol(x)) {
    off_diagonal <- sparse_moved(function(x) Matrix::drop0(Matrix::`diag<-`(x, 0)), list(x))
    off_diagonal + sparse_moved(function(value) Matrix::Diagonal(nrow(x), value), args[2L])
  } else if (name %in% c("kronecker", "%x%") && length(args) == 2L && is.null(names(args))) {
    sparse_kronecker(x, args[[2L]])
  } else if (is_alone && name %in% c("rowSums", "colSums", "rowMeans", "colMeans")) {
    sparse_margins(name, x)
  } else if (is_alone) {
    switch(name, sum = sum(triplets(x)$entries), mean = sum(x) / length(x), drop = if (all(dim(x) > 1L)) x,
           isSymmetric = Matrix::isSymmetric(read_values(x)))
  }
}

# The functions of Matrix that only move numbers, with the arguments that hold those.
sparse_makers <- c(
  Diagonal = "x", sparseMatrix = "x", bandSparse = "diagonals", bdiag = "", forceSymmetric = "x", tril = "x",
  triu = "x", band = "x", Matrix = "data"
)

matrix_rule <- function(key, f) {
  data <- if (startsWith(key, "Matrix::")) sparse_makers[substring(key, 9L)]
  if (length(data) && !is.na(data)) {
    rule(deep = TRUE, function(...) {
      args <- as.list(match.call(f, as.call(c(quote(f), list(...)))))[-1L]
      sparse_moved(f, args, !nzchar(data) | rlang::names2(args) == data)
    })
  }
}

# `as()`, to a class that says only how the same numbers are stored.
is_sparse_cast <- function(args) {
  classes <- c("sparseMatrix", "CsparseMatrix", "TsparseMatrix", "generalMatrix", "dMatrix", "dgCMatrix")
  length(args) == 2L && is_lifted(args[[1L]]) && is.matrix(args[[1L]]) && isTRUE(args[[2L]] %in% classes)
}
