# Turns the data of pt_fit() into arrays, all in this one pass: weights, coding, NA, and the split.
#
# `rows` is a list of `inputs`, `outcomes`, `weights` and `offset`, or has a `stream` or a `spool` that Python
# reads. Its `numbers` say which of the `total` rows that were given these are. A `blueprint` is what other data is
# treated by: the `frame` of a data frame or the `codings` of arrays, and the `targets`.

fit_helper <- function(path, ...) helper(path, ..., call = user_call())

# Sorts the ways to give the data into its kinds, each of which has a method of fit_data():
# - "frame": a data frame `data`, with a `formula` or with `y`, unless an earlier fit names the columns
# - "recipe": a `recipe` and `data`
# - "chunks": a `source` of data frames, with a `formula` as for a frame
# - "arrays": `x`, with `y` if that is apart
given_data <- function(x, y, data, earlier) {
  if (is_recipe(x)) {
    return(given_recipe(x, y, data, earlier))
  }
  if (!is.null(earlier$recipe) && (inherits(x, "formula") || !is.null(y))) {
    abort_argument("x", "a data frame alone, since the fit's recipe names the columns")
  }
  if (isTRUE(earlier$is_fit) && !inherits(x, "formula")) {
    if (!is.null(x) && !is.null(data)) abort_argument("data", "given once")
    return(further_data(x %||% data, y, earlier))
  }
  if (is.null(x)) abort_argument("x", "a formula or the data")
  if (!is.null(data) && (!inherits(x, "formula") || !is.null(y))) abort_argument("data", "given with a formula alone")
  if (inherits(x, "formula")) {
    if (isTRUE(earlier$is_fit) && is.null(earlier$frame)) abort_argument("x", "arrays or a data set, as for the fit")
    return(given_table(x, data %||% y))
  }
  if (is_in_chunks(x)) abort_argument("x", "a formula, for chunks", hints = "Write `pt_fit(model, y ~ ., data)`.")
  if (is.data.frame(x) && !is.null(y)) new_given("frame", data = x, y = y) else new_given("arrays", x = x, y = y)
}

new_given <- function(kind, ...) structure(list(...), class = paste0("retorch_given_", kind))

given_table <- function(formula, data) {
  if (is_in_chunks(data)) {
    return(given_chunks(formula, data))
  }
  if (!is.data.frame(data)) abort_argument("data", "a data frame, an arrow Dataset or a function of chunks", data)
  new_given("frame", formula = formula, data = data)
}

further_data <- function(x, y, earlier) {
  if (is.null(x)) abort_argument("data", "given again, since a fit does not keep it")
  if (is.null(earlier$frame)) {
    new_given("arrays", x = x, y = y)
  } else if (!is.null(earlier$recipe)) {
    given_recipe(earlier$recipe, NULL, if (is.matrix(x)) like_frame_data(x, "x", earlier$frame) else x, NULL)
  } else if (is_in_chunks(x) && is.null(y)) {
    given_chunks(NULL, x)
  } else {
    new_given("frame", data = like_frame_data(x, "x", earlier$frame), y = y)
  }
}

# A matrix without names goes by position, where pt_mlp() has made a data frame of one.
like_frame_data <- function(data, label, frame = NULL) {
  is_like <- function() !is.null(frame$mlp) && identical(frame$predictors, sprintf("V%d", seq_len(ncol(data))))
  if (is.matrix(data) && (!is.null(colnames(data)) || is_like())) data <- as.data.frame(data)
  if (!is.data.frame(data)) abort_argument(label, "a data frame, as the training data was", data)
  data
}

# The `training` and the `validation` rows, their `blueprint`, and what the fit keeps or tells of them.
# `given` also has `weights` and `validation` by now. `earlier` is what recalled() gives.
fit_data <- function(given, earlier, session) UseMethod("fit_data")

#' @export
fit_data.retorch_given_frame <- function(given, earlier, session) {
  rows <- training_rows(given, earlier)
  split <- split_of(rows, given, earlier, session, row_keys(rows))
  prepared_data(rows, split, given, session, dropped_rows(rows))
}

#' @export
fit_data.retorch_given_arrays <- fit_data.retorch_given_frame

dropped_rows <- function(rows) sum(rows$total) - (rows[["count"]] %||% length(rows$numbers))

# `dropped` counts the rows that had NA.
prepared_data <- function(rows, split, given, session, dropped) {
  rows["weights"] <- list(split$weights)
  if (is.null(split$places)) {
    held <- validation_rows(given$validation, rows$blueprint, rows$weights_column, session)
    dropped <- dropped + dropped_rows(held)
  } else {
    held <- take_rows(rows, split$places)
    rows <- take_rows(rows, split$trained)
  }
  c(split[c("seen", "is_same", "is_leaking")], list(
    training = rows, validation = held, blueprint = with_training_levels(rows$blueprint, rows), dropped = dropped,
    validation_rows = if (!is.null(split$places)) held$numbers, origin = origin_of(given)
  ))
}

# All the rows, coded, weighted and free of NA, with their blueprint.
training_rows <- function(given, earlier) {
  weights <- read_weights(given$weights, given$data)
  rows <- if (is.null(given$data)) {
    from_arrays(given$x, given$y, weights, earlier, given$mlp)
  } else {
    from_frame(given, weights, earlier)
  }
  targets <- rows$targets %||% unname(Map(target_of, rows$outcomes, rlang::names2(rows$outcomes)))
  kept <- if (rows$is_same_outcome %||% TRUE) if_fitting(earlier, "targets", like_training(rows, earlier$targets))
  rows <- kept %||% rows
  rows$blueprint <- list(
    frame = rows$frame, codings = rows$codings, targets = if (is.null(kept)) targets else earlier$targets,
    is_kept = c(inputs = rows$are_inputs_kept, outcome = !is.null(kept))
  )
  rows$weights_column <- weights$column
  rows
}

# The data of a fit, or of pt_mlp()'s module, has to be like its earlier data. For another module, Python warns.
if_fitting <- function(earlier, part, code) {
  if (!is.null(earlier[[part]])) {
    is_bound <- earlier$is_fit || (part != "targets" && !is.null(mlp_in(earlier)))
    if (is_bound) code else tryCatch(code, retorch_error = function(error) NULL)
  }
}

like_training <- function(rows, targets) {
  if (is.null(rows$stream)) {
    rows$outcomes <- like_targets(rows$outcomes, targets)
  } else {
    check_stream_codings(rows$targets, targets)
  }
  rows
}

from_arrays <- function(x, y, weights, earlier, mlp = NULL) {
  rows <- with_weights(array_rows(x, y), weights$values)
  kept <- if_fitting(earlier, "codings", like_codings(rows, earlier$codings, "drop"))
  rows <- kept %||% rows
  own <- if (is.null(rows$stream)) unname(Map(coding_of, rows$inputs, rlang::names2(rows$inputs))) else rows$codings
  rows[c("codings", "are_inputs_kept")] <- list(if (is.null(kept)) own else earlier$codings, !is.null(kept))
  complete_rows(with_mlp(rows, mlp), "x")
}

from_frame <- function(given, weights, earlier) {
  found <- frame_for(given, weights$column, earlier)
  count <- nrow(given$data)
  apart <- list(outcomes = if (!is.null(given$y)) given_outcomes(given$y, count), total = count)
  apart <- with_weights(apart, weights$values)
  c(frame_rows(found$frame, given$data, "data", apart[setdiff(names(apart), "total")], "drop"), found[-1L])
}

# The `frame` that the call asks for, which is the earlier fit's if that can be kept.
frame_for <- function(given, weights_column, earlier) {
  data <- given$data
  skipped <- c(weights_column, names(Filter(is_case_weights, as.list(data))))
  asked <- if (!is.null(given$formula)) {
    read_formula(given$formula, data, skipped, given$total %||% nrow(data))
  } else if (!is.null(given$y)) {
    `[<-`(read_formula(NULL ~ ., data, skipped), c("response", "outcomes"), list(NULL))
  }
  is_other_task <- !is.null(asked) && !identical(asked$is_reconstruction, earlier$response$is_reconstruction)
  if (is_other_task && isTRUE(earlier$is_fit)) {
    hint <- "To reuse its layers, put them in a new module."
    abort_retorch("argument", "Either this call or the fit has an outcome, and the other has none.", hint)
  }
  kept <- if_fitting(earlier, "frame", like_frame(asked, earlier))
  frame <- kept %||% asked
  if (!is.null(asked)) frame$is_reconstruction <- asked$is_reconstruction
  frame$mlp <- given$mlp %||% frame$mlp
  frame$count <- given[["count"]]
  refuse_case_weights(.subset(data, intersect(frame$predictors, skipped)))
  is_same_outcome <- !is_other_task && is_same_response(asked, earlier$response)
  list(frame = frame, are_inputs_kept = !is.null(kept), is_same_outcome = is_same_outcome)
}

# Whether a data frame holds all that training needs, so that no `y` goes with it.
has_own_outcome <- function(frame) !is.null(frame$response) || isTRUE(frame$is_reconstruction)

# For `validation` that is more data.
validation_rows <- function(validation, blueprint, weights_column, session) {
  if (is.null(validation) || is.numeric(validation)) {
    return(NULL)
  }
  if (is_in_chunks(validation)) {
    return(spooled_rows(validation, blueprint, weights_column, session))
  }
  frame <- blueprint$frame
  is_pair <- is_collection(validation) && length(validation) == 2L
  x <- if (is_pair) validation[[1L]] else validation
  if (!is.null(frame$mlp) && is.matrix(x)) x <- like_frame_data(x, "validation", frame)
  if (is.null(frame)) {
    if (!is_pair && !is_dataset(x)) abort_argument("validation", "a share, `list(x, y)`, a data set or a DataLoader", x)
    rows <- array_rows(x, if (is_pair) validation[[2L]])
    rows <- complete_rows(like_codings(rows, blueprint$codings, "error"), "validation")
  } else {
    if (!is.data.frame(x) || (!is_pair && !has_own_outcome(frame))) {
      wanted <- if (has_own_outcome(frame)) "a data frame" else "`list(x, y)`"
      abort_argument("validation", paste("a share, row numbers or", wanted), x)
    }
    given <- list(outcomes = if (is_pair) given_outcomes(validation[[2L]], nrow(x)))
    given$weights <- validation_weights(x, weights_column)
    if (is_pair && !is.null(blueprint$recipe)) abort_argument("validation", "a share or a data frame", validation)
    rows <- data_frame_rows(blueprint, x, "validation", given)
  }
  like_training(rows, blueprint$targets)
}

# For data other than the training data. A fit serves as a `blueprint`.
data_frame_rows <- function(blueprint, data, ...) {
  recipe <- .subset2(blueprint, "recipe")
  frame <- .subset2(blueprint, "frame")
  if (is.null(recipe)) frame_rows(frame, data, ...) else recipe_rows(recipe, frame, data, ...)
}

# Training and validation need at least one. Predictions do not, nor does one piece of many.
complete_rows <- function(rows, label) {
  if (is.null(rows$numbers)) {
    return(rows)
  }
  # pt_mlp() takes missing predictors, so its rows name the only columns that have to be there.
  parts <- if (is.null(rows$needed)) c(rows$columns, rows$inputs) else rows$columns[rows$needed]
  parts <- c(parts, rows$outcomes, list(weights = rows$weights, offset = rows$offset))
  is_missing <- has_missing(parts, length(rows$numbers))
  if (all(is_missing) && label != "new_data" && !isTRUE(rows$is_chunk)) {
    if (!rows$total) abort_retorch("argument", sprintf("`%s` has no rows.", label))
    columns <- rows$columns[rows$needed %||% TRUE]
    worst <- names(which.max(vapply(columns, function(column) sum(is.na(column)), 0)))
    hint <- if (length(worst)) sprintf("Column `%s` has the most. Leave it out, or fill it.", worst)
    kind <- if (length(worst)) "missing_value" else "argument"
    abort_retorch(kind, sprintf("Every row of `%s` has NA.", label), as.character(hint), column = worst)
  }
  if (any(is_missing)) take_rows(rows, which(!is_missing)) else rows
}

take_rows <- function(rows, places) {
  places <- seq_along(rows$numbers)[places]
  keeping_marks <- function(part) {
    taken <- some_rows(part, places)
    for (name in c("labels", "is_survival")) if (is.matrix(part)) attr(taken, name) <- attr(part, name, TRUE)
    taken
  }
  for (name in intersect(c("columns", "inputs", "outcomes", "factors"), names(Filter(length, rows)))) {
    rows[[name]] <- lapply(rows[[name]], keeping_marks)
  }
  for (name in c("weights", "offset", "numbers")) rows[[name]] <- rows[[name]][places]
  rows
}

# Doubles are kept for a model of doubles, and until they are standardised.
rows_for_python <- function(rows, is_double) {
  if (!is.null(rows$spool)) {
    return(rows$spool)
  }
  if (!is.null(rows$stream)) {
    numbers <- if (length(rows$numbers) < sum(rows$total)) I(rows$numbers)
    return(fit_helper("training.data.rows.subset", rows$stream, numbers, rows$weights))
  }
  names <- I(rlang::names2(rows$inputs))
  inputs <- unname(rows$inputs)
  fit_helper("training.data.rows.examples", inputs, names, rows$outcomes, rows$weights, rows$offset, is_double)
}

data_record <- function(prepared, settings, earlier, holds_doubles) {
  blueprint <- prepared$blueprint
  is_frame <- !is.null(blueprint$frame) || !is.null(mlp_in(blueprint))
  is_kept <- blueprint$is_kept & (!is.null(earlier) && keeps_scaling(settings$standardise, earlier))
  scalings <- if (is_kept[["inputs"]]) earlier$scalings
  outcomes <- if (is_kept[["outcome"]]) earlier$outcomes
  if (length(scalings) && is.null(prepared$training$stream)) warn_of_lost_columns(prepared$training$inputs, scalings)
  wanted <- what_to_standardise(settings$standardise %||% is_frame)
  is_scaled <- any(wanted, lengths(scalings), lengths(lapply(outcomes, `[[`, "scaling")))
  is_double <- holds_doubles || identical(settings$precision, "float64") || is_frame || is_scaled ||
    has_survival(blueprint)
  for_python <- function(rows) if (!is.null(rows)) rows_for_python(rows, is_double)
  list(
    training = for_python(prepared$training), validation = for_python(prepared$validation), targets = blueprint$targets,
    is_frame = is_frame, has_labels = isTRUE(prepared$training$is_data_set),
    coding = coding_text(blueprint), standardise_inputs = wanted[["predictors"]],
    standardise_outcome = if (!is.null(settings$standardise) || !is_frame) wanted[["outcome"]],
    scalings = scalings, outcomes = outcomes, is_same_data = prepared$is_same, design = mlp_in(blueprint),
    is_reconstruction = isTRUE(blueprint$frame$is_reconstruction),
    has_intercept = !isTRUE(blueprint$frame$is_through_origin)
  )
}
