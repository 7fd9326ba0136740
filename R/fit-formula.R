# What a formula of lm() may hold and one of hardhat's may not: constants, the user's functions, and factor(x).

# Spells out `.`, so that a column which the formula takes away is neither needed nor checked for NA.
expand_formula <- function(formula, data, call) {
  if ("." %in% all.vars(formula) && !rlang::is_named(data)) {
    hint <- "Name it, or leave it out. It may hold the row names of a file."
    abort_retorch("argument", sprintf("Column %d has no name.", match("", rlang::names2(data))), hint, call = call)
  }
  pick_columns(data, if ("." %in% all.vars(formula)) names(data), "data", call)
  terms <- through_hardhat(stats::terms(formula, data = data[0L, nzchar(names(data)), drop = FALSE]), call)
  labels <- setdiff(attr(terms, "term.labels"), deparse1(formula[[2L]], backtick = TRUE))
  has_bar <- any(vapply(labels, function(label) rlang::is_call(str2lang(label), c("|", "||")), TRUE))
  if (!length(labels) || !is.null(attr(terms, "offset")) || has_bar) {
    abort_argument("x", "a formula with at least one predictor, and no offset or random effect", call)
  }
  formula[[3L]] <- stats::reformulate(labels)[[2L]]
  formula
}

# `poly(x, degree)` with the value of `degree`. A term that is a name alone has to be a column.
with_constants <- function(formula, data) {
  outside <- setdiff(all.vars(formula), c(names(data), as.character(Filter(is.name, variables_of(formula)))))
  values <- mget(outside, home_of(formula), ifnotfound = list(NULL), inherits = TRUE)
  values <- Filter(function(value) is.atomic(value) && length(value) && NROW(value) < nrow(data), values)
  for (side in 2:3) formula[[side]] <- do.call(substitute, list(formula[[side]], values))
  formula
}

variables_of <- function(formula) as.list(attr(stats::terms(formula), "variables"))[-1L]

home_of <- function(formula) environment(formula) %||% globalenv()

# The calls that are computed before hardhat sees them. It keeps no levels, and finds no function of the user's.
made_columns <- function(formula, data, call) {
  home <- home_of(formula)
  made <- list()
  visit <- function(term, is_whole) {
    if (!is.call(term) || !length(all.vars(term))) {
      return()
    }
    compute <- rlang::new_function(sapply(all.vars(term), function(name) NULL, simplify = FALSE), term, home)
    value <- tryCatch(suppressWarnings(do.call(compute, data[all.vars(term)])), error = function(error) NULL)
    if (is.character(value)) value <- as_factor(value)
    name <- if (is.name(term[[1L]])) as.character(term[[1L]]) else "::"
    is_users <- !identical(get0(name, home, "function"), get0(name, parent.env(globalenv()), "function"))
    if (is_users || (is_whole && is.factor(value))) {
      # A copy that holds what it uses, and nothing else of its surroundings.
      compute <- do.call(unflatten, flatten(compute, call))
      made[[deparse1(term)]] <<- list(compute = compute, levels = if (is.factor(value)) levels(with_contrasts(value)))
    } else {
      lapply(as.list(term)[-1L], visit, FALSE)
    }
  }
  visit(formula[[2L]], FALSE)
  lapply(variables_of(formula[-2L]), visit, TRUE)
  made
}

with_made_columns <- function(data, made, call) {
  for (name in names(made)) {
    needed <- names(formals(made[[name]]$compute))
    # New data need not hold the outcome.
    if (!all(needed %in% names(data))) next
    values <- through_hardhat(do.call(made[[name]]$compute, data[needed]), call)
    if (NROW(values) != nrow(data)) {
      abort_column(name, "does not have one value for each row", "Compute it before the call.", call, "shape")
    }
    data[[name]] <- if (is.null(made[[name]]$levels)) values else with_levels(values, made[[name]]$levels, name, call)
  }
  data
}

naming_columns <- function(terms, names) {
  if (!length(names) || !is.call(terms)) {
    return(terms)
  }
  text <- deparse1(terms)
  if (text %in% names) as.name(text) else as.call(c(terms[[1L]], lapply(as.list(terms)[-1L], naming_columns, names)))
}
