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
  columns <- (places - rows) / dim[[1L]] + 1
  Matrix::sparseMatrix(rows, columns, x = rep(1, length(places)), dims = dim, dimnames = dimnames)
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
    name <- called_by_user(the$run$name %||% "as.matrix")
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
  twos <- run_on(function(where) 0 * where + 2)
  if (!all(numbers(twos) %in% c(0, 2, NA))) not_covered("entries that are repeated or implied")
  where <- run_on(function(where) where + 0)
  moved <- function(where) taken(where, parts, sum(lengths(parts)))
  if (is_sparse(where)) new_sparse(general(where), moved(numbers(where))) else
    moved(if (isS4(where)) as.matrix(where) else where)
}

# The scope's `@<-`.
set_slot <- function(object, name, value) {
  name <- as.character(substitute(name))
  if (!is_lifted(object) && (!is_lifted(value) || !isS4(object))) {
    if (!inherits(object, "Matrix")) stop_recording("it sets a slot")
    return(do.call(`@<-`, list(quote(object), name, quote(value))))
  }
  if (name != "x" || !inherits(object, "dMatrix") || length(value) != length(object@x)) refuse_slot("@<-")
  if (is.null(the$run)) local_run(list(value))
  fill <- function(x) `@<-`(object, "x", as.vector(x))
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
