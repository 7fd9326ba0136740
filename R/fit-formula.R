# Reads a formula. terms() needs the square of the columns in time and memory, so it is shown only the terms that call
# for it: functions and interactions. A column that stands alone is `plain`, and is coded without it.

most_terms <- 1000L

# `skipped` names the columns that `.` does not stand for. `data` may stand for more `rows` than it has.
read_formula <- function(formula, data, skipped, rows = nrow(data)) {
  is_checked <- !isFALSE(attr(formula, "is_checked"))
  if (length(formula) == 2L) {
    frame <- read_formula(rlang::new_formula(quote(.inputs), formula[[2L]], environment(formula)), data, skipped, rows)
    frame[c("response", "response_columns", "outcomes", "is_reconstruction")] <- list(NULL, NULL, NULL, TRUE)
    return(frame)
  }
  # A sum of many columns is nested too deep to walk, and has no text.
  if (is_c_locale() && length(all.names(formula)) < most_terms) formula <- as_native(formula)
  if (is_c_locale()) names(data) <- as_native(names(data))
  left <- summands(formula[[2L]])
  response <- if (all(left$is_added)) left$pieces else list(formula[[2L]])
  right <- summands(formula[[3L]])
  is_offset <- vapply(right$pieces, rlang::is_call, TRUE, "offset") & right$is_added
  dot <- function() {
    if (!rlang::is_named(data)) {
      hint <- "Name it, or leave it out. It may hold the row names of a file."
      abort_retorch("argument", sprintf("Column %d has no name.", match("", rlang::names2(data))), hint)
    }
    setdiff(names(data), c(variables_of(response), skipped))
  }
  expanded <- expand_terms(right$pieces[!is_offset], right$is_added[!is_offset], dot)
  terms <- expanded[c("labels", "is_plain")]
  # As in coxph(), strata() stratifies wherever it stands, and is no predictor on its own.
  strata <- unique(unlist(lapply(terms$labels[!terms$is_plain], function(label) strata_in(str2lang(label)))))
  no_terms <- vapply(c(if (length(response) == 1L) response, strata), label_of, "")
  terms <- lapply(terms, `[`, !terms$labels %in% no_terms)
  calls <- lapply(terms$labels[!terms$is_plain], str2lang)
  if (!length(terms$labels)) abort_argument("x", "a formula with at least one predictor")
  if (any(vapply(calls, rlang::is_call, TRUE, c("|", "||", "cluster", "frailty", "tt")))) {
    abort_argument("x", "a formula with no random effect, `cluster()` or `tt()`")
  }
  offsets <- lapply(right$pieces[is_offset], `[[`, 2L)
  # Names that are no columns are constants, as `degree` in `poly(x, degree)`. A term that is a name alone is not.
  columns_of <- function(calls) union(bare_names(calls), not_constant(calls, formula, data, rows))
  if (is_checked) refuse_absent(setdiff(columns_of(expanded$unused), "."), formula, data, rows)
  pattern <- expanded$pattern[, intersect(colnames(expanded$pattern), terms$labels), drop = FALSE]
  spec <- c(terms, list(
    drops_intercept = expanded$drops_intercept, is_checked = is_checked,
    pattern = if (is_checked) pattern[rowSums(pattern) > 0L, , drop = FALSE],
    has_dot = any(vapply(right$pieces, identical, TRUE, quote(.))),
    predictors = unique(c(terms$labels[terms$is_plain], columns_of(c(calls, offsets)))),
    response_columns = columns_of(c(response, strata))
  ))
  home <- self_contained(c(calls, response, offsets, strata), names(data), environment(formula))
  as_formula <- function(calls) if (length(calls)) rlang::new_formula(NULL, code_list(calls), home)
  c(spec, list(
    home = rlang::new_formula(NULL, code_list(calls), home), offset = as_formula(offsets),
    response = as_formula(response), strata = as_formula(strata),
    outcomes = vapply(response, label_of, "")
  ))
}

# The variables of an interaction.
multiplied <- function(term) {
  if (rlang::is_call(term, ":")) unlist(lapply(as.list(term)[-1L], multiplied)) else list(term)
}

strata_in <- function(term) Filter(function(code) rlang::is_call(code, "strata"), multiplied(term))

label_of <- function(code) if (is.name(code)) as.character(code) else deparse1(code)

bare_names <- function(calls) vapply(Filter(is.name, calls), as.character, "")

variables_of <- function(calls) unique(unlist(lapply(calls, all.vars)))

# The `pieces` of a sum, and whether each `is_added`. It loops, since a sum of 20,000 is nested as deep.
summands <- function(code) {
  pieces <- list()
  is_added <- logical()
  while (rlang::is_call(code, c("+", "-"), n = 2L)) {
    pieces[[length(pieces) + 1L]] <- code[[3L]]
    is_added[[length(pieces)]] <- identical(code[[1L]], quote(`+`))
    code <- code[[2L]]
  }
  list(pieces = rev(c(pieces, list(code))), is_added = rev(c(is_added, TRUE)))
}

# The `labels` of the terms, in the order that terms() would give them, and whether each `is_plain`. Also the `pattern`
# of the interactions, and the variables that may be `unused`.
expand_terms <- function(pieces, is_added, dot) {
  is_dot <- vapply(pieces, identical, TRUE, quote(.))
  involved <- variables_of(Filter(is.call, pieces))
  all <- if (any(is_dot) || "." %in% involved) dot()
  is_added <- rep(is_added, ifelse(is_dot, length(all), 1L))
  pieces <- unlist(lapply(pieces, function(x) if (identical(x, quote(.))) lapply(all, as.name) else list(x)), FALSE)
  names <- vapply(pieces, function(piece) if (is.name(piece)) as.character(piece) else NA_character_, "")
  is_free <- !is.na(names) & !names %in% c(involved, if ("." %in% involved) all)
  taken <- rev(which(is_free & !is_added))
  is_kept <- is_free & is_added & !(seq_along(names) < taken[match(names, names[taken])]) %in% TRUE
  is_kept[is_kept] <- !duplicated(names[is_kept])
  # One name stands in for each run of free columns.
  stand_ins <- paste0(".columns", cumsum(!is_free))
  runs <- split(names[is_kept], stand_ins[is_kept])
  is_first <- replace(is_kept, is_kept, !duplicated(stand_ins[is_kept]))
  pieces[is_first] <- lapply(stand_ins[is_first], as.name)
  terms <- terms_of(pieces[is_first | !is_free], is_added[is_first | !is_free], if ("." %in% involved) all)
  labels <- attr(terms, "term.labels")
  variables <- variable_code(terms)
  pattern <- if (length(labels)) attr(terms, "factors") else matrix(0L, length(variables), 0L)
  expanded <- as.list(labels)
  is_run <- labels %in% names(runs)
  expanded[is_run] <- runs[labels[is_run]]
  list(
    labels = as.character(unlist(expanded)), is_plain = rep(is_run, lengths(expanded)),
    drops_intercept = attr(terms, "intercept") == 0L, pattern = pattern[, attr(terms, "order") > 1L, drop = FALSE],
    unused = c(pieces[is_free & !is_added], variables[rowSums(pattern) == 0L])
  )
}

terms_of <- function(pieces, is_added, dot) {
  if (length(pieces) + length(dot) > most_terms) {
    message <- sprintf("The formula has over %s in functions and interactions.", count_of(most_terms, "term"))
    abort_retorch("argument", message, "Compute them as columns first. Columns that stand alone have no limit.")
  }
  add <- function(sum, i) call(if (is_added[[i]]) "+" else "-", sum, pieces[[i]])
  formula <- rlang::new_formula(NULL, Reduce(add, seq_along(pieces), 1), baseenv())
  terms <- within_formula(stats::terms(formula, data = if (length(dot)) as_frame(rlang::rep_named(dot, list(0)), 1L)))
  if (!is.null(attr(terms, "offset"))) abort_argument("x", "a formula that adds each `offset()` on its own")
  terms
}

outside_values <- function(names, formula) {
  mget(as.character(names), environment(formula) %||% globalenv(), ifnotfound = list(NULL), inherits = TRUE)
}

not_constant <- function(calls, formula, data, rows) {
  names <- variables_of(calls)
  outside <- setdiff(names, names(data))
  is_short <- function(value) is.atomic(value) && length(value) && NROW(value) < rows
  values <- outside_values(outside, formula)
  is_constant <- vapply(values, is_short, TRUE)
  # Nor is `sum` in `C(f, sum)` a column, or `v` in `function(v)`. The term then has its values without one.
  works <- function(code) NROW(tried(code, columns_in(code, as.list(data)), environment(formula))) == nrow(data)
  for (i in which(vapply(values, function(value) is.null(value) || is.function(value), TRUE))) {
    using <- Filter(function(code) outside[[i]] %in% all.vars(code), unlist(lapply(calls, multiplied)))
    is_constant[[i]] <- all(vapply(using, function(code) is.call(code) && works(code), TRUE))
  }
  setdiff(names, outside[is_constant])
}

# What a formula takes away has to exist, as in lm(). Or the column that was meant would stay in.
refuse_absent <- function(names, formula, data, rows) {
  outside <- setdiff(names, names(data))
  is_column <- vapply(outside_values(outside, formula), function(value) is.atomic(value) && NROW(value) == rows, TRUE)
  if (!all(is_column)) pick_columns(data, outside[!is_column], "data")
}

# A copy of `home` with what `calls` use, and nothing else, so that a fit is small and does not change afterwards.
self_contained <- function(calls, columns, home) {
  if (all(vapply(calls, is.name, TRUE))) {
    return(baseenv())
  }
  arguments <- rlang::rep_named(intersect(variables_of(calls), columns), list(NULL))
  f <- rlang::new_function(as.list(arguments), code_list(calls), home %||% globalenv())
  environment(do.call(unflatten, flatten(f, user_call())))
}

as_frame <- function(columns, rows) structure(columns, class = "data.frame", row.names = .set_row_names(rows))

within_formula <- function(code, message = "The formula cannot be applied to the data.") {
  result <- tryCatch(code, error = identity)
  if (inherits(result, "error")) abort_retorch("argument", message, conditionMessage(result), is_unapplied = TRUE)
  result
}
