# The columns of a data frame as people read them in: checked, and coded the same way in training and afterwards.
# A column of numbers has no `type`. Any other has a list whose `kind` is levels, date, time, duration or text.

most_levels <- 1000L

# As a list, since a data frame of 20,000 columns is slow to change.
pick_columns <- function(data, wanted, label) {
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
  columns <- lapply(.subset(data, wanted), plain_column)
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
# says that levels reach the model as codes, so that there may be any number.
column_type <- function(column, name, is_bare, is_coded = FALSE) {
  if (is.factor(column) || is.character(column)) {
    return(if (inherits(column, "AsIs")) levels_type(column) else type_of_labels(column, name, is_bare, is_coded))
  }
  if (inherits(column, c("Date", "POSIXct", "difftime"))) {
    return(time_type(column))
  }
  if (!is_r_numbers(column)) abort_column(name, paste("is of class", class(column)[[1L]]), "Make numbers of it.")
}

type_of_labels <- function(column, name, is_bare, is_coded) {
  values <- as.character(unique(column))
  is_distinct <- length(values) > 10L && length(values) > 0.8 * length(column)
  if ((is.character(column) || is_distinct) && (is_bare || is_iso_throughout(values)) && is_iso_mostly(values)) {
    return(iso_type(values, name))
  }
  if (is.factor(column)) {
    if (is_distinct && is_bare && !is.ordered(column)) {
      text <- "Column `%s` is a factor with %s in %s, so the model can learn the rows by heart. If it is an identifier,"
      text <- sprintf(text, name, count_of(length(values), "level"), count_of(length(column), "row"))
      warn_retorch(paste(text, "leave it out."), "levels")
    }
    return(levels_type(column))
  }
  problem <- text_problem(column, if (is_coded) Inf else most_levels)
  if (is.null(problem)) {
    if (is_bare) warn_of_twins(values, name)
    return(levels_type(column))
  }
  if (is_bare) abort_column(name, problem[[1L]], problem[[2L]])
  list(kind = "text")
}

# Short codes such as the genotypes "AA" and "Aa" differ on purpose.
warn_of_twins <- function(values, name) {
  plain <- without_spaces(as_utf8(values))
  is_word <- nchar(plain, "bytes") > 2L & validUTF8(plain)
  plain[is_word] <- gsub("([A-Z])", "\\L\\1", plain[is_word], perl = TRUE, useBytes = TRUE)
  twins <- values[plain %in% plain[duplicated(plain)][1L]]
  if (length(twins)) {
    text <- "Column `%s` has the levels %s, which differ only in case or spaces. If that is meant, use `factor()`."
    warn_retorch(sprintf(text, name, quoted(twins)), "levels")
  }
}

# Why text is not categories, and what to do about it. As a factor it would train quietly.
text_problem <- function(column, most = most_levels) {
  values <- as_utf8(levels(as_factor(column)))
  rows <- length(column)
  otherwise <- "If it is categories, make it a `factor()`."
  are_many <- function(is_such) sum(is_such) > 10L && mean(is_such) > 0.5
  year_last <- "^ *[0-9]{1,2}[-/. ]+([0-9]{1,2}|[A-Za-z]{3,9})[-/. ]+([0-9]{2}){1,2}($|[ T])"
  is_date <- grepl(year_last, values, useBytes = TRUE)
  if (are_many(is_date) || sum(is_date) > max(2, 0.8 * rows)) {
    hint <- "The day or the month may come first, so say which, as in `as.Date(x, \"%d/%m/%Y\")`."
    return(list(sprintf("is text, such as %s, but looks like dates", quoted(values[is_date][[1L]])), hint))
  }
  # One stray "n/a", a decimal comma or a unit makes text of a column of numbers.
  signs <- "[-+(<>$%)\u00a3\u20ac\u2212\u00a0\u202f ]*"
  if (are_many(grepl(paste0("^", signs, "[0-9.,' \u00a0\u202f]*[0-9]([eE][-+]?[0-9]+)?", signs, "$"), values))) {
    problem <- sprintf("is text, such as %s, but looks like numbers", odd_text(values))
    return(list(problem, paste("Read it as numbers, with `na.strings` or `dec`.", otherwise)))
  }
  if (length(values) > most || (length(values) > 10L && length(values) > 0.8 * rows)) {
    problem <- sprintf("is text with %s in %s", count_of(length(values), "different value"), count_of(rows, "row"))
    list(problem, paste("If it is an identifier, leave it out.", otherwise))
  }
}

odd_text <- function(values) quoted(c(values[is.na(suppressWarnings(as.numeric(values)))], values)[[1L]])

# `types` is named, and lacks the columns of numbers.
code_columns <- function(columns, types, unseen, is_coded = FALSE) {
  code <- function(column, type, name) {
    # A column of nothing but NA may have been read as any type.
    if (is_coded && is.null(dim(column)) && all(is.na(column))) column <- rep(missing_like(type), length(column))
    switch(type$kind %||% "numbers",
      levels = code_levels(column, type, name, unseen, is_coded),
      text = as.character(column),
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
  if (!is_r_numbers(column)) {
    what <- if (is.character(column) || is.factor(column)) "text" else paste("a", class(column)[[1L]])
    problem <- sprintf("held numbers in training, and now holds %s, such as %s", what, odd_text(as.character(column)))
    abort_column(name, problem, "Read it as numbers.")
  }
  if (is.double(column)) column else column + 0
}
