# A sparse lifted value. Its tensor holds only the entries of its `pattern`, a general matrix of the package Matrix that
# is stored by column. They are an ordinary vector, so they have derivatives of any order on any device.

# A sparse matrix of more elements is never made dense.
most_dense <- 1e7

pattern_of <- function(x) attr(x, "pattern")
is_sparse <- function(x) if (is_lifted(x)) !is.null(pattern_of(x)) else isS4(x) && inherits(x, "sparseMatrix")

general <- function(x) methods::as(methods::as(methods::as(x, "dMatrix"), "generalMatrix"), "CsparseMatrix")

new_sparse <- function(pattern, entries) {
  pattern@factors <- list()
  if (!is_lifted(entries)) {
    return(`@<-`(pattern, "x", as.double(entries)))
  }
  if (type_of(entries) == "complex") not_covered("a sparse matrix of complex numbers")
  kept <- c(list(dim = dim(pattern)), if (length(unlist(dimnames(pattern)))) list(dimnames = dimnames(pattern)))
  `attr<-`(new_lifted(tensor_of(entries), length(pattern), "double", kept), "pattern", pattern)
}

# Of a sparse matrix, lifted or not: its `pattern`, and the `entries` with their `rows`, `columns` and `places`.
triplets <- function(x) {
  pattern <- pattern_of(x) %||% general(x)
  entries <- if (is_lifted(x)) new_lifted(tensor_of(x), length(pattern@i), "double") else pattern@x
  rows <- pattern@i + 1L
  columns <- rep.int(seq_len(ncol(pattern)), diff(pattern@p))
  list(pattern = pattern, entries = entries, rows = rows, columns = columns, places = rows + nrow(x) * (columns - 1))
}

pattern_at <- function(places, dim, dimnames) {
  rows <- (places - 1) %% dim[[1L]] + 1
  Matrix::sparseMatrix(rows, (places - rows) / dim[[1L]] + 1, x = rep(1, length(places)), dims = dim, dimnames = dimnames)
}

# Zeros, where a position is 0.
picked <- function(x, where) {
  if (is_lifted(x)) taken(where, list(x), length(x)) else c(0, as.vector(x))[where + 1L]
}

summed_at <- function(entries, where, count) {
  sums <- compute("lifting.arrays.group_sums", as_lifted(entries), device_index(where), as.integer(count), FALSE)
  with_attributes(sums, list(dim = NULL))
}

require_small <- function(x) {
  if (is_sparse(x) && length(x) > most_dense) {
    name <- called_by_user() %||% the$run$name %||% "as.matrix"
    refuse(name, c(
      sprintf("`%s()` would make a sparse matrix of %d x %d dense.", name, nrow(x), ncol(x)),
      "That is done only up to 10 million elements. Products, sums, scaling, `t()` and `[` keep it sparse.",
      "Take parameters out where you can, as in `n * log(tau) + determinant(Q)$modulus` for that of `tau * Q`."
    ))
  }
}

densified <- function(x) {
  if (is.null(pattern_of(x))) {
    return(x)
  }
  require_small(x)
  if (is.null(the$run)) local_run(list(x))
  parts <- triplets(x)
  with_attributes(summed_at(parts$entries, parts$places, length(x)), attributes_of(x))
}

# For a function that only moves the numbers of `args[is_data]`. Matrix runs it on their positions.
sparse_moved <- function(f, args, is_data = seq_along(args) == 1L) {
  args[!is_data] <- read_values(args[!is_data])
  if (!holds(args)) {
    return(call_on(f, args))
  }
  parts <- list()
  numbered <- function(x, fill) {
    if (is.list(x) || is.null(x)) {
      return(if (!is.null(x)) lapply(x, numbered, fill))
    }
    if (!is_numbers(x)) not_covered("values that are not numbers")
    sparse <- if (is_sparse(x)) triplets(x)
    before <- sum(lengths(parts))
    part <- parts[[length(parts) + 1L]] <<- sparse$entries %||% as_operand(x)
    where <- fill(positions_of(part, before))
    if (is.null(sparse)) where else new_sparse(sparse$pattern, where)
  }
  run_on <- function(fill) {
    parts <<- list()
    call_on(f, replace(args, is_data, numbered(args[is_data], fill)))
  }
  numbers <- function(x) if (is_sparse(x)) general(x)@x else as.vector(x)
  # A sum of repeated entries, or a diagonal of ones, would pass for a position.
  if (!all(numbers(run_on(function(where) 0 * where + 2)) %in% c(0, 2, NA))) not_covered("entries that are repeated or implied")
  where <- run_on(function(where) where + 0)
  moved <- function(where) taken(where, parts, sum(lengths(parts)))
  if (is_sparse(where)) new_sparse(general(where), moved(numbers(where))) else moved(if (isS4(where)) as.matrix(where) else where)
}

sparse_t <- function(x) if (!is_sparse(x)) t(x) else if (is_lifted(x)) sparse_moved(Matrix::t, list(x)) else Matrix::t(x)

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
  fits <- if (is.matrix(other)) identical(dim(other), dim(sparse)) else length(other) && !length(sparse) %% length(other)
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
  as_side <- function(v, is_column) if (is_sparse(v) || length(dim(v)) == 2L) as_operand(v) else
    with_attributes(as_lifted(v), list(dim = if (is_column) c(length(v), 1L) else c(1L, length(v))))
  if (name == "crossprod" && !is.null(dim(x))) x <- sparse_t(as_operand_or_sparse(x))
  if (name == "tcrossprod" && !is.null(dim(y))) y <- sparse_t(as_operand_or_sparse(y))
  x <- if (is_sparse(x)) x else as_side(x, length(x) != NROW(y))
  y <- if (is_sparse(y)) y else as_side(y, length(y) == ncol(x))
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

as_operand_or_sparse <- function(x) if (is_sparse(x)) x else as_operand(x)

sparse_margins <- function(name, x) {
  parts <- triplets(x)
  margin <- if (startsWith(name, "row")) 1L else 2L
  sums <- summed_at(parts$entries, list(parts$rows, parts$columns)[[margin]], dim(x)[[margin]])
  with_attributes(if (endsWith(name, "Means")) sums / dim(x)[[3L - margin]] else sums, list(names = dimnames(x)[[margin]]))
}

sparse_kronecker <- function(x, y) {
  sides <- lapply(list(x, y), function(side) if (is_sparse(side)) side else as_sparse(as.matrix(as_operand(side))))
  ones <- lapply(sides, function(side) new_sparse(pattern <- triplets(side)$pattern, rep(1, length(pattern@i))))
  sparse_arithmetic(
    "*", sparse_moved(function(x) Matrix::kronecker(x, ones[[2L]]), sides[1L]),
    sparse_moved(function(y) Matrix::kronecker(ones[[1L]], y), sides[2L])
  )
}

as_sparse <- function(x) if (is_lifted(x)) sparse_moved(general, list(x)) else general(x)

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

# The scope's `@<-`.
set_slot <- function(object, name, value) {
  name <- as.character(substitute(name))
  if (!is_lifted(object) && (!is_lifted(value) || !isS4(object))) {
    if (!inherits(object, "Matrix")) stop_recording("it sets a slot")
    return(do.call(`@<-`, list(quote(object), name, quote(value))))
  }
  if (name != "x" || !inherits(object, "dMatrix") && !inherits(object, "ddiMatrix") || length(value) != length(object@x)) refuse_slot("@<-")
  if (is.null(the$run)) local_run(list(value))
  fill <- function(x) `@<-`(if (methods::.hasSlot(object, "factors")) `@<-`(object, "factors", list()) else object, "x", as.vector(x))
  tryCatch(sparse_moved(fill, list(value)), retorch_not_covered = function(condition) refuse_slot("@<-"))
}

refuse_slot <- function(name) {
  refuse(name, c(
    "A value on the device has no slots, and can fill only the whole slot `x` of a matrix of R's.",
    "Write `tau * Q`, `Matrix::sparseMatrix(i, j, x = values)`, `dim(Q)` or `as.vector(Q %*% u)`."
  ))
}

#' @export
`@.retorch_lifted` <- function(object, name) if (name == "Dim") dim(object) else refuse_slot("@")
