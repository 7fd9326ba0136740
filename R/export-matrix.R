#' The matrix that a fit makes of new data
#'
#' Gives the numbers that `predict()` starts from, and that a file from [pt_export()] takes. Factors are coded and the
#' formula's terms or the recipe are computed as in training. The fit's own standardisation is not applied yet.
#'
#' Unlike the matrix of `lm()`, it has no intercept, so the first factor has a column for each of its levels. If the
#' formula has offsets, their sum is the last column, `(offset)`. Dates are counted in days and times in seconds, both
#' since 1970. A row for which `predict()` gives `NA` is kept, and is filled with `NA`.
#'
#' For a fit of [pt_mlp()], a factor is one column, which numbers the levels of training from 1. A missing value or an
#' unseen level is NaN, and the rest of its row is kept.
#'
#' @inheritParams predict.retorch_fit
#' @param ... Not used, except that `data` and `newdata` are taken for `new_data`.
#' @return A numeric matrix with a row for each row of `new_data`, and a distinct name for each column. For a fit of
#'   images or other arrays, it is an array.
#' @examplesIf pt_is_ready()
#' fit <- pt_fit(nn$Linear, Sepal.Length ~ log(Petal.Length) + Species, iris)
#' model.matrix(fit, iris[c(1, 51, 101), ])
#' @exportS3Method stats::model.matrix
model.matrix.retorch_fit <- function(object, new_data, ..., unseen = "error") {
  if (!all(rlang::names2(list(...)) %in% c("data", "newdata"))) abort_argument("...", "empty")
  if (missing(new_data)) {
    new_data <- if (...length()) ..1 else abort_argument("new_data", "given, since a fit does not keep its data")
  }
  check_choice(unseen, c("error", "na"))
  fit <- as_current(object)
  if (length(fit$scalings) > 1L) abort_argument("object", "a fit with one input, since several make no single matrix")
  rows <- prediction_rows(fit, new_data, unseen)
  if (!is.null(rows$stream)) abort_argument("new_data", "data in memory, such as one batch")
  values <- as_doubles(rows$inputs[[1L]])
  columns <- matrix_columns(fit, rows$inputs[[1L]])
  if (!is.null(fit$frame$offset)) values <- cbind(values, as.double(rows$offset))
  if (is.matrix(values)) dimnames(values) <- list(NULL, columns)
  some_rows(values, match(seq_len(rows$total), rows$numbers))
}

as_doubles <- function(part) {
  if (is.factor(part)) part <- as.integer(part) - 1L
  if (inherits(part, "torch.Tensor")) part <- as.array(part)
  if (length(dim(part)) == 2L) part <- as.matrix(part)
  `dim<-`(as.double(part), if (length(dim(part)) > 1L) dim(part))
}

# `values` is the fit's input for some rows, or NULL. There are no names if the input is not known to be a matrix.
matrix_columns <- function(fit, values) {
  names <- if (is.null(fit$frame)) {
    array_columns(fit, values)
  } else {
    c(frame_columns(fit$frame, colnames(values)), if (!is.null(fit$frame$offset)) "(offset)")
  }
  make.unique(as.character(names))
}

array_columns <- function(fit, values) {
  known <- unlist(if (length(fit$codings)) fit$codings[[1L]]$columns)
  # An array has a center for each channel, or one in all.
  centers <- if (is.null(fit$scalings[[1L]]$shape)) length(fit$scalings[[1L]]$center) else 0L
  wanted <- max(length(known), if (centers > 1L) centers)
  width <- if (is.null(values)) wanted else if (length(dim(values)) == 2L) ncol(values)
  if (wanted && length(width) && width != wanted) {
    abort_retorch("shape", sprintf("The fit takes %d columns, but the data has %d.", wanted, width))
  }
  if (length(known)) known else sprintf("x%d", seq_len(width %||% 0L))
}

# `labels` has the term of each column, if there are rows to show it. Only they tell how wide a matrix column is.
frame_columns <- function(frame, labels) {
  names <- columns_by_term(frame, labels)
  if (sum(lengths(names)) == frame$width) unlist(names) else labels %||% sprintf("x%d", seq_len(frame$width))
}

# `spelt` is how each plain term is written.
columns_by_term <- function(frame, labels, spelt = frame$labels) {
  withr::local_options(contrasts = frame$contrasts %||% getOption("contrasts"))
  names <- as.list(spelt)
  for (i in which(frame$is_plain & frame$labels %in% names(frame$types) & is.null(frame$mlp))) {
    type <- frame$types[[frame$labels[[i]]]]
    if (type$kind == "levels") {
      contrasts <- stats::contrasts(stand_in_factor(type))
      names[[i]] <- paste0(names[[i]], colnames(contrasts) %||% seq_len(ncol(contrasts)))
    }
  }
  for (i in which(frame$is_plain & frame$labels %in% names(frame$matrix_columns))) {
    inner <- frame$matrix_columns[[frame$labels[[i]]]]
    if (length(inner) > 1L) names[[i]] <- paste0(names[[i]], inner)
  }
  if (!is.null(frame$terms)) {
    matrix <- stand_in_matrix(frame$terms, stand_ins(frame))
    of_term <- function(i) as.character(colnames(matrix)[attr(matrix, "assign") == i])
    names[!frame$is_plain] <- lapply(seq_len(sum(!frame$is_plain)), of_term)
  }
  if (length(labels)) {
    widths <- tabulate(match(labels, frame$labels), length(names))
    for (i in which(widths != lengths(names))) names[[i]] <- sprintf("%s%d", spelt[[i]], seq_len(widths[[i]]))
  }
  names
}

# For each variable of the terms, values that tell all about it: each level, or 0 and then 1 in each column.
stand_ins <- function(frame) {
  types <- c(frame$term_types, frame$types)
  if (!is.null(frame$mlp)) types <- types[!names(types) %in% coded_variables(frame)]
  stand_in <- function(class, name) {
    if (length(types[[name]]$levels)) {
      stand_in_factor(types[[name]])
    } else if (startsWith(class, "nmatrix.")) {
      `colnames<-`(rbind(0, diag(as.integer(substring(class, 9L)))), frame$matrix_columns[[name]])
    } else {
      if (class == "logical") c(FALSE, TRUE) else c(0, 1)
    }
  }
  classes <- attr(frame$terms, "dataClasses")
  Map(stand_in, classes, names(classes))
}

# With a row for each combination of the values of the `varied` variables. A fit of version 1, or of another locale,
# may name its variables otherwise. It then has no such matrix, and its columns are numbered.
stand_in_matrix <- function(terms, variables, varied = FALSE) {
  rows <- expand.grid(lapply(ifelse(rep_len(varied, length(variables)), vapply(variables, NROW, 0L), 1L), seq_len))
  variables <- structure(as_frame(Map(some_rows, variables, rows), nrow(rows)), terms = terms)
  tryCatch(stats::model.matrix(terms, variables), error = function(error) NULL)
}

stand_in_factor <- function(type) with_two_levels(typed_factor(seq_len(max(length(type$levels), 2L)), type))
