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
  place <- outcome_place(vapply(codings, `[[`, "", "name"))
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
  variables <- bare_names(as.list(attr(terms, "variables"))[-1L])
  factors <- Filter(function(made) length(made$levels), old$made[intersect(names(old$made), variables)])
  list(
    labels = attr(terms, "term.labels"), is_plain = logical(length(attr(terms, "term.labels"))),
    predictors = old$predictors, types = Filter(length, lapply(as.list(old$columns)[old$predictors], type)),
    terms = structure(terms, predvars = expanded(terms), .Environment = home), width = old$width,
    term_types = lapply(factors, function(made) list(kind = "levels", levels = made$levels)),
    response = if (has_response) rlang::new_formula(NULL, response, home), response_columns = all.vars(response),
    outcomes = if (has_response) vapply(as.list(attr(old$blueprint$terms$outcomes, "variables"))[-1L], label_of, "")
  )
}

# A checkpoint's run goes on with its data read as under the version that began it. Version 1 took all text for levels.
as_first_read <- function(given, version) {
  is_label <- vapply(if (version == 1L) given$data, function(column) is.character(column) || is.factor(column), TRUE)
  for (i in which(is_label)) given$data[[i]] <- I(if (is.factor(given$data[[i]])) given$data[[i]] else as_factor(given$data[[i]]))
  given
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
