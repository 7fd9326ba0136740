# Runs a recipe's steps one by one, since bake() does not tell which rows it has dropped or moved.

# The `data` that the recipe makes, and the row that each came `from`, which is NA for one that a step made up.
# Steps with `skip = TRUE` are for "training". Otherwise they change only the outcome, so that its loss
# compares, and its lags have the scale of training.
run_steps <- function(recipe, data, use, label, training = NULL) {
  made <- list(data = data, from = seq_len(nrow(data)))
  outcomes <- recipe$term_info$variable[recipe$term_info$role %in% "outcome"]
  for (step in recipe$steps) {
    if (use == "training") {
      made <- within_recipe(training_step(step, made, training), label)
    } else if (!isTRUE(step$skip)) {
      if (use == "prediction" && is_for_absent_outcome(step, made$data, recipe)) next
      made <- within_recipe(run_step(step, made), label)
    } else if (!moves_rows(step) && any(outcomes %in% names(made$data))) {
      bake <- function() within_recipe(recipes::bake(step, new_data = made$data), label)
      # The outcome of new data may hold anything.
      changed <- if (use == "validation") bake() else tryCatch(suppressWarnings(bake()), error = function(error) NULL)
      own <- intersect(outcomes, names(changed))
      if (NROW(changed) == nrow(made$data)) made$data[own] <- changed[own]
    }
  }
  made
}

is_sampler <- function(step) {
  samplers <- c("upsample", "downsample", "smote", "smotenc", "bsmote", "adasyn", "rose", "nearmiss", "tomek")
  inherits(step, paste0("step_", c("slice", "sample", samplers)))
}

# These may keep the number of rows and still change which is where.
moves_rows <- function(step) is_sampler(step) || inherits(step, "step_arrange")

run_step <- function(step, made) {
  if (!moves_rows(step)) {
    data <- recipes::bake(step, new_data = made$data)
    if (nrow(data) == nrow(made$data)) {
      return(list(data = data, from = made$from))
    }
  }
  # Only now, since a step that computes across all columns would take this one in.
  made$data$.retorch_row <- as.character(made$from)
  data <- recipes::bake(step, new_data = made$data)
  if (!".retorch_row" %in% names(data)) stop("`", class(step)[[1L]], "()` changes the rows, and does not tell how.")
  list(data = data[names(data) != ".retorch_row"], from = as.integer(as.character(data$.retorch_row)))
}

# A step such as `step_log(y)` has nothing to do for data without the outcome.
is_for_absent_outcome <- function(step, data, recipe) {
  absent <- setdiff(recipe$var_info$variable[recipe$var_info$role %in% "outcome"], names(data))
  terms <- if (length(absent)) tryCatch(recipes::tidy(step)[["terms"]], error = function(error) NULL)
  length(terms) > 0L && all(terms %in% absent)
}

# Each step learns from the `training` rows of what the steps before it have made of all the rows.
prepped_on <- function(recipe, data, training) {
  if (identical(training, seq_len(nrow(data)))) {
    return(recipes::prep(recipe, training = data, retain = TRUE))
  }
  made <- NULL
  run <- function(step, prepared) {
    if (is.null(made)) {
      # prep() has made factors of the text.
      is_text <- vapply(data, is.character, TRUE) & vapply(prepared[names(data)], is.factor, TRUE)
      data[is_text] <- Map(factor, data[is_text], lapply(prepared[names(data)[is_text]], levels))
    }
    made <<- training_step(step, made %||% list(data = data, from = seq_len(nrow(data))), training)
    only_rows(made, training)$data
  }
  wrapped <- function(step) {
    shown <- unclass(step)[c("role", "trained", "skip", "id")]
    structure(c(shown, list(step = step, run = run)), class = "retorch_step")
  }
  recipe$steps <- lapply(recipe$steps, wrapped)
  recipe <- recipes::prep(recipe, training = data[training, ], retain = TRUE)
  recipe$steps <- lapply(recipe$steps, `[[`, "step")
  recipe
}

#' @exportS3Method recipes::prep
prep.retorch_step <- function(x, training, info = NULL, ...) { # nolint: object_name_linter.
  x$step <- recipes::prep(x$step, training = training, info = info)
  x
}

#' @exportS3Method recipes::bake
bake.retorch_step <- function(object, new_data, ...) object$run(object$step, new_data) # nolint: object_name_linter.

# Those of `numbers`, as often as they stand there, and any that a step made up. A step's own repeats stay as they are.
only_rows <- function(made, numbers) {
  times <- if (isTRUE(made$is_narrowed)) 1L else tabulate(numbers, max(made$from, numbers, na.rm = TRUE))[made$from]
  places <- rep(seq_along(made$from), replace(times, is.na(times), 1L))
  list(data = made$data[places, ], from = made$from[places], is_narrowed = TRUE)
}

# A step that draws rows or makes new ones must not have the held-out rows to choose from.
training_step <- function(step, made, training) {
  if (!is_sampler(step)) {
    result <- run_step(step, made)
    if (!anyNA(result$from) && !anyDuplicated(result$from) || isTRUE(made$is_narrowed)) {
      return(c(result, is_narrowed = made$is_narrowed))
    }
  }
  c(run_step(step, only_rows(made, training)), is_narrowed = TRUE)
}

# The predictors of `made` that are NA in the first row of `data` only because no rows come before it.
lacking_past <- function(recipe, data, made, predictors) {
  gaps <- function(made, row) names(Filter(anyNA, made$data[made$from %in% row, predictors]))
  alone <- gaps(made, 1L)
  if (length(alone)) setdiff(alone, gaps(run_steps(recipe, data[rep(1L, 1000L), ], "prediction", "new_data"), 1000L))
}

# A lag or a window would begin anew in each chunk.
check_row_wise <- function(recipe, data) {
  data <- recipe_columns(loaded_recipe(recipe), utils::head(data, 1000L), "new_data", has_outcome = FALSE)
  later <- seq_len(nrow(data))[-seq_len(nrow(data) %/% 2L)]
  together <- only_rows(run_steps(recipe, data, "prediction", "new_data"), later)$data
  apart <- run_steps(recipe, data[later, ], "prediction", "new_data")$data
  if (!isTRUE(all.equal(lapply(together, as.vector), lapply(apart, as.vector)))) {
    message <- "The recipe reads other rows, as a lag or a window does, so it cannot be applied chunk by chunk."
    abort_retorch("argument", message, "Predict for data frames that overlap by the rows that it needs.")
  }
}
