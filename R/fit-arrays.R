# Arrays, tensors and data sets as the rows of a fit. Each input has a `coding`: its name, and its levels or columns.

# `y` is NULL if `x` holds the outcome. For a prediction, `inputs` is the number of parts that are not the outcome.
array_rows <- function(x, y, inputs = NULL) {
  unpacked <- if (is_dataset(x)) fit_helper("training.data.rows.unpack", x)
  if (!is.null(unpacked) && !is.null(y)) abort_argument("y", "left out, since the data set holds the outcome")
  if (!is.null(unpacked) && !length(unpacked$parts)) {
    return(stream_rows(x, unpacked, inputs))
  }
  parts <- if (is.null(unpacked)) as_parts(list(x)) else unpacked_parts(unpacked)
  if (!length(parts)) abort_retorch("argument", "There is nothing in the data.")
  parts <- lapply(parts, as_input)
  count <- NROW(parts[[1L]])
  for (i in which(vapply(parts, NROW, 0) != count)) {
    label <- if (nzchar(rlang::names2(parts)[[i]])) quoted(names(parts)[[i]], "`") else paste("Part", i)
    message <- sprintf("%s has %s, but the first has %d.", label, count_of(NROW(parts[[i]]), "row"), count)
    abort_retorch("shape", message, "The first dimension of every part counts its rows.")
  }
  rows <- list(inputs = parts, numbers = seq_len(count), total = count, is_data_set = !is.null(unpacked))
  if (is.null(y) && length(parts) > (inputs %||% 1L)) {
    place <- outcome_place(rlang::names2(parts))
    rows$inputs <- parts[-place]
    y <- if (is.null(inputs)) parts[[place]]
    rows$all_parts <- parts
  }
  if (!is.null(inputs)) {
    return(rows)
  }
  if (is.null(y)) {
    hint <- "Give `y`, or a data set whose batches end in the outcome. For an autoencoder, `y` is `x`."
    abort_retorch("argument", "The data has no outcome to learn.", hint)
  }
  rows$outcomes <- lapply(given_outcomes(y, count), function(part) {
    if (inherits(part, "Surv")) as_survival(part) else as_classes_if_labels(part)
  })
  rows
}

# A sparse Matrix stays sparse, in the one form whose slots has_missing() reads.
as_input <- function(part) {
  if (!is_sparse_matrix(part)) {
    return(as_r_or_tensor(part))
  }
  Reduce(methods::as, c("CsparseMatrix", "generalMatrix", "dMatrix"), part)
}

is_sparse_matrix <- function(x) isS4(x) && inherits(x, "sparseMatrix")

input_columns <- function(part) {
  if (is_sparse_matrix(part)) {
    return(as.character(if (!anyDuplicated(colnames(part))) colnames(part)))
  }
  attr(part, "columns", TRUE) %||% column_names(part)
}

# Codes are a factor again, and a tensor's columns keep their names in an attribute.
unpacked_parts <- function(unpacked) {
  restore <- function(part, coding) {
    if (length(coding$levels)) {
      levels <- as.character(coding$levels)
      return(factor(levels, levels, ordered = coding$is_ordered)[as.vector(part) + 1L])
    }
    if (coding$is_survival) {
      return(structure(as.array(part), is_survival = TRUE))
    }
    `attr<-`(part, "columns", as.character(unlist(coding$columns)))
  }
  stats::setNames(Map(restore, unpacked$parts, unpacked$codings), record_names(unpacked$codings))
}

# Data that Python reads batch by batch. Its rows can be numbered only if it has an index.
stream_rows <- function(x, unpacked, inputs) {
  codings <- lapply(unpacked$codings, as_record)
  if (length(codings) > (inputs %||% 1L)) codings <- codings[-outcome_place(record_names(codings))]
  list(
    stream = x, numbers = if (!is.null(unpacked$rows)) seq_len(unpacked$rows), total = unpacked$rows, codings = codings,
    targets = if (is.null(inputs)) lapply(fit_helper("training.data.rows.targets_of", x), as_record), is_data_set = TRUE
  )
}

coding_of <- function(part, name) {
  coding <- list(name = name, levels = character(), columns = input_columns(part))
  if (is.factor(part)) coding[c("levels", "is_ordered")] <- list(levels(part), is.ordered(part))
  if (is.array(part) && length(dim(part)) > 2L) coding$dimnames <- unname(dimnames(part)[-1L])
  coding
}

# `rows`, with its inputs in the order and the coding of the training data's.
like_codings <- function(rows, codings, unseen) {
  if (!length(codings)) {
    return(rows)
  }
  if (!is.null(rows$stream)) {
    rows <- with_stream_levels(rows, codings)
    check_stream_codings(rows$codings, codings)
    return(rows)
  }
  wanted <- record_names(codings)
  parts <- rows$all_parts %||% rows$inputs
  parts <- if (all(nzchar(wanted) & wanted %in% names(parts))) parts[wanted] else in_order(rows$inputs, wanted)
  rows$inputs <- stats::setNames(Map(like_coding, parts, codings, unseen), wanted)
  with_mlp(rows, codings[[1L]]$mlp)
}

# Those that have a name of the training data's go by it, and the others in order.
in_order <- function(parts, wanted) {
  if (length(parts) != length(wanted)) {
    names <- if (all(nzchar(wanted))) sprintf(" (%s)", quoted(wanted, "`")) else ""
    takes <- paste0(count_of(length(wanted), "input"), names)
    abort_retorch("argument", sprintf("The model takes %s, but the data has %d.", takes, length(parts)))
  }
  places <- match(wanted, rlang::names2(parts), incomparables = "")
  places[duplicated(places)] <- NA
  parts[replace(places, is.na(places), setdiff(seq_along(parts), places))]
}

like_coding <- function(part, coding, unseen) {
  name <- if (nzchar(coding$name)) coding$name else "x"
  if (length(coding$dimnames) && is.array(part)) part <- like_dimnames(part, coding$dimnames)
  has_levels <- is.factor(part) && length(coding$levels)
  if (has_levels) code_levels(part, coding, name, unseen) else like_columns(part, coding$columns, name)
}

# An array's channels go by name too, if they have the names of training in another order.
like_dimnames <- function(part, wanted) {
  place <- function(own, wanted) {
    if (length(wanted) && setequal(own, wanted) && !anyDuplicated(own) && !anyDuplicated(wanted)) wanted else TRUE
  }
  own <- unname(dimnames(part)[-1L])
  if (length(own) != length(wanted) || identical(own, wanted)) {
    return(part)
  }
  do.call(`[`, c(list(part, TRUE), Map(place, own, wanted), drop = FALSE))
}

# Columns whose names have nothing in common go by position.
like_columns <- function(part, wanted, name) {
  own <- input_columns(part)
  if (identical(own, wanted) || !any(own %in% wanted)) {
    return(part)
  }
  absent <- setdiff(wanted, own)
  if (length(absent)) {
    message <- sprintf("`%s` has no column `%s`.", name, absent[[1L]])
    abort_retorch("argument", message, "To go by position, drop the names with `unname()`.", column = absent)
  }
  part[, match(wanted, own), drop = FALSE]
}

# A stream cannot be coded again, so it has to agree.
check_stream_codings <- function(given, trained) {
  differs <- function(own, wanted) {
    (length(own$levels) && length(wanted$levels) && !identical(own$levels, wanted$levels)) ||
      (any(own$columns %in% wanted$columns) && !identical(own$columns, wanted$columns))
  }
  if (length(given) == length(trained) && any(mapply(differs, given, trained))) {
    hint <- "Give `factor()` the same `levels`, and put the columns in the same order. Data in memory needs neither."
    abort_retorch("argument", "The data set has other levels, classes or columns than the training data.", hint)
  }
}
