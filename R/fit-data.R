# Turns the data of pt_fit() into arrays, all in this one pass: weights, coding, NA, and the split.
#
# `rows` is a list of `inputs`, `outcomes`, `weights` and `offset`, or of a `stream` that Python reads. Its `numbers`
# say which of the `total` rows that were given these are. A `blueprint` is what other data is treated by: the `frame`
# of a data frame or the `codings` of arrays, and the `targets`.

fit_helper <- function(path, ...) helper(path, ..., call = user_call())

# Sorts the ways to give the data into a `formula` or a `recipe`, a data frame `data`, and else `x`; with `y`, if that
# is apart.
given_data <- function(x, y, data, earlier) {
  if (is_recipe(x)) {
    return(given_recipe(x, y, data, earlier))
  }
  if (!is.null(earlier$recipe) && (inherits(x, "formula") || !is.null(y))) {
    abort_argument("x", "a data frame alone, since the fit's recipe names the columns")
  }
  if (isTRUE(earlier$is_fit) && !inherits(x, "formula")) {
    if (!is.null(x) && !is.null(data)) abort_argument("data", "given once")
    return(c(further_data(x %||% data, y, earlier$frame), list(recipe = earlier$recipe)))
  }
  if (is.null(x)) abort_argument("x", "a formula or the data")
  if (!is.null(data) && (!inherits(x, "formula") || !is.null(y))) abort_argument("data", "given with a formula alone")
  if (!inherits(x, "formula")) {
    return(if (is.data.frame(x) && !is.null(y)) list(data = x, y = y) else list(x = x, y = y))
  }
  if (isTRUE(earlier$is_fit) && is.null(earlier$frame)) abort_argument("x", "arrays or a data set, as for the fit")
  data <- data %||% y
  if (!is.data.frame(data)) abort_argument("data", "a data frame", data)
  list(formula = x, data = data)
}

further_data <- function(x, y, frame) {
  if (is.null(x)) abort_argument("data", "given again, since a fit does not keep it")
  if (is.null(frame)) list(x = x, y = y) else list(data = like_frame_data(x, "x", frame), y = y)
}

# A matrix without names goes by position, where pt_mlp() has made a data frame of one.
like_frame_data <- function(data, label, frame = NULL) {
  is_like <- function() !is.null(frame$mlp) && identical(frame$predictors, sprintf("V%d", seq_len(ncol(data))))
  if (is.matrix(data) && (!is.null(colnames(data)) || is_like())) data <- as.data.frame(data)
  if (!is.data.frame(data)) abort_argument(label, "a data frame, as the training data was", data)
  data
}

checked_validation <- function(validation) {
  if (!is.numeric(validation)) {
    return(validation)
  }
  is_share <- isTRUE(validation >= 0 & validation < 1)
  if (!is_share) abort_argument("validation", "a share below 1, or more data", validation)
  if (validation > 0) as.double(validation)
}

# `given` has `x`, `y`, `data`, `weights` and `validation`. `earlier` is what recalled() gives.
fit_data <- function(given, earlier, session) {
  if (!is.null(given$recipe)) {
    return(recipe_data(given, earlier, session))
  }
  rows <- training_rows(given, earlier)
  prepared_data(rows, split_of(rows, given, earlier, session, row_keys(rows)), given, rows$total - length(rows$numbers))
}

# The `places` of the rows to hold out, their `weights`, and how they relate to the earlier fit's. `keys` is a promise,
# and can be matched only with keys that are `keyed_by` the same.
split_of <- function(rows, given, earlier, session, keys, keyed_by = NULL) {
  share <- if (is.numeric(given$validation)) given$validation
  if (!is.null(earlier$seen$keys) && !identical(keyed_by, earlier$seen$keyed_by)) earlier$seen$keys <- NULL
  keys <- if (is_worth_knowing(rows, share, earlier)) keys
  before <- match(keys, earlier$seen$keys)
  weights <- if (isTRUE(given$reuses_weights)) earlier_weights(earlier$seen, before) else rows[["weights"]]
  places <- if (!is.null(share)) validation_places(rows, share, session$seed, before, earlier$seen)
  # What a later fit needs in order to treat the same rows in the same way.
  seen <- list(
    keys = keys, share = share, held = places, weights_column = rows$weights_column,
    weights = if (is.null(rows$weights_column)) weights, keyed_by = keyed_by
  )
  list(
    places = places, weights = weights, seen = seen,
    is_same = length(keys) > 0L && length(keys) == length(earlier$seen$keys) && !anyNA(before),
    is_leaking = !is.null(earlier) && !is.null(share) &&
      (is.null(earlier$seen$keys) || !all(before[places] %in% c(NA, earlier$seen$held)))
  )
}

# `dropped` counts the rows that had NA.
prepared_data <- function(rows, split, given, dropped) {
  rows["weights"] <- list(split$weights)
  if (is.null(split$places)) {
    held <- validation_rows(given$validation, rows$blueprint, rows$weights_column)
    dropped <- sum(dropped, held$total) - length(held$numbers)
  } else {
    held <- take_rows(rows, split$places)
    rows <- take_rows(rows, -split$places)
  }
  c(split[c("seen", "is_same", "is_leaking")], list(
    training = rows, validation = held, blueprint = with_training_levels(rows$blueprint, rows), dropped = sum(dropped),
    validation_rows = if (!is.null(split$places)) held$numbers, origin = origin_of(given)
  ))
}

training_rows <- function(given, earlier) {
  weights <- read_weights(given$weights, given$data)
  rows <- if (is.null(given$data)) {
    from_arrays(given$x, given$y, weights, earlier, given$mlp)
  } else {
    from_frame(given$formula, given$data, given$y, weights, earlier, given$mlp)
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

from_frame <- function(formula, data, y, weights, earlier, mlp = NULL) {
  skipped <- c(weights$column, names(Filter(is_case_weights, as.list(data))))
  frame <- if (!is.null(formula)) {
    read_formula(formula, data, skipped)
  } else if (!is.null(y)) {
    `[<-`(read_formula(NULL ~ ., data, skipped), c("response", "outcomes"), list(NULL))
  }
  kept <- if_fitting(earlier, "frame", like_frame(frame, earlier))
  is_same_outcome <- is_same_response(frame, earlier$response)
  frame <- kept %||% frame
  frame$mlp <- mlp %||% frame$mlp
  refuse_case_weights(.subset(data, intersect(frame$predictors, skipped)))
  given <- list(outcomes = if (!is.null(y)) given_outcomes(y, nrow(data)), total = nrow(data))
  given <- with_weights(given, weights$values)
  rows <- frame_rows(frame, data, "data", given[setdiff(names(given), "total")], "drop")
  c(rows, list(are_inputs_kept = !is.null(kept), is_same_outcome = is_same_outcome))
}

validation_rows <- function(validation, blueprint, weights_column) {
  if (is.null(validation)) {
    return(NULL)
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
    if (!is.data.frame(x) || (!is_pair && is.null(frame$response))) {
      wanted <- if (is.null(frame$response)) "`list(x, y)`" else "a data frame"
      abort_argument("validation", paste("a share or", wanted), x)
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

# Training and validation need at least one. Predictions do not.
complete_rows <- function(rows, label) {
  if (is.null(rows$numbers)) {
    return(rows)
  }
  # pt_mlp() takes missing predictors, so its rows name the only columns that have to be there.
  parts <- if (is.null(rows$needed)) c(rows$columns, rows$inputs) else rows$columns[rows$needed]
  parts <- c(parts, rows$outcomes, list(weights = rows$weights, offset = rows$offset))
  is_missing <- has_missing(parts, length(rows$numbers))
  if (all(is_missing) && label != "new_data") {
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
  if (!is.null(rows$stream)) {
    numbers <- if (length(rows$numbers) < sum(rows$total)) I(rows$numbers)
    return(fit_helper("training.data.rows.subset", rows$stream, numbers, rows$weights))
  }
  names <- I(rlang::names2(rows$inputs))
  fit_helper("training.data.rows.examples", unname(rows$inputs), names, rows$outcomes, rows$weights, rows$offset, is_double)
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
    is_reconstruction = isTRUE(blueprint$frame$is_reconstruction), has_intercept = !isTRUE(blueprint$frame$is_through_origin)
  )
}
