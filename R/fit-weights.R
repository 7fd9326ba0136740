# The weights of the rows.

# As in lm(), `weights` may be written in terms of the data's columns. One column is returned as its name.
weights_argument <- function(quosure, data) {
  code <- rlang::quo_get_expr(quosure)
  used <- intersect(all.vars(code), names(data))
  if (is.name(code) && length(used)) used else rlang::eval_tidy(quosure, if (length(used)) .subset(data, used))
}

# The `values`, and the name of their `column` if they are one.
read_weights <- function(weights, data) {
  marked <- names(Filter(is_case_weights, as.list(data)))
  if (is.null(weights) && length(marked) > 1L) {
    abort_retorch("argument", sprintf("%s all hold case weights.", quoted(marked, "`")), "Name one as `weights`.")
  }
  column <- if (rlang::is_string(weights)) weights else if (is.null(weights) && length(marked)) marked
  if (is.null(column)) {
    return(list(values = weights))
  }
  if (is.null(data)) abort_argument("weights", "numbers, since the data has no columns to name", weights)
  list(values = pick_columns(data, column, "data")[[1L]], column = column)
}

checked_weights <- function(values) {
  values <- plain_column(plain_values(values, user_call()))
  if (!is_r_numbers(values) || NCOL(values) > 1L) abort_argument("weights", "numbers, or the name of a column", values)
  bad <- values[!is.na(values) & (values < 0 | is.infinite(values))]
  if (length(bad)) abort_argument("weights", "finite and not negative", unname(bad[[1L]]))
  as.double(values)
}

with_weights <- function(rows, values) {
  if (is.null(values)) {
    return(rows)
  }
  if (is.null(rows$total)) {
    hint <- "Pass its data set, or let the loss read the weights from the batch's outcome."
    abort_retorch("argument", "The rows of a DataLoader or a stream cannot be matched with `weights`.", hint)
  }
  rows$weights <- checked_weights(values)
  if (length(values) != rows$total) {
    message <- sprintf("`weights` has %d values, but the data has %s.", length(values), count_of(rows$total, "row"))
    abort_retorch("shape", message, "Give one for each row. For one for each class, use `class_weights`.")
  }
  rows
}

validation_weights <- function(data, column) {
  if (is.null(column)) {
    return(NULL)
  }
  if (column %in% names(data)) {
    return(checked_weights(pick_columns(data, column, "validation")[[1L]]))
  }
  inform_retorch(sprintf("`validation` has no column `%s`, so its rows all have the same weight.", column))
  NULL
}

# For training further, when the fit had a vector of them and is given none.
earlier_weights <- function(seen, before) {
  if (!length(before) || anyNA(before)) {
    hint <- "Give `weights`, or `weights = NULL` for none."
    abort_retorch("argument", "The fit had `weights`, but has none for these rows.", hint, argument = "weights")
  }
  seen$weights[before]
}

checked_class_weights <- function(class_weights) {
  values <- c(unlist(class_weights))
  is_named <- rlang::is_named(values) && !anyDuplicated(names(values))
  if (length(values) && !(is_named && is.numeric(values) && all(is.finite(values) & values >= 0))) {
    wanted <- "finite numbers of 0 or more that are named by level, as in `c(no = 1, yes = 5)`"
    abort_argument("class_weights", wanted, values)
  }
  if (length(values)) values + 0
}
