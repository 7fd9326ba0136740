# The columns of a data frame as people read them in: checked, and coded the same way in training and afterwards.

most_levels <- 1000L

pick_columns <- function(data, wanted, label, call) {
  absent <- setdiff(wanted, names(data))
  if (length(absent)) {
    message <- sprintf("`%s` has no column %s.", label, toString(paste0("`", absent, "`"), width = 200))
    abort_retorch(
      "argument", message, paste0("It has ", toString(names(data), width = 200), "."), call = call, column = absent
    )
  }
  twice <- intersect(wanted, names(data)[duplicated(names(data))])
  if (length(twice)) {
    abort_retorch(
      "argument", sprintf("`%s` has two columns named `%s`.", label, twice[[1L]]), call = call, column = twice
    )
  }
  columns <- lapply(as.list(data)[wanted], function(column) {
    if (is.factor(column) && anyNA(levels(column))) levels(column)[is.na(levels(column))] <- "<NA>"
    # bit64's numbers, and those with labels or units, are plain ones to a model.
    if (is.numeric(column) && is.object(column) && is.null(dim(column))) as.double(column) else column
  })
  for (name in wanted[!vapply(columns, is.atomic, TRUE)]) abort_column(
    name, "is a list", "Unnest it, or leave it out.", call
  )
  structure(columns, class = "data.frame", row.names = .set_row_names(nrow(data)))
}

complete_rows <- function(data) {
  with_gaps <- Filter(anyNA, data)
  if (length(with_gaps)) stats::complete.cases(with_gaps) else rep(TRUE, nrow(data))
}

abort_no_rows <- function(data, call) {
  if (!nrow(data)) abort_retorch("argument", "The data has no rows.", call = call)
  worst <- names(data)[[which.max(vapply(data, function(column) sum(is.na(column)), 0))]]
  hint <- sprintf("Column `%s` has the most. Leave it out, or fill it.", worst)
  abort_retorch("missing_value", "Every row of the data has NA.", hint, call = call, column = worst)
}

abort_column <- function(name, problem, hint, call, kind = "dtype") {
  abort_retorch(kind, sprintf("Column `%s` %s.", name, problem), hint, call = call, column = name)
}

training_column <- function(column, name, is_predictor, call) {
  if (is.character(column)) {
    column <- as_factor(column)
    check_text_levels(enc2utf8(levels(column)), name, call)
  }
  if (is.logical(column)) column <- if (is_predictor) column + 0 else factor(column, c(FALSE, TRUE))
  if (is.factor(column) && is_predictor) column <- with_contrasts(column)
  if (is.integer(column)) column + 0 else column
}

# One stray "n/a", a decimal comma or a unit makes text of a column of numbers, which as a factor would train quietly.
check_text_levels <- function(levels, name, call) {
  signs <- "[-+(<>$%)\u00a3\u20ac\u2212\u00a0\u202f ]*"
  is_number <- grepl(paste0("^", signs, "[0-9.,' \u00a0\u202f]*[0-9]([eE][-+]?[0-9]+)?", signs, "$"), levels)
  if (sum(is_number) > 10L && mean(is_number) > 0.5) {
    odd <- c(levels[is.na(suppressWarnings(as.numeric(levels)))], levels)[[1L]]
    hint <- "Read it as numbers, with `na.strings` or `dec`. If it is categories, make it a `factor()`."
    abort_column(
      name, sprintf("is text, such as %s, but looks like numbers", encodeString(odd, quote = "\"")), hint, call
    )
  }
  if (length(levels) > most_levels) {
    hint <- "If it is an identifier, leave it out. If it is categories, make it a `factor()`."
    abort_column(name, sprintf("is text with %s", count_of(length(levels), "different value")), hint, call)
  }
}

like_column <- function(column, trained, name, call) {
  if (is.factor(trained)) {
    return(factor(with_levels(column, levels(trained), name, call), levels(trained), ordered = is.ordered(trained)))
  }
  if (is.numeric(trained) && !is_numbers(column)) {
    values <- as.character(column)
    odd <- encodeString(c(values[is.na(suppressWarnings(as.numeric(values)))], values)[[1L]], quote = "\"")
    abort_column(name, paste("held numbers in training, and now holds text, such as", odd), "Read it as numbers.", call)
  }
  if (is.numeric(trained)) column + 0 else column
}

with_levels <- function(values, levels, name, call) {
  coded <- factor(as.character(values), levels)
  unseen <- unique(as.character(values)[is.na(coded) & !is.na(values)])
  if (length(unseen)) {
    quoted <- function(text) toString(encodeString(text, quote = "\""), width = 200)
    abort_retorch(
      "argument", sprintf("`%s` has a level that training did not see: %s.", name, quoted(unseen)),
      sprintf("The model knows %s. Set others to NA to get NA for those rows.", quoted(levels)),
      call = call, column = name, levels = unseen
    )
  }
  coded
}

with_contrasts <- function(column) {
  column <- droplevels(column)
  # A factor of one level has none.
  if (nlevels(column) == 1L) levels(column) <- c(levels(column), paste("not", levels(column)))
  column
}
