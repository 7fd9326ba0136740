# Text and factors that are no categories, or not quite. Each check sees the distinct `values` of so many `rows`.
# A problem is a list of what is wrong and what to do about it.

most_levels <- 1000L

check_encoding <- function(text, name) {
  odd <- text[is_invalid_text(text)]
  if (length(odd)) abort_column(name, sprintf("holds %s, which is not valid text", shown_bytes(odd)), encoding_hint)
  text
}

has_pattern <- function(values, ...) grepl(paste0(...), values, perl = TRUE, useBytes = TRUE)

are_most <- function(is_such, least) sum(is_such) >= least && mean(is_such) > 0.5

is_nearly_distinct <- function(values, rows) length(values) > 10L && length(values) > 0.8 * rows

if_categories <- "If it is categories, make it `I(factor(x))`."

embedding_hint <- "A model needs numbers for text, such as embeddings: see `vignette(\"images-and-text\")`."

# The longer the values are, the fewer it takes to tell them from labels such as "Neither agree nor disagree".
free_text_problem <- function(values, rows) {
  has_words <- function(count) has_pattern(values, sprintf("^\\s*+(?:\\S++\\s++){%d}\\S", count - 1L))
  is_sentence <- has_words(8L) | (has_words(3L) & has_pattern(values, "[a-z]{3}[.!?]+[\"')]?\\s*$")) |
    has_pattern(values, "\\xe3\\x80\\x82")
  is_prose <- are_most(is_sentence, min(11, max(3, 0.8 * rows))) ||
    are_most(has_words(4L), if (is_nearly_distinct(values, rows)) 11L else 51L)
  if (is_prose) {
    example <- toString(quoted(values[is_sentence | has_words(4L)][[1L]]), width = 60)
    list(paste("is free text, such as", example), c(embedding_hint, if_categories))
  }
}

year_last_pattern <- "^ *[0-9]{1,2}[-/. ]+([0-9]{1,2}|[A-Za-z]{3,9})[-/. ]+([0-9]{2}){1,2}($|[ T])"

# One stray "n/a", a decimal comma or a currency makes text of a column of numbers.
looks_like_number <- function(values) {
  signs <- "[-+(<>$%)\u00a3\u20ac\u2212\u00a0\u202f ]*"
  grepl(paste0("^", signs, "[0-9.,' \u00a0\u202f]*[0-9]([eE][-+]?[0-9]+)?", signs, "$"), values)
}

# Why text cannot be taken for categories.
text_problem <- function(values, rows, most = most_levels) {
  is_date <- has_pattern(values, year_last_pattern)
  if (are_most(is_date, 11L) || sum(is_date) > max(2, 0.8 * rows)) {
    hint <- "The day or the month may come first, so say which, as in `as.Date(x, \"%d/%m/%Y\")`."
    return(list(sprintf("is text, such as %s, but looks like dates", quoted(values[is_date][[1L]])), hint))
  }
  if (are_most(looks_like_number(values), 11L)) {
    problem <- sprintf("is text, such as %s, but looks like numbers", odd_text(values))
    return(list(problem, paste("Read it as numbers, with `na.strings` or `dec`.", if_categories)))
  }
  if (length(values) > most || is_nearly_distinct(values, rows)) {
    problem <- sprintf("is text with %s in %s", count_of(length(values), "different value"), count_of(rows, "row"))
    hints <- c(paste("If it is an identifier, leave it out.", if_categories), embedding_hint)
    measure_problem(values) %||% list(problem, hints)
  }
}

identifier_problem <- function(values, rows) {
  counts <- paste(count_of(length(values), "level"), "in", count_of(rows, "row"))
  problem <- sprintf("is a factor with %s, so the model can learn the rows by heart", counts)
  list(problem, "If it is an identifier, leave it out.")
}

odd_text <- function(values) quoted(c(values[is.na(suppressWarnings(as.numeric(values)))], values)[[1L]])

looks_like_date <- function(values) {
  months <- paste(c(month.name, month.abb, "Sept"), collapse = "|")
  year <- "(19|20)[0-9]{2}"
  forms <- c(
    year_last_pattern,
    sprintf("(?i:^(?=.*[0-9]{2})(.*[^a-z])?(%s)([^a-z]|$))", months),
    sprintf("^ *[0-9]{1,2}[.]? [^0-9]{3,16} %s *$", year),
    sprintf("^ *%s([-/. ]|\\xe5\\xb9\\xb4|M)(0?[1-9]|1[0-2])($|[^0-9])", year),
    sprintf("^ *(%s[- ]?[QW][0-9]{1,2}|(Q[1-4]|0?[1-9]|1[0-2])[-/. ]%s) *$", year, year),
    sprintf("^ *%s[0-9]{4}T[0-9]{4}", year),
    "^ *[0-9]{1,2}:[0-5][0-9]($|[: AaPp])"
  )
  has_pattern(values, paste(forms, collapse = "|"))
}

# Many values share a unit, which "12A" and "3rd" do not have.
looks_like_quantity <- function(values) {
  after <- "^[-+<>~ ]*[0-9][0-9.,' ]*+(?!(st|nd|rd|th|(?<! )[A-Z]) *$)[^-+0-9][^0-9]{0,11}[23]? *$"
  currency <- "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs|kr|[A-Z]*[$]|\\xc2[\\xa3\\xa5]|\\xe2\\x82."
  is_such <- has_pattern(values, after, "|^ *(", currency, ")[-. ]*[0-9][0-9.,' ]*[kKM]?$")
  units <- unique(gsub("[-+0-9.,' ]", "", values[is_such], useBytes = TRUE))
  is_such & length(units) <= sum(is_such) / 2
}

# Levels that have an order and distances, which a model would not know of.
measure_problem <- function(values, otherwise = if_categories) {
  is_date <- looks_like_date(values)
  if (are_most(is_date, 4L)) {
    problem <- sprintf("has values such as %s, which look like dates or times", quoted(values[is_date][[1L]]))
    return(list(problem, paste("Convert it with `as.Date()` or `as.POSIXct()`.", otherwise)))
  }
  # A factor of nothing but plain numbers was made one on purpose.
  is_plain <- !is.na(suppressWarnings(as.numeric(values)))
  is_number <- looks_like_number(values)
  is_quantity <- looks_like_quantity(values) | (is_number & !is_plain)
  if (are_most(is_quantity, 5L) || (are_most(is_number, 11L) && !all(is_plain))) {
    problem <- sprintf("has values such as %s, but looks like numbers", odd_text(c(values[is_quantity], values)))
    list(problem, paste("Make numbers of it, without any unit.", otherwise))
  }
}

# As spellings(), and blind to a stray full stop too. That is enough for a warning, and not for a match.
loose_spellings <- function(text) {
  is_valid <- !is_invalid_text(text)
  spellings(replace(text, is_valid, sub("[.,;] *$", "", as_utf8(text[is_valid]))))
}

twin_problem <- function(values) {
  keys <- loose_spellings(values)
  # The genotypes "AA" and "Aa" differ on purpose.
  is_twin <- keys %in% keys[duplicated(keys) & !has_pattern(values, "(?i)^([a-z])\\1$")]
  if (any(is_twin)) {
    twins <- quoted(values[is_twin][order(keys[is_twin])])
    problem <- sprintf("has the levels %s, which differ only in case or spaces, or in a mark or its encoding", twins)
    list(problem, "Each is a level of its own, so spell them alike if they are one.")
  }
}

warn_of_column <- function(name, problem) {
  if (length(problem)) warn_retorch(sprintf("Column `%s` %s. %s", name, problem[[1L]], problem[[2L]]), "levels")
}

refuse_column <- function(name, problem) if (length(problem)) abort_column(name, problem[[1L]], problem[[2L]])

# For the levels that no frame has checked: those of the outcomes, and of inputs that came as arrays or in a data set.
warn_of_levels <- function(blueprint) {
  outcome <- if (length(blueprint$frame$outcomes) == 1L) blueprint$frame$outcomes else "y"
  parts <- c(blueprint$targets, blueprint$codings)
  unnamed <- rep(c(outcome, "x"), c(length(blueprint$targets), length(blueprint$codings)))
  for (i in which(lengths(lapply(parts, `[[`, "levels")) > 1L)) {
    name <- if (nzchar(parts[[i]]$name)) parts[[i]]$name else unnamed[[i]]
    levels <- as.character(unlist(parts[[i]]$levels))
    levels <- as_utf8(check_encoding(levels[!is.na(levels)], name))
    warn_of_column(name, twin_problem(levels))
    if (isTRUE(parts[[i]]$is_ordered)) next
    warn_of_column(name, measure_problem(levels, "If it is categories, make it `ordered()`."))
  }
}
