# From a formula and a data frame to a matrix of predictors and an outcome, through hardhat.

mold_frame <- function(formula, data, call) {
  if (length(formula) != 3L) abort_argument("x", "a formula with an outcome, as in `y ~ .`", call)
  formula <- with_constants(expand_formula(formula, data, call), data)
  predictors <- all.vars(formula[[3L]])
  data <- pick_columns(data, all.vars(formula), "data", call)
  is_complete <- complete_rows(data)
  if (!any(is_complete)) abort_no_rows(data, call)
  if (!all(is_complete)) data <- data[is_complete, , drop = FALSE]
  for (name in names(data)) data[[name]] <- training_column(data[[name]], name, name %in% predictors, call)
  frame <- list(columns = data[0L, , drop = FALSE], predictors = predictors, made = made_columns(formula, data, call))
  data <- with_made_columns(data, frame$made, call)
  for (side in 2:3) formula[[side]] <- naming_columns(formula[[side]], names(frame$made))
  blueprint <- hardhat::default_formula_blueprint(composition = "matrix")
  molded <- through_hardhat(hardhat::mold(formula, data, blueprint = blueprint), call)
  # Or the fit would carry along everything that is defined where the formula was written.
  environment(molded$blueprint$formula) <- baseenv()
  frame[c("blueprint", "width")] <- list(molded$blueprint, ncol(molded$predictors))
  outcome <- as_outcome(molded$outcomes, NULL, call)
  frame[c("outcomes", "levels")] <- list(names(molded$outcomes), levels(outcome))
  c(finite_rows(molded$predictors, outcome, is_complete, call), list(frame = frame))
}

# The rows of `data` that have no NA, as the training rows were treated.
forge_frame <- function(frame, data, call, outcomes = FALSE) {
  check_installed("hardhat", "predict from a data frame", call)
  label <- if (outcomes) "validation" else "new_data"
  if (is.matrix(data) && !is.null(colnames(data))) data <- as.data.frame(data)
  if (!is.data.frame(data)) abort_argument(label, "a data frame, as the training data was", call)
  data <- pick_columns(data, if (outcomes) names(frame$columns) else frame$predictors, label, call)
  is_complete <- complete_rows(data)
  if (!all(is_complete)) data <- data[is_complete, , drop = FALSE]
  if (!any(is_complete)) {
    if (outcomes) abort_no_rows(data, call)
    return(list(predictors = matrix(0, 0L, frame$width), is_complete = is_complete))
  }
  for (name in names(data)) data[[name]] <- like_column(data[[name]], frame$columns[[name]], name, call)
  data <- with_made_columns(data, frame$made, call)
  forged <- through_hardhat(hardhat::forge(data, frame$blueprint, outcomes = outcomes), call)
  finite_rows(forged$predictors, if (outcomes) as_outcome(forged$outcomes, frame$levels, call), is_complete, call)
}

as_outcome <- function(outcomes, levels, call) {
  first <- outcomes[[1L]]
  if (length(outcomes) == 1L && (is.factor(first) || is.character(first) || is.logical(first))) {
    if (is.character(first)) first <- as_factor(first)
    levels <- levels %||% levels(first) %||% c("FALSE", "TRUE")
    return(with_levels(first, levels, names(outcomes), call))
  }
  if (!all(vapply(outcomes, is.numeric, TRUE))) {
    abort_retorch("dtype", "The outcome must be one column of classes, or columns of numbers.", call = call)
  }
  as.matrix(outcomes) + 0
}

# A transformation such as log() can make NaN, which counts as NA, and Inf, which is an error.
finite_rows <- function(predictors, outcome, is_complete, call) {
  is_kept <- if (anyNA(predictors) || anyNA(outcome)) stats::complete.cases(predictors, outcome) else TRUE
  if (!all(is_kept)) {
    predictors <- predictors[is_kept, , drop = FALSE]
    if (!is.null(outcome)) outcome <- some_rows(outcome, which(is_kept))
    is_complete[is_complete] <- is_kept
  }
  for (values in Filter(is.matrix, list(predictors, outcome))) {
    name <- colnames(values)[!is.finite(colSums(values))]
    if (length(name)) {
      abort_column(name[[1L]], "has an infinite value", "Set it to NA to drop the row.", call, "argument")
    }
  }
  list(predictors = predictors, outcome = outcome, is_complete = is_complete)
}

through_hardhat <- function(code, call) {
  result <- tryCatch(code, error = identity)
  if (inherits(result, "error")) {
    abort_retorch("argument", "The formula cannot be applied to the data.", conditionMessage(result), call = call)
  }
  result
}
