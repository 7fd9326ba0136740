# The levels of a predictor or an outcome, and how other data is coded by them. Only distinct values are looked at.
# Those of a type's `levels` that are `untrained` have an input, but all their rows were held out or had no weight.

levels_type <- function(column) {
  if (!is.factor(column)) column <- as_factor(unique(column))
  is_used <- tabulate(column, nlevels(column)) > 0L
  type <- list(kind = "levels", levels = levels(column)[is_used], is_ordered = is.ordered(column))
  # As in lm(), a matrix of contrasts is lost with a level.
  contrasts <- attr(column, "contrasts", TRUE)
  if (all(is_used)) {
    type$contrasts <- contrasts
  } else if (!is.null(contrasts)) {
    text <- "A factor's own contrasts are not used, since it has no rows of %s. Set them after `droplevels()`."
    warn_retorch(sprintf(text, quoted(levels(column)[!is_used])), "levels")
  }
  type
}

# `column` is that of the rows that count in training.
with_untrained <- function(type, column) {
  type$untrained <- union(type$untrained, type$levels[tabulate(column, length(type$levels)) == 0L])
  type
}

# The distinct `values` of a column, and the place among them of each of its `rows`.
distinct_values <- function(column) {
  if (!is.factor(column)) {
    values <- unique(column)
    values <- values[!is.na(values)]
    return(list(values = values, rows = match(column, values)))
  }
  is_used <- tabulate(column, nlevels(column)) > 0L
  list(values = levels(column)[is_used], rows = if (all(is_used)) as.integer(column) else cumsum(is_used)[column])
}

# The place in `known` of each of the distinct `values`: that of its own text, or else of the one level that is like it.
match_levels <- function(values, known, name) {
  text <- as.character(values)
  places <- match(as_utf8(text), as_utf8(known))
  open <- which(is.na(places))
  if (length(open)) {
    # A file's reader takes "F" for FALSE, and "01" for 1.
    keys <- if (is.logical(values)) {
      c(values[open], as.logical(known))
    } else if (is.numeric(values) && !is.object(values)) {
      level_text(c(values[open], suppressWarnings(as.double(sub(",([0-9]*[1-9])$", ".\\1", known, useBytes = TRUE)))))
    } else {
      spellings(c(check_encoding(text[open], name), known))
    }
    theirs <- keys[-seq_along(open)]
    places[open] <- match(keys[seq_along(open)], replace(theirs, theirs %in% theirs[duplicated(theirs)], NA))
  }
  places
}

# A number for each text, which is the same for those that differ only in case, spacing or Unicode form.
spellings <- function(text) {
  is_valid <- !is_invalid_text(text) & !is.na(text)
  numbers <- if (any(is_valid)) fit_helper("training.data.coding.spellings", I(as_utf8(text[is_valid])))
  replace(-seq_along(text), is_valid, as.vector(numbers))
}

# As as.character(), but the same for an integer and a double, and under any `scipen`.
level_text <- function(values) {
  if (!is.double(values) || is.object(values)) {
    return(as.character(values))
  }
  replace(sprintf(ifelse(values == round(values) & !is.na(values), "%.0f", "%.15g"), values + 0), is.na(values), NA)
}

# `unseen` says what becomes of a level that the model does not know: "error", "na", or with a warning "drop" for rows
# to train on and "skip" for rows to validate on. Under `is_coded`, which is for pt_mlp(), it counts as missing.
# `is_chunk` says that these are only some of the rows, so that it means nothing if none of them is known.
code_levels <- function(column, type, name, unseen, is_coded = FALSE, is_chunk = FALSE) {
  distinct <- distinct_values(column)
  values <- distinct$values
  known <- if (unseen == "drop" && !is_coded) type$levels else setdiff(type$levels, type$untrained)
  codes <- match(known, type$levels)[match_levels(values, known, name)]
  if (anyNA(codes) && unseen %in% c("error", "skip") && !is_coded) codes <- as_first_coded(codes, values, type, name)
  # read.csv() gives "" for a blank among text, and NA for a column of blanks.
  is_blank <- is_coded & (type$levels[codes] %in% "" | as.character(values) == "")
  codes[is_blank] <- NA
  is_novel <- is.na(codes) & !is_blank
  if (any(is_novel) && unseen != "na") {
    rows <- sum(is_novel[distinct$rows], na.rm = TRUE)
    report_unseen(level_text(values[is_novel]), rows, all(is.na(codes)) && !is_chunk, known, name, unseen, is_coded)
  }
  typed_factor(codes[distinct$rows], type)
}

typed_factor <- function(codes, type) {
  class <- c(if (isTRUE(type$is_ordered)) "ordered", "factor")
  structure(codes, levels = type$levels, class = class, contrasts = type$contrasts)
}

# `novel` are the values of so many `rows`, and `is_all` says that the column has no others.
report_unseen <- function(novel, rows, is_all, known, name, unseen, is_coded) {
  if (!is_coded && unseen == "error") {
    abort_unseen(name, novel, known, "For NA in those rows, use `predict(unseen = \"na\")`.")
  }
  # One row, or a few new customers beside hundreds of known ones, may well be all new.
  is_few <- is_coded && rows <= min(max(length(known) / 10, 1), 20)
  if (is_all && !is_few) {
    cure <- if (is_coded) "If they are all new, set the column to NA, or leave it out of the model."
    abort_retorch(
      "argument", sprintf("Training did not see any value of `%s`: %s.", name, quoted(novel)),
      c(sprintf("The model knows %s.", quoted(known)), "Code the column as it was in training.", cure),
      column = name, levels = novel
    )
  }
  text <- if (unseen == "drop") {
    "The model has no input for the level %s of `%s`, so that is NA in %s. To learn it, start a new fit."
  } else if (!is_coded) {
    "Training did not see the level %s of `%s`, so the validation leaves out %s."
  } else if (is_all && rows > 1L) {
    "Training did not see %s, so `%s` counts as missing in all its %s."
  } else if (has_near_miss(novel, known)) {
    "Check the spelling of %s, for which `%s` counts as missing in %s. The model knows a level that is nearly the same."
  }
  if (!is.null(text)) warn_retorch(sprintf(text, quoted(novel), name, count_of(rows, "row")), "levels")
}

has_near_miss <- function(novel, known) {
  keys <- loose_spellings(c(novel, known))
  any(keys[seq_along(novel)] %in% keys[-seq_along(novel)])
}

abort_unseen <- function(name, novel, known, hint) {
  abort_retorch(
    "argument", sprintf("`%s` has a level that training did not see: %s.", name, quoted(novel)),
    c(sprintf("The model knows %s.", quoted(known)), hint),
    column = name, levels = novel
  )
}

# For code that does its own matching, as a recipe's steps do: `column` as text, with the spellings that are `known`.
respelled <- function(column, known, name) {
  distinct <- distinct_values(column)
  places <- match_levels(distinct$values, known, name)
  ifelse(is.na(places), level_text(distinct$values), known[places])[distinct$rows]
}

# `data`, with the levels that the prepped `recipe` was trained on spelt as they were then.
with_recipe_levels <- function(data, recipe) {
  for (name in intersect(names(data), names(recipe$orig_lvls))) {
    was <- recipe$orig_lvls[[name]]
    known <- was$values[!is.na(was$values)]
    if (!length(known) || identical(levels(data[[name]]), was$values)) next
    text <- respelled(data[[name]], known, name)
    data[[name]] <- if (isTRUE(was$factor)) factor(text, union(known, text), ordered = was$ordered) else text
  }
  data
}

# model.matrix() refuses a factor of one level, which has no contrasts.
with_two_levels <- function(column) {
  if (nlevels(column) == 1L) attr(column, "levels") <- c(levels(column), paste("not", levels(column)))
  column
}
