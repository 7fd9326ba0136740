# A fit is a list. R/save-model.R keeps its model across processes.
new_fit <- function(result, prepared, settings) {
  result$history <- as_history(result$history)
  result$outcomes <- Map(with_own_spelling, result$outcomes, prepared$blueprint$targets[seq_along(result$outcomes)])
  first <- result$outcomes[[1L]]
  is_single <- !has_heads(result)
  each <- function(f) vapply(rlang::set_names(result$outcomes, if (!is_single) record_names(result$outcomes)), f, "")
  result$notes <- NULL
  fit <- with_stored_model(c(result, prepared$blueprint[c("frame", "codings", "targets")], list(
    validation_rows = prepared$validation_rows, seen = prepared$seen, settings = settings, version = 2L,
    is_from_c_locale = is_c_locale(), recipe = prepared$blueprint$recipe, call = kept_call(prepared),
    outcome = each(function(outcome) outcome$kind), loss = each(function(outcome) outcome$loss), link = each(link_of),
    levels = as.character(if (is_single) unlist(first$levels)), predictor_scaling = result$scalings[[1L]],
    outcome_scaling = if (is_single) first$scaling
  )))
  fit$cases <- kept_cases(fit, prepared)
  fit
}

# Where the rows came from. The fit keeps only what kept_call() and kept_cases() take from it.
origin_of <- function(given) {
  data <- given$data %||% given[["x"]]
  names <- if (is.data.frame(data)) {
    if (.row_names_info(data) > 0L) attr(data, "row.names")
  } else if (is.matrix(data) || is_sparse_matrix(data)) {
    rownames(data)
  }
  list(call = given$call, formula = given$formula, data = given$data, row_names = names)
}

# The call of pt_fit() whose `frame` this is, with the arguments `names`, also where they came through `...`.
written_call <- function(names, frame) {
  written <- function(name) eval(call("substitute", as.name(name)), frame)
  as.call(c(quote(pt_fit), lapply(rlang::set_names(names), written)))
}

# Stands in a call for what do.call() put there as a value, which may be all the data.
not_kept <- as.name("<not kept>")

kept_call <- function(prepared) {
  call <- prepared$origin$call
  has_terms <- !is.null(prepared$origin$formula) || !is.null(prepared$blueprint$recipe)
  if (has_terms && is.null(call[["data"]])) names(call)[names(call) == "y"] <- "data"
  # A sum of thousands of columns is nested too deep to walk.
  as.call(lapply(as.list(call), function(code) if (length(all.names(code)) > 200L) not_kept else bare_code(code)))
}

bare_code <- function(code) {
  if (!is.call(code)) {
    is_small <- is.atomic(code) && length(code) <= 10L && all(names(attributes(code)) == "names")
    return(if (is.null(code) || is.name(code) || is_small) code else not_kept)
  }
  parts <- as.list(`attributes<-`(code, NULL))
  # The fourth part of a function is its place in the source, which holds the whole file.
  is_function <- identical(parts[[1L]], quote(`function`))
  as.call(if (is_function) c(parts[1:2], list(bare_code(parts[[3L]]), NULL)) else lapply(parts, bare_code))
}

# An outcome with more columns is as good as the data. A formula with no outcome is the exception, since its residuals
# are what it is for.
most_fitted_columns <- 10L
most_fitted_values <- 1e7

# What nobs(), fitted() and residuals() need of the rows. `problem` says why there are no `values`.
kept_cases <- function(fit, prepared) {
  training <- prepared$training
  count <- if (!is.null(training$spool)) {
    training$count
  } else if (!is.null(training$weights)) {
    sum(training$weights > 0)
  } else if (!is.null(training$numbers)) {
    length(training$numbers)
  }
  sides <- c(list(training), if (!is.null(prepared$validation_rows)) list(prepared$validation))
  numbers <- unlist(lapply(sides, `[[`, "numbers"))
  # In the order of the data, and without the rows that a recipe has repeated or made up.
  places <- match(sort(unique(numbers)), numbers)
  names <- as.character(prepared$origin$row_names)
  used <- intersect(c(fit$frame$predictors, fit$frame$response_columns), names(prepared$origin$data))
  if (!is.null(fit$recipe)) used <- intersect(fit$recipe$var_info$variable, names(prepared$origin$data))
  cases <- list(
    count = count, numbers = numbers[places], total = training$total, is_held = places > length(training$numbers),
    weights = unlist(lapply(sides, `[[`, "weights"))[places], has_formula = !is.null(prepared$origin$formula),
    names = if (length(names) && !anyNA(names) && all(validUTF8(as_utf8(names)))) names,
    is_padded = identical(getOption("na.action"), "na.exclude"), sums = column_sums(prepared$origin$data, used),
    terms = if (!is.null(fit$frame)) match(colnames(training$inputs[[1L]]), fit$frame$labels)
  )
  problem <- why_not_fitted(fit, training)
  if (!is.null(problem)) {
    return(c(cases, problem = problem))
  }
  # An error here must not cost the fit.
  c(cases, tryCatch(
    suppressWarnings(fitted_cases(fit, sides, places)),
    error = function(error) list(problem = "the model could not predict its own rows")
  ))
}

why_not_fitted <- function(fit, training) {
  is_wide <- function(part) {
    if (isTRUE(fit$frame$is_reconstruction)) {
      return(length(part) > most_fitted_values)
    }
    length(dim(part)) > 2L || NCOL(part) > most_fitted_columns
  }
  classes <- sum(unlist(lapply(fit$outcomes, `[[`, "classes")), 0)
  if (fit$ending == "interrupt") {
    "it was interrupted"
  } else if (!is.null(training$stream) || !is.null(training$spool)) {
    "its data was not in memory"
  } else if (any(vapply(training$outcomes, is_wide, TRUE)) || classes * training$total > most_fitted_values) {
    "they would be too large to keep"
  }
}

fitted_cases <- function(fit, sides, places) {
  withr::local_preserve_seed()
  model <- .subset2(fit, "model")
  size <- as.integer(max(fit$batch_size, if (is.null(fit$frame)) 256L else 1024L))
  values <- lapply(sides, function(rows) {
    values <- as_record(fit_helper(
      "training.description.fitted", model, stages_of(fit), unname(rows$inputs), rlang::names2(rows$inputs),
      rows$offset, size
    ))
    if (has_heads(fit)) unname(values) else list(values)
  })
  if (!all(vapply(values[[1L]], function(part) is.numeric(part) && length(dim(part)) <= 2L, TRUE))) {
    return(list(problem = "its model gives more than a row of numbers for each row"))
  }
  joined <- function(parts) {
    lapply(seq_along(fit$outcomes), function(i) {
      do.call(rbind, lapply(parts, function(side) outcome_table(side[[i]])))[places, , drop = FALSE]
    })
  }
  list(values = joined(values), outcomes = joined(lapply(sides, `[[`, "outcomes")))
}

# Classes are numbered from 0, as Python has them.
outcome_table <- function(part) matrix(as_doubles(part), NROW(part))

# A number for each column, by which the same data is known again.
column_sums <- function(data, used) {
  waves <- sin(seq_len(NROW(data)))
  vapply(.subset(data, used), function(column) {
    values <- unclass(plain_column(column))
    if (is.factor(column) || !is.numeric(values)) values <- match(values, unique(values))
    sum(as.double(values) * waves, na.rm = TRUE)
  }, 0)
}

with_own_spelling <- function(outcome, target) {
  outcome$name <- spelled_as(outcome$name, target$name)
  if (is.character(outcome$levels)) outcome$levels <- spelled_as(outcome$levels, target$levels)
  outcome
}

# Of outcomes, targets or codings.
record_names <- function(records) vapply(records, `[[`, "", "name")

# Whether the fit's outcomes go by name, so that its predictions are a list.
has_heads <- function(fit) nzchar(fit$outcomes[[1L]]$name)

# What turns the model's own output into a prediction.
link_of <- function(outcome) switch(outcome$output, probs = "identity", log_probs = "exp", outcome$link)

#' @export
`$.retorch_fit` <- function(x, name) {
  switch(name,
    model = fit_model(x),
    loss_module = loss_module(x),
    .subset2(x, name)
  )
}

loss_module <- function(fit) {
  kept <- .subset2(fit, "settings")$loss
  modules <- Filter(is_module, lapply(Filter(is.raw, if (is.list(kept)) kept else list(kept)), revived_loss))
  if (length(modules)) if (is.list(kept)) modules else modules[[1L]]
}

#' @export
`[[.retorch_fit` <- function(x, i, ...) {
  if (rlang::is_string(i, c("model", "loss_module"))) `$.retorch_fit`(x, i) else NextMethod()
}
