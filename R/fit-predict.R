#' Predict from a fit
#'
#' Gives one result for each row of `new_data`, and `NA` where a predictor is missing. A data frame may have its columns
#' in any order, and others beside them. A fit of [pt_mlp()] also predicts the rows that have a missing predictor.
#'
#' @param object A result of [pt_fit()].
#' @param new_data Data in the form that the fit was trained on. It need not hold the outcome. In place of a data
#'   frame, it may be an arrow data set or a function of chunks: see `vignette("large-data")`.
#' @param type `"class"` for a factor, `"prob"` for a matrix with a column for each class, `"numeric"` for numbers in
#'   the outcome's units, or `"raw"` for the model's own output. By default, `"class"` or `"numeric"`. For a Cox model,
#'   `"numeric"` or `"lp"` is the log hazard ratio against the mean of the training rows, and `"risk"` is its
#'   exponential. Of several outcomes, those that `type` does not suit get their default. For [pt_mlp()],
#'   `"members"` gives a column for each member, with a third dimension for classes, quantiles or several outcomes.
#' @param batch_size The rows that go through the model at once. It is halved on out-of-memory. A model that needs
#'   all its rows together, as a graph neural network does, always gets them all.
#' @param ... Not used, except that `newdata` is taken for `new_data`.
#' @param unseen What becomes of a level that had no training rows: an `"error"`, or `NA` in its rows with `"na"`. A
#'   value that differs from exactly one level only in case, spacing or Unicode form is that level. [pt_mlp()] takes an
#'   unseen level for a missing value, and gives an error only if it knows none of a column's values.
#' @param interval `"prediction"` gives the columns `fit`, `lwr` and `upr` from a fit of quantiles: its median and two
#'   ends.
#' @param level The share of outcomes that the interval should hold. The fit must have those two quantiles. By default,
#'   its widest pair is used.
#' @param layer The name of a layer, as in `summary()` or `named_modules()`, such as `"encoder"` or `"encoder.0"`. The
#'   result is then that layer's output, as the model has it, with the rows in the first dimension. A layer with several
#'   results gives a list. One that runs more than once for a batch is refused.
#' @return A factor, a numeric vector, or a matrix or array with a row for each row of `new_data`. A fit of quantiles
#'   has a column for each, and for several outcomes a list of such matrices. A model with several results gives a
#'   list too, except that a fit with no outcome gives its reconstruction of the columns.
#' @examplesIf pt_is_ready()
#' x <- scale(iris[1:4])
#' fit <- pt_fit(nn$Linear, x, iris$Species, verbose = FALSE)
#' predict(fit, x[c(1, 51, 101), ], type = "prob")
#' @export
predict.retorch_fit <- function(object, new_data, type = NULL, batch_size = max(object$batch_size, 256), ...,
                                unseen = "error", interval = "none", level = NULL, layer = NULL) {
  if (...length() && !all(rlang::names2(list(...)) == "newdata")) abort_argument("...", "empty")
  if (missing(new_data)) {
    hint <- "For the training rows, use `fitted()`."
    new_data <- list(...)$newdata %||% abort_argument("new_data", "the data to predict for", hints = hint)
  }
  check_count(batch_size)
  check_choice(unseen, c("error", "na"))
  check_choice(interval, c("none", "prediction"))
  fit <- as_current(object)
  if (!nzchar(fit$outcomes[[1L]]$kind)) abort_argument("object", "a fit that has seen at least one batch")
  if (!is.null(type)) check_type(type, fit)
  if (!is.null(layer)) check_layer(layer, type, interval)
  bounds <- if (interval != "none") interval_bounds(fit$outcomes, level, type)
  model <- fit_model(fit)
  predicted <- function(fit, data) {
    rows <- prediction_rows(fit, data, unseen)
    values <- each_array(predicted_values(fit, model, rows, batch_size, type %||% "class", layer), with_all_rows, rows)
    if (identical(type, "raw") || !is.null(layer)) {
      values
    } else if (identical(type, "members")) {
      as_members(values, fit$outcomes[[1L]], fit$targets[[1L]])
    } else {
      as_predictions(values, fit, type, bounds)
    }
  }
  if (is_in_chunks(new_data)) predicted_chunks(unclass(fit), new_data, predicted) else predicted(fit, new_data)
}

# Python says why another model has no members.
check_type <- function(type, fit) {
  members <- if (!is.null(mlp_in(fit)) || identical(type, "members")) "members"
  check_choice(type, c(unique(unlist(lapply(fit$outcomes, types_for))), "raw", members))
}

check_layer <- function(layer, type, interval) {
  if (!rlang::is_string(layer)) {
    abort_argument("layer", "the name of a layer", layer, "The layers of `nn$Sequential()` are \"0\", \"1\" and so on.")
  }
  if (!is.null(type) && type != "raw") abort_argument("type", "left out when `layer` is given")
  if (interval != "none") abort_argument("interval", "left out when `layer` is given")
}

as_predictions <- function(values, fit, type, bounds) {
  types <- lapply(lapply(fit$outcomes, types_for), function(own) c(type[type %in% own], own)[[1L]])
  predictions <- Map(as_prediction, if (has_heads(fit)) values else list(values), fit$outcomes, fit$targets, types)
  for (i in which(lengths(bounds) > 0L)) predictions[[i]] <- each_array(predictions[[i]], as_interval, bounds[[i]])
  if (has_heads(fit)) predictions else predictions[[1L]]
}

# `values` is rows x members x outputs.
as_members <- function(values, outcome, target) {
  members <- lapply(seq_len(ncol(values)), function(i) {
    own <- matrix(values[, i, ], nrow(values), dim(values)[[3L]])
    as_prediction(own, outcome, target, if (has_classes(outcome)) "prob" else "numeric")
  })
  side_by_side <- function(...) {
    if (!is.matrix(..1)) {
      return(cbind(...))
    }
    aperm(array(c(...), c(dim(..1), ...length()), list(NULL, colnames(..1), NULL)), c(1L, 3L, 2L))
  }
  if (is.list(members[[1L]])) do.call(Map, c(side_by_side, members)) else do.call(side_by_side, members)
}

# One for each of `rows`, as Python gives them.
predicted_values <- function(fit, model, rows, batch_size, kind, layer = NULL) {
  stages <- stages_of(fit)
  size <- as.integer(batch_size)
  as_record(if (is.null(rows$stream)) {
    fit_helper(
      "training.predict.predict_arrays", model, stages, unname(rows$inputs), rlang::names2(rows$inputs), rows$offset,
      size, kind, layer
    )
  } else {
    fit_helper("training.predict.predict", model, stages, rows$stream, size, kind, layer)
  })
}

# A fit of an earlier release lacks the last two.
pipeline_of <- function(fit) .subset(fit, names(fit) %in% c("scalings", "outcomes", "shapes", "mixes_rows"))

# The scaling and the links as Python's modules, which are made once for each fit and process.
stages_of <- function(fit) {
  stored <- .subset2(fit, "stored")
  record <- pipeline_of(fit)
  if (!identical(stored$record, record) || !is_live_reference(stored$stages)) {
    stored$stages <- fit_helper("training.predict.stages_of", record)
    stored$record <- record
  }
  stored$stages
}

# The first is the default.
types_for <- function(outcome) {
  switch(outcome$kind,
    classes = c("class", "prob"),
    # The outcome was 0 and 1, or proportions.
    two_classes = c("class", "prob", if (!length(outcome$levels)) "numeric"),
    survival = c("numeric", "lp", "risk"),
    "numeric"
  )
}

prediction_rows <- function(fit, new_data, unseen) {
  if (is.null(fit$frame)) {
    return(complete_rows(like_codings(array_rows(new_data, NULL, fit$inputs), fit$codings, unseen), "new_data"))
  }
  data_frame_rows(fit, like_frame_data(new_data, "new_data", fit$frame), "new_data", unseen = unseen)
}

each_array <- function(x, f, ...) if (is.list(x)) lapply(x, each_array, f, ...) else if (!is.null(x)) f(x, ...)

# With NA for the rows that were left out.
with_all_rows <- function(values, rows) {
  values[is.nan(values)] <- NA
  # A recipe may also have sorted them.
  is_whole <- length(rows$numbers) == sum(rows$total) && isFALSE(is.unsorted(rows$numbers, strictly = TRUE))
  if (is_whole || is.null(rows$numbers)) values else some_rows(values, match(seq_len(rows$total), rows$numbers))
}

as_prediction <- function(values, outcome, target, type) {
  if (type %in% c("class", "prob")) {
    return(as_classes(values, outcome, target, type))
  }
  if (has_several_quantiles(outcome)) {
    return(lapply(by_quantile_column(values, outcome, target), as_numbers, percentages(outcome$quantiles)))
  }
  labels <- if (outcome$kind == "quantiles") percentages(outcome$quantiles) else target$labels
  each_array(values, function(values) as_numbers(if (type == "risk") exp(values) else values, labels))
}

has_several_quantiles <- function(outcome) isTRUE(outcome[["columns"]] > 1L)

quantile_columns <- function(outcome, target) {
  names <- as.character(unlist(if (length(target$labels)) target$labels else target$columns))
  if (length(names) == outcome$columns) names else paste0("y", seq_len(outcome$columns))
}

# The model has the quantiles of one column of the outcome, and then those of the next.
by_quantile_column <- function(values, outcome, target) {
  owners <- rep(seq_len(outcome$columns), each = length(outcome$quantiles))
  parts <- lapply(seq_len(outcome$columns), function(i) values[, owners == i, drop = FALSE])
  stats::setNames(parts, quantile_columns(outcome, target))
}

as_numbers <- function(values, labels) {
  if (length(dim(values)) < 2L || identical(dim(values)[-1L], 1L)) {
    return(as.vector(values))
  }
  if (length(labels) == ncol(values)) colnames(values) <- labels
  values
}

as_classes <- function(probs, outcome, target, type) {
  # For a sequence or an image, Python has taken the likeliest label at each position.
  if (is.list(probs)) {
    return(`storage.mode<-`(probs$labels, "integer"))
  }
  if (outcome$kind == "two_classes") {
    # Several labels at once are each true or false.
    if (prod(dim(probs)[-1L]) > 1) {
      if (is.matrix(probs) && length(target$labels) == ncol(probs)) colnames(probs) <- target$labels
      return(if (type == "prob") probs else probs > 0.5)
    }
    probs <- cbind(1 - as.vector(probs), as.vector(probs))
  }
  if (length(dim(probs)) > 2L) {
    return(probs)
  }
  levels <- as.character(unlist(outcome$levels))
  if (!length(levels)) levels <- as.character(seq_len(ncol(probs)) - 1L)
  # A level that the data never had may have no output.
  probs <- cbind(probs, outer(probs[, 1L], rep(0, length(levels) - ncol(probs))))
  colnames(probs) <- levels
  if (type == "prob") probs else factor(levels[max.col(probs, "first")], levels, ordered = isTRUE(target$is_ordered))
}

# For each outcome, the places among its quantiles of the median and of the two ends; or NULL.
interval_bounds <- function(outcomes, level, type) {
  if (!is.null(level)) check_positive(level, most = 1)
  bounds <- lapply(outcomes, function(outcome) {
    quantiles <- as.double(unlist(outcome$quantiles))
    tail <- if (is.null(level)) quantiles[1L] else (1 - level) / 2
    places <- match(round(c(0.5, tail, 1 - tail), 9L), round(quantiles, 9L))
    if (!anyNA(places) && tail < 0.5) places
  })
  if (identical(type, "members")) abort_argument("interval", "left out for `type = \"members\"`")
  if (!any(lengths(bounds)) || identical(type, "raw")) {
    tail <- (1 - level %||% 0.9) / 2
    hint <- sprintf("Train with `loss = \"quantile\", quantiles = c(%g, 0.5, %g)`.", tail, 1 - tail)
    abort_retorch("argument", "An interval needs a fit of its two ends and of the median.", hint, argument = "interval")
  }
  bounds
}

as_interval <- function(quantiles, bounds) `colnames<-`(quantiles[, bounds, drop = FALSE], c("fit", "lwr", "upr"))
