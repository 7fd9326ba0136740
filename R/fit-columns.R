# The columns of a data frame as people read them in: checked, and coded the same way in training and afterwards.
# A column of numbers has no `type`. Any other has a list whose `kind` is levels, date, time, duration or text.

# As a list, since a data frame of 20,000 columns is slow to change. `types` are those of training, if it is over.
pick_columns <- function(data, wanted, label, types = NULL) {
  if (is_c_locale()) names(data) <- spelled_as(names(data), wanted)
  absent <- wanted[!wanted %in% names(data)]
  if (length(absent)) {
    message <- sprintf("`%s` has no column %s.", label, quoted(absent, "`"))
    abort_retorch("argument", message, paste0("It has ", toString(names(data), width = 200), "."), column = absent)
  }
  twice <- if (anyDuplicated(names(data))) intersect(wanted, names(data)[duplicated(names(data))])
  if (length(twice)) {
    abort_retorch("argument", sprintf("`%s` has two columns named `%s`.", label, twice[[1L]]), column = twice)
  }
  columns <- .subset(data, wanted)
  # A double has too few digits for a code of 64 bits.
  for (name in wanted[vapply(columns, inherits, TRUE, "integer64")]) {
    is_long <- isTRUE(types[[name]]$kind %in% c("levels", "text")) && any(abs(columns[[name]]) >= 2^53, na.rm = TRUE)
    if (is_long) columns[[name]] <- as.character(columns[[name]])
  }
  columns <- lapply(columns, plain_column)
  for (name in wanted[!vapply(columns, is.atomic, TRUE)]) abort_column(name, "is a list", "Unnest it, or leave it out.")
  columns
}

# Numbers and text with labels, units or 64 bits are plain ones to a model, and missing wherever is.na() says so.
plain_column <- function(column) {
  if (!is.object(column)) {
    return(column)
  }
  if (inherits(column, "POSIXlt")) column <- as.POSIXct(column)
  if (is.factor(column) && anyNA(levels(column))) levels(column)[is.na(levels(column))] <- "<NA>"
  if (!is.null(dim(column)) || !(is.numeric(column) || is.character(column))) {
    return(column)
  }
  replace(if (is.numeric(column)) as.double(column) else as.vector(unclass(column)), is.na(column), NA)
}

is_case_weights <- function(column) inherits(column, "hardhat_case_weights")

refuse_case_weights <- function(columns) {
  for (name in names(Filter(is_case_weights, as.list(columns)))) {
    abort_column(name, "holds case weights, which are no predictor", "Leave it out, and give it as `weights`.")
  }
}

# Whether each of `count` rows has NA in one of `parts`, which may be R's or tensors.
has_missing <- function(parts, count) {
  is_missing <- logical(count)
  for (part in parts) {
    if (!is.object(part) && !anyNA(part)) next
    if (inherits(part, "torch.Tensor")) {
      is_missing <- is_missing | as.vector(fit_helper("training.data.rows.missing_rows", list(part)))
    } else if (is_sparse_matrix(part)) {
      is_missing[part@i[is.na(part@x)] + 1L] <- TRUE
    } else if (is.data.frame(part)) {
      is_missing <- is_missing | has_missing(part, count)
    } else if (is.atomic(part) && (is.object(part) || anyNA(part))) {
      gaps <- is.na(part)
      is_missing <- is_missing | if (length(gaps) > count) rowSums(matrix(gaps, count)) > 0 else as.vector(gaps)
    }
  }
  is_missing
}

some_rows <- function(x, rows) {
  if (length(dim(x)) < 2L) x[rows] else do.call(`[`, c(list(x, rows), rep(TRUE, length(dim(x)) - 1L), drop = FALSE))
}

abort_column <- function(name, problem, hint, kind = "dtype") {
  abort_retorch(kind, sprintf("Column `%s` %s.", name, problem), hint, column = name)
}

# `is_bare` says that the column is a predictor as it stands, and not only through a function of it. `is_coded`
# says that levels reach the model as codes, so that there may be any number. `column` may stand for more `rows`.
column_type <- function(column, name, is_bare, is_coded = FALSE, rows = length(column)) {
  if (is.factor(column) || is.character(column)) {
    return(if (inherits(column, "AsIs")) levels_type(column) else type_of_labels(column, name, is_bare, is_coded, rows))
  }
  if (inherits(column, c("Date", "POSIXct", "difftime"))) {
    return(time_type(column))
  }
  if (!is_r_numbers(column)) abort_column(name, paste("is of class", class(column)[[1L]]), "Make numbers of it.")
}

type_of_labels <- function(column, name, is_bare, is_coded, rows) {
  type <- levels_type(column)
  values <- as_utf8(check_encoding(type$levels, name))
  is_text <- is.character(column)
  is_distinct <- is_nearly_distinct(values, rows)
  if ((is_text || is_distinct) && (is_bare || is_iso_throughout(values)) && is_iso_mostly(values)) {
    return(iso_type(values, name))
  }
  most <- if (is_coded) Inf else most_levels
  problem <- free_text_problem(values, rows) %||% if (is_text) text_problem(values, rows, most)
  if (!is_bare) {
    return(if (is_text && length(problem)) list(kind = "text") else type)
  }
  if (!is.ordered(column)) {
    refuse_column(name, problem)
    warn_of_column(name, measure_problem(values) %||% if (is_distinct) identifier_problem(values, rows))
  }
  warn_of_column(name, twin_problem(values))
  type
}

# `types` is named, and lacks the columns of numbers. `...` goes to code_levels().
code_columns <- function(columns, types, unseen, is_coded = FALSE, ...) {
  code <- function(column, type, name) {
    # A column of nothing but NA may have been read as any type.
    is_empty <- anyNA(column) && is.null(dim(column)) && all(is.na(column))
    if (is_empty) column <- rep(missing_like(type), length(column))
    switch(type$kind %||% "numbers",
      levels = code_levels(column, type, name, unseen, is_coded, ...),
      text = check_encoding(level_text(column), name),
      numbers = code_numbers(column, name),
      code_times(column, type, name)
    )
  }
  places <- match(names(columns), names(types))
  for (i in seq_along(columns)) {
    is_ready <- is.na(places[[i]]) && is.double(columns[[i]]) && !is.object(columns[[i]])
    if (is_ready) next
    columns[[i]] <- code(columns[[i]], if (!is.na(places[[i]])) types[[places[[i]]]], names(columns)[[i]])
  }
  columns
}

code_numbers <- function(column, name) {
  # Digits alone can be read in only one way, and so can "TRUE".
  if (is.character(column) && all(column %in% c("TRUE", "FALSE", NA))) storage.mode(column) <- "logical"
  if (is.character(column) && all(has_pattern(column, "^-?[0-9]+$") | is.na(column))) storage.mode(column) <- "double"
  if (!is_r_numbers(column)) {
    what <- if (is.character(column) || is.factor(column)) "text" else paste("a", class(column)[[1L]])
    problem <- sprintf("held numbers in training, and now holds %s, such as %s", what, odd_text(as.character(column)))
    abort_column(name, problem, "Read it as numbers.")
  }
  if (is.double(column)) column else column + 0
}
