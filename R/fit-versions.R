# A fit of version 1 had one outcome, and a hardhat blueprint for its formula. It is migrated as it is used.

as_current <- function(fit) {
  check_undamaged(fit)
  if (!is.null(.subset2(fit, "version"))) {
    return(in_this_locale(fit))
  }
  fields <- c("outcome", "loss", "link", "inputs", "predictor_scaling", "outcome_scaling", "batch_size")
  old <- as_record(unclass(fit)[fields])
  frame <- .subset2(fit, "frame")
  levels <- as.character(frame$levels %||% .subset2(fit, "levels"))
  codings <- lapply(jsonlite::parse_json(.subset2(fit, "codings")), lapply, function(x) as.character(unlist(x)))
  place <- outcome_place(record_names(codings))
  has_probs <- old$outcome == "two_classes" && old$link == "identity"
  output <- if (has_probs) "probs" else "scores"
  is_named <- old$loss %in% c("cross_entropy", "nll", "bce", "mse", "mae", "huber", "poisson")
  new <- list(
    version = 2L, frame = if (!is.null(frame)) frame_from_version_1(frame),
    codings = if (is.null(frame)) codings[-place],
    targets = list(list(name = "", levels = levels, columns = character(), labels = sub("^[.]y", "y", frame$outcomes))),
    scalings = c(list(old$predictor_scaling), vector("list", old$inputs - 1L)),
    outcomes = list(list(
      name = "", kind = old$outcome, loss = old$loss, link = if (has_probs) "sigmoid" else old$link, output = output,
      training_output = output, levels = levels, scaling = old$outcome_scaling
    )),
    seen = NULL, settings = list(loss = if (is_named) old$loss else NA, batch_size = old$batch_size)
  )
  structure(c(unclass(fit)[setdiff(names(fit), names(new))], new), class = "retorch_fit")
}

frame_from_version_1 <- function(old) {
  # Its calls of the user's functions were computed first, and stand in the terms as names.
  home <- list2env(lapply(old$made, `[[`, "compute"), parent = asNamespace("stats"))
  calls <- Map(
    function(made, name) as.call(c(as.name(name), lapply(names(formals(made$compute)), as.name))),
    old$made, names(old$made)
  )
  expanded <- function(terms) do.call(substitute, list(attr(terms, "predvars"), calls))
  terms <- old$blueprint$terms$predictors
  response <- expanded(old$blueprint$terms$outcomes)
  has_response <- !any(startsWith(all.vars(response), ".y"))
  type <- function(column) {
    if (is.factor(column)) {
      list(kind = "levels", levels = levels(column), is_ordered = is.ordered(column))
    } else if (inherits(column, c("Date", "POSIXct", "difftime"))) {
      time_type(column)
    }
  }
  variables <- bare_names(variable_code(terms))
  factors <- Filter(function(made) length(made$levels), old$made[intersect(names(old$made), variables)])
  list(
    labels = attr(terms, "term.labels"), is_plain = logical(length(attr(terms, "term.labels"))),
    predictors = old$predictors, types = Filter(length, lapply(as.list(old$columns)[old$predictors], type)),
    terms = structure(terms, predvars = expanded(terms), .Environment = home), width = old$width,
    term_types = lapply(factors, function(made) list(kind = "levels", levels = made$levels)),
    response = if (has_response) rlang::new_formula(NULL, response, home), response_columns = all.vars(response),
    outcomes = if (has_response) vapply(variable_code(old$blueprint$terms$outcomes), label_of, "")
  )
}

# A checkpoint's run goes on with its data read as under the version that began it. Up to version 2, a formula was
# unchecked, a factor's own contrasts were lost, and a level without training rows was validated as the commonest.
as_first_read <- function(given, version) {
  if (version > 2L || !is.data.frame(given$data) || !is.null(given$recipe)) {
    return(given)
  }
  if (!is.null(given$formula)) attr(given$formula, "is_checked") <- FALSE
  for (i in which(vapply(given$data, function(column) is.character(column) || is.factor(column), TRUE))) {
    column <- `attr<-`(given$data[[i]], "contrasts", NULL)
    name <- names(given$data)[[i]]
    if (is.factor(column) && is.data.frame(given$validation) && is.null(given$mlp)) {
      given$validation[[name]] <- as_first_validated(given$validation[[name]], column, name, given$formula)
    }
    if (version == 1L || is_newly_refused(column)) column <- I(if (is.factor(column)) column else as_factor(column))
    given$data[[i]] <- column
  }
  given
}

# Version 2 took free text and invalid text for levels, and version 1 all text.
is_newly_refused <- function(column) {
  values <- levels_type(column)$levels
  is_refused <- any(is_invalid_text(values)) || length(free_text_problem(as_utf8(values), length(column)))
  is_refused && (is.factor(column) || is.null(text_problem(as_utf8(values), length(column), Inf)))
}

as_first_validated <- function(held, column, name, formula) {
  counts <- table(column)
  is_untrained <- held %in% names(counts)[counts == 0L] & !name %in% all.vars(formula[[2L]])
  if (any(is_untrained)) replace(as.character(held), is_untrained, names(which.max(counts))) else held
}

as_first_learnt <- function(response, values) {
  response[[2L]][-1L] <- Map(stats::makepredictcall, values, listed_code(response))
  response
}

# A fit that was stored with a `commonest` level goes on predicting the levels that had no training rows.
as_first_coded <- function(codes, values, type, name) {
  is_untrained <- !is.null(type$commonest) & is.na(codes) & as.character(values) %in% type$untrained
  if (any(is_untrained)) {
    levels <- as.character(values[is_untrained])
    codes[is_untrained] <- match(levels, type$levels, match(type$commonest, type$levels))
    text <- "`%s` has a level that had no training rows: %s. For NA in those rows, use `unseen = \"na\"`."
    warn_retorch(sprintf(text, name, quoted(levels)), "levels")
  }
  codes
}

# readRDS() marks the text of a fit from another locale.
in_this_locale <- function(fit) {
  if (!is_c_locale() || isTRUE(.subset2(fit, "is_from_c_locale"))) {
    return(fit)
  }
  parts <- intersect(c("frame", "codings", "targets", "outcomes"), names(fit))
  native <- replace(unclass(fit), parts, as_native(unclass(fit)[parts]))
  native$checksum <- NULL
  `oldClass<-`(native, oldClass(fit))
}
