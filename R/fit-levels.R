# The levels of a predictor. Those that are `untrained` were declared, or held out, but had no training row.

levels_type <- function(column) {
  column <- if (is.factor(column)) column else as_factor(column)
  counts <- tabulate(column, nlevels(column))
  list(
    kind = "levels", levels = levels(column)[counts > 0L], is_ordered = is.ordered(column),
    untrained = levels(column)[counts == 0L], commonest = levels(column)[which.max(counts)]
  )
}

# `column` is that of the rows that count in training.
with_untrained <- function(type, column) {
  type$untrained <- union(type$untrained, type$levels[tabulate(column, length(type$levels)) == 0L])
  type
}

# `unseen` says what becomes of a level that the model does not know: "error", "na", or "drop" to train further.
# Under `is_coded`, which is for pt_mlp(), it counts as missing and is no error.
code_levels <- function(values, type, name, unseen, is_coded = FALSE) {
  text <- spelled_as(as.character(values), c(type$levels, type$untrained))
  present <- unique(text[!is.na(values)])
  untrained <- present[present %in% type$untrained]
  novel <- present[!present %in% c(type$levels, untrained)]
  if (unseen == "na") {
    text[text %in% untrained] <- NA
  } else if (is_coded) {
    if (unseen == "drop") warn_dropped_levels(name, c(novel, untrained), text)
    if (unseen != "drop") warn_of_misread_levels(name, values, novel, type$levels)
    # read.csv() gives "" for a blank among text, and NA for a column of blanks.
    text[text %in% c(untrained, "")] <- NA
  } else if (unseen == "drop") {
    warn_dropped_levels(name, setdiff(present, type$levels), text)
  } else if (length(novel)) {
    abort_unseen(name, novel, type$levels, "For NA in those rows, use `predict(unseen = \"na\")`.")
  } else if (length(untrained)) {
    absent <- setdiff(untrained, type$levels)
    text[text %in% absent] <- type$commonest
    effect <- "The model has learnt nothing of it."
    if (length(absent)) effect <- sprintf("It is predicted as the commonest level, %s.", quoted(type$commonest))
    warn_retorch(paste(
      sprintf("`%s` has a level that had no training rows: %s.", name, quoted(untrained)),
      effect,
      "For NA in those rows, use `unseen = \"na\"`."
    ), "levels")
  }
  structure(match(text, type$levels), levels = type$levels, class = c(if (isTRUE(type$is_ordered)) "ordered", "factor"))
}

# As when read.csv() takes "F" for FALSE, or "01" for 1.
warn_of_misread_levels <- function(name, values, novel, known) {
  simplified <- function(text) tolower(trimws(iconv(text, sub = "byte")))
  as_read <- utils::type.convert(known, as.is = TRUE)
  were_text <- is.character(as_read) || !identical(as.character(as_read), known)
  is_retyped <- were_text && (is.numeric(values) || is.logical(values))
  misread <- if (is_retyped) novel else novel[simplified(novel) %in% simplified(known)]
  if (length(misread)) {
    text <- "`%s` has %s, which counts as missing, since the model knows %s. Check the column's type and spelling."
    warn_retorch(sprintf(text, name, quoted(misread), quoted(known)), "levels")
  }
}

warn_dropped_levels <- function(name, unknown, text) {
  if (length(unknown)) {
    text <- sprintf(
      "The model has no input for the level %s of `%s`, so that is NA in %s. To learn it, start a new fit.",
      quoted(unknown), name, count_of(sum(text %in% unknown), "row")
    )
    warn_retorch(text, "levels")
  }
}

abort_unseen <- function(name, novel, known, hint) {
  abort_retorch(
    "argument", sprintf("`%s` has a level that training did not see: %s.", name, quoted(novel)),
    c(sprintf("The model knows %s.", quoted(known)), hint),
    column = name, levels = novel
  )
}

# model.matrix() refuses a factor of one level, which has no contrasts.
with_two_levels <- function(column) {
  if (nlevels(column) == 1L) attr(column, "levels") <- c(levels(column), paste("not", levels(column)))
  column
}
