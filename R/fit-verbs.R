#' The usual verbs for a fit
#'
#' A result of [pt_fit()] answers the functions that you would use on one of [lm()]. Where one in the table has no
#' meaning for a fit, or the fit is from a release that did not keep what it needs, a `retorch_error_argument` says why.
#' `tidy()`, `glance()` and `augment()` are those of broom or generics, and `autoplot()` is that of ggplot2.
#'
#' | Function | Gives |
#' |---|---|
#' | `summary()` | What `print()` shows, the layers with their numbers of parameters, and any coefficients |
#' | `fitted()` | Numbers in the outcome's units, or probabilities. With two classes, it gives that of the second. |
#' | `residuals()` | The outcome less its fitted value. A class counts as 1 in its own rows and 0 in the others. |
#' | `coef()` | The coefficients of a model that is one linear layer. Quantiles of several outcomes give a list. |
#' | `nobs()` | The number of training rows, without those of weight 0 |
#' | `weights()`, `deviance()` | The weights of the rows, which are 1 if none were given; the training rows' deviance |
#' | `formula()` | The formula, with `.` written out. For a recipe, it names the columns that the recipe makes. |
#' | `update()` | A new fit from the same call, with another formula or other arguments |
#' | `model.frame()` | The variables of the formula |
#' | `autoplot()` | The curves that `plot()` draws, as a ggplot |
#' | `tidy()` | The coefficients if the model has them, and otherwise the layers |
#' | `glance()` | One row of sizes, `r.squared` for numbers, and the history of the epoch whose weights were kept |
#' | `augment()` | The data with `.fitted` and `.resid`, or with `.pred_class` and a probability for each class |
#'
#' @section Rows:
#' `fitted()` and `residuals()` are in the order of the data, and are named by its rows. They include the rows that
#' were held out for `validation`, which `fit$validation_rows` numbers. Rows that were dropped are left
#' out, or are `NA` if the fit was made under `options(na.action = "na.exclude")`. A fit of several outcomes with names
#' gives a list, and so does one of quantiles for several.
#'
#' They are computed when training ends, since a fit does not keep its predictors. A fit does not have them if it was
#' interrupted, if its data was not in memory, or if its outcome has over 10 columns. A formula with no outcome
#' has them up to ten million values. Use `predict()` then.
#'
#' `update()`, `model.frame()` and `augment()` look for the data under the name that it had in the call. The last two
#' refuse it if it has changed since. To go on training and not start again, use `pt_fit(fit, data)`.
#'
#' @section Coefficients:
#' `coef()` undoes the standardising, so the coefficients are in the data's own units, on the scale of the link. They
#' are named and coded as by `lm()` and `glm()`. Classes are compared with the first, and more than two give a matrix
#' with a row for each of the others. A predictor that was constant and standardised has `NA`. Columns that repeat
#' each other exactly share their effect, where `lm()` gives it all to the first. There are no standard errors and no
#' `vcov()`: for those, use [pt_mle()]. If you chose `epochs` or `optimizer`, the coefficients are only as good as that
#' training has made them.
#'
#' @section Variable importance:
#' The weights of a network say little about its predictors. Shuffle one column at a time, and see how much worse
#' `predict()` becomes, as in the examples. Use rows that the model was not trained on. Predictors that are strongly
#' correlated share their importance, so each may look less important than it is.
#'
#' @param object,x,formula A result of [pt_fit()].
#' @param type For `fitted()`, a `type` of [predict()][predict.retorch_fit] other than `"raw"`. For `residuals()`,
#'   `"response"`, or `"deviance"` or `"pearson"` as for [glm()], under the squared error, the Poisson loss or two
#'   classes. Unlike that of `glm()`, the default is always `"response"`. For `tidy()`, `"coefficients"`, `"layers"` or
#'   `"history"`.
#' @param formula. Changes to the formula, as for [update.formula()].
#' @param evaluate Whether to make the new fit, and not only its call.
#' @param data,new_data Other data than that of the call. `augment()` takes `data` and `newdata` for `new_data`.
#' @param ... For `update()`, named arguments of [pt_fit()]. For `augment()`, `unseen` and `batch_size`, as in
#'   `predict()`. The others do not use it.
#' @return See the table.
#' @examplesIf pt_is_ready()
#' line <- pt_fit(nn$Linear, mpg ~ wt + factor(cyl), mtcars)
#' coef(line)
#' head(residuals(line))
#' coef(update(line, . ~ . - factor(cyl)))
#'
#' mlp <- function(inputs, outputs) {
#'   nn$Sequential(nn$Linear(inputs, 16), nn$ReLU(), nn$Linear(16, outputs))
#' }
#' fit <- pt_fit(mlp, Sepal.Length ~ ., iris, validation = 0.3, seed = 1, verbose = FALSE)
#' summary(fit)
#'
#' # Permutation importance: how much the error on the held-out rows grows when a column is shuffled.
#' held <- iris[fit$validation_rows, ]
#' rmse <- function(data) sqrt(mean((predict(fit, data) - data$Sepal.Length)^2))
#' shuffled <- function(column) replace(held, column, held[sample(nrow(held)), column])
#' importance <- sapply(names(iris)[-1], function(column) {
#'   mean(replicate(10, rmse(shuffled(column)))) - rmse(held)
#' })
#' sort(importance, decreasing = TRUE)
#' @name fit_verbs
NULL

#' @rdname fit_verbs
#' @exportS3Method stats::fitted
fitted.retorch_fit <- function(object, type = NULL, ...) {
  cases <- fitted_cases_of(object)
  if (!is.null(type)) check_choice(type, unique(unlist(lapply(object$outcomes, types_for))))
  each_outcome(object, function(i) {
    outcome <- object$outcomes[[i]]
    if (!any(type == types_for(outcome))) {
      return(fitted_means(object, i, cases$values[[i]]))
    }
    as_prediction(cases$values[[i]], outcome, object$targets[[i]], type)
  })
}

#' @rdname fit_verbs
#' @exportS3Method stats::residuals
residuals.retorch_fit <- function(object, type = "response", ...) {
  check_choice(type, c("response", "deviance", "pearson"))
  fitted_cases_of(object)
  each_outcome(object, function(i) case_residuals(object, i, type))
}

#' @rdname fit_verbs
#' @exportS3Method stats::deviance
deviance.retorch_fit <- function(object, ...) {
  is_held <- fitted_cases_of(object)$is_held
  of_outcome <- function(i) sum(some_rows(case_residuals(object, i, "deviance"), !is_held)^2)
  sum(vapply(seq_along(object$outcomes), of_outcome, 0))
}

#' @rdname fit_verbs
#' @exportS3Method stats::nobs
nobs.retorch_fit <- function(object, ...) {
  cases_of(object, "number of rows")$count %||% abort_lacking("number of rows", "it was trained on a stream of batches")
}

#' @rdname fit_verbs
#' @exportS3Method stats::weights
weights.retorch_fit <- function(object, ...) {
  stats::nobs(object)
  cases <- object$cases
  if (!length(cases$numbers)) abort_lacking("weights of its rows", cases$problem)
  by_row(cases$weights %||% rep(1, length(cases$numbers)), cases)
}

abort_lacking <- function(what, reason, hints = character()) {
  abort_retorch("argument", sprintf("This fit has no %s, since %s.", what, reason), hints)
}

#' @export
vcov.retorch_fit <- function(object, ...) {
  abort_lacking("standard errors", "it was trained for prediction", "`pt_mle()` gives them, from a likelihood.")
}

from_earlier_release <- "it is from an earlier release of retorch"

cases_of <- function(fit, what, hint = character()) fit$cases %||% abort_lacking(what, from_earlier_release, hint)

fitted_cases_of <- function(fit) {
  hint <- "Use `predict()` on the data."
  cases <- cases_of(fit, "fitted values", hint)
  if (!is.null(cases$problem)) abort_lacking("fitted values", cases$problem, hint)
  cases
}

each_outcome <- function(fit, f) {
  results <- lapply(seq_along(fit$outcomes), function(i) each_array(f(i), by_row, fit$cases))
  if (has_heads(fit)) stats::setNames(results, record_names(fit$outcomes)) else results[[1L]]
}

by_row <- function(values, cases) {
  numbers <- if (cases$is_padded) seq_len(cases$total) else cases$numbers
  values <- some_rows(values, match(numbers, cases$numbers))
  names <- cases[["names"]][numbers] %||% as.character(numbers)
  if (is.matrix(values)) `rownames<-`(values, names) else stats::setNames(values, names)
}

has_classes <- function(outcome) outcome$kind %in% c("classes", "two_classes")

# As in glm(), a success is the second level of a factor, and the first column of counts.
success_column <- function(outcome) if (isTRUE(outcome$is_counts)) 1L else 2L

fitted_means <- function(fit, i, values) {
  outcome <- fit$outcomes[[i]]
  means <- as_prediction(values, outcome, fit$targets[[i]], if (has_classes(outcome)) "prob" else "numeric")
  if (is_binary(outcome, values) && ncol(means) == 2L) unname(means[, success_column(outcome)]) else means
}

is_binary <- function(outcome, values) has_classes(outcome) && NCOL(values) == 1L + (outcome$kind == "classes")

# `observed` is an outcome_table(), and the result is shaped like `means`. NULL if the two cannot be compared.
observed_like <- function(means, observed, outcome, target) {
  if (outcome$kind == "survival" || (length(target$levels) && !has_classes(outcome))) {
    return(NULL)
  }
  if (has_several_quantiles(outcome)) {
    return(Map(function(own, i) replace(own, TRUE, observed[, i]), means, seq_along(means)))
  }
  if (outcome$kind == "classes") {
    classes <- seq_len(max(NCOL(means), 2L)) - 1
    observed <- if (ncol(observed) == 1L) outer(observed[, 1L], classes, `==`) + 0 else observed / rowSums(observed)
    if (!is.matrix(means)) observed <- observed[, success_column(outcome), drop = FALSE]
  }
  is_comparable <- ncol(observed) == NCOL(means) || (outcome$kind == "quantiles" && ncol(observed) == 1L)
  if (is_comparable) replace(means, TRUE, observed)
}

case_residuals <- function(fit, i, type) {
  outcome <- fit$outcomes[[i]]
  cases <- fit$cases
  means <- fitted_means(fit, i, cases$values[[i]])
  observed <- observed_like(means, cases$outcomes[[i]], outcome, fit$targets[[i]])
  if (is.null(observed)) {
    abort_lacking("residuals", "its predictions are not on the scale of its outcome", "`fitted()` gives them.")
  }
  errors <- if (is.list(means)) Map(`-`, observed, means) else observed - means
  if (type == "response") {
    return(errors)
  }
  weights <- (cases$weights %||% 1) * if (isTRUE(outcome$is_counts)) rowSums(cases$outcomes[[i]]) else 1
  family <- if (has_classes(outcome)) {
    if (!is.matrix(means)) stats::binomial()
  } else {
    list(mse = stats::gaussian(), poisson = stats::poisson())[[outcome$loss]]
  }
  if (is.null(family)) {
    hint <- "`residuals(fit)` gives the plain ones."
    abort_lacking(paste(type, "residuals"), "its loss is not that of a family of `glm()`", hint)
  }
  if (type == "pearson") {
    return(errors * sqrt(weights / family$variance(means)))
  }
  squares <- family$dev.resids(as.vector(observed), as.vector(means), rep_len(weights, length(means)))
  sign(errors) * sqrt(pmax(squares, 0))
}

#' @rdname fit_verbs
#' @exportS3Method stats::formula
formula.retorch_fit <- function(x, ...) formula_of(x, parent.frame())

# `caller` stands in for the frame that the formula was written in, which the fit has let go of.
formula_of <- function(fit, caller) {
  frame <- as_current(fit)$frame
  if (!has_own_outcome(frame)) abort_lacking("formula", "it was given its data as `x` and `y`, or as a data set")
  as_code <- function(labels, columns) {
    Map(function(label, is_column) if (is_column) as.name(label) else str2lang(label), labels, labels %in% columns)
  }
  terms <- c(
    if (isTRUE(frame$drops_intercept)) list(0), as_code(frame$labels, frame$predictors), listed_code(frame$strata),
    lapply(listed_code(frame$offset), function(code) call("offset", code))
  )
  # Bare names needed nothing of that frame, and got base R's. Else the fit has a copy of what they use.
  home <- environment(frame$response %||% frame[["home"]] %||% frame$terms) %||% baseenv()
  outcomes <- as_code(frame$outcomes, frame$response_columns)
  rlang::new_formula(code_sum(outcomes), code_sum(terms), if (identical(home, baseenv())) caller else home)
}

#' @rdname fit_verbs
#' @exportS3Method stats::update
update.retorch_fit <- function(object, formula., ..., evaluate = TRUE) { # nolint: object_name_linter.
  check_flag(evaluate)
  caller <- parent.frame()
  call <- object$call %||% abort_lacking("call", from_earlier_release, "Call `pt_fit()` again.")
  changes <- as.list(substitute(list(...)))[-1L]
  if (!all(rlang::names2(changes) %in% names(formals(pt_fit)))) abort_argument("...", "named arguments of `pt_fit()`")
  if (!missing(formula.)) {
    if (!inherits(formula., "formula")) abort_argument("formula.", "a formula, such as `. ~ . + x`", formula.)
    if (!object$cases$has_formula) abort_lacking("formula to change", "its call had none", "Give `x` by name.")
    changed <- `attributes<-`(stats::update(formula_of(object, caller), formula.), NULL)
    # Where there was no outcome, update() leaves the dot that stood for it.
    changes$x <- if (length(changed) == 3L && identical(changed[[2L]], quote(.))) changed[-2L] else changed
  }
  # A fit that was trained further may have had its data as `x`.
  if ("data" %in% names(changes) && is.null(call[["data"]]) && has_own_outcome(object$frame)) call$x <- NULL
  call <- as.call(replace(as.list(call), names(changes), changes))
  if (!evaluate) {
    return(call)
  }
  lost <- names(Filter(function(code) as.character(not_kept) %in% all.names(code), as.list(call)))
  if (length(lost)) {
    abort_lacking(paste("code for", quoted(lost, "`")), "that was a value or very long", "Give it to `update()` again.")
  }
  for (name in intersect(c("model", "x", "y", "data"), names(Filter(is.name, as.list(call))))) {
    if (!exists(as.character(call[[name]]), caller)) {
      reason <- sprintf("`%s` is not in reach", format(call[[name]]))
      abort_lacking(quoted(name, "`"), reason, "Give it to `update()` again.")
    }
  }
  is_lookup <- is.name(call$model) || rlang::is_call(call$model, c("$", "[["))
  if (is_lookup && !"model" %in% names(changes) && is_module(eval(call$model, caller))) {
    hint <- "Give `model` a new module, or a function that builds one. To go on training, use `pt_fit(fit, data)`."
    abort_retorch("argument", sprintf("`%s` is trained already, so it cannot start again.", deparse1(call$model)), hint)
  }
  call[[1L]] <- quote(retorch::pt_fit)
  eval(call, caller)
}

#' @rdname fit_verbs
#' @exportS3Method stats::model.frame
model.frame.retorch_fit <- function(formula, data = NULL, ...) {
  fit <- as_current(formula)
  caller <- parent.frame()
  formula <- formula_of(fit, caller)
  numbers <- if (is.null(data)) fit$cases$numbers
  data <- like_frame_data(data %||% data_of_call(fit, caller, "data"), "data")
  if (!is.null(fit$recipe)) {
    made <- run_steps(fit$recipe, recipe_columns(loaded_recipe(fit$recipe), data, "data", TRUE), "validation", "data")
    places <- match(sort(unique(made$from)), made$from)
    data <- structure(as.data.frame(made$data)[places, ], row.names = attr(data, "row.names")[made$from[places]])
    if (!is.null(numbers)) numbers <- which(made$from[places] %in% numbers)
  }
  pick_columns(data, union(fit$frame$predictors, fit$frame$response_columns), "data")
  # model.frame() would add several outcomes up.
  if (length(fit$frame$outcomes) > 1L) {
    formula <- rlang::new_formula(NULL, call("+", formula[[2L]], formula[[3L]]), environment(formula))
  }
  terms <- with_training_bases(stats::terms(formula), fit$frame$terms)
  action <- if (is.null(numbers)) stats::na.omit else stats::na.pass
  frame <- within_formula(stats::model.frame(terms, data, na.action = action))
  if (is.null(numbers) || length(numbers) == nrow(frame)) frame else frame[numbers, , drop = FALSE]
}

# So that poly() and its kin give the columns that the model was trained on.
with_training_bases <- function(terms, trained) {
  labels <- function(terms) vapply(variable_code(terms), label_of, "")
  calls <- variable_code(terms)
  places <- match(labels(terms), if (!is.null(attr(trained, "predvars"))) labels(trained))
  calls[!is.na(places)] <- variable_code(trained, "predvars")[places[!is.na(places)]]
  structure(terms, predvars = code_list(calls))
}

# The data frame that the fit's call names, provided that it still holds what the fit was trained on.
data_of_call <- function(fit, caller, argument) {
  hint <- sprintf("Give it as `%s`.", argument)
  cases <- cases_of(fit, "record of its data", hint)
  if (is.null(fit$frame)) abort_lacking("data frame", "it was trained on arrays or a data set", hint)
  data <- tryCatch(eval(fit$call[["data"]] %||% fit$call[["x"]], caller), error = function(error) NULL)
  if (!is.data.frame(data)) {
    abort_retorch("argument", "A fit does not keep its data, and that of its call is not found here.", hint)
  }
  is_same <- nrow(data) == cases$total && all(names(cases$sums) %in% names(data)) &&
    isTRUE(all.equal(column_sums(data, names(cases$sums)), cases$sums, tolerance = 1e-12))
  if (!is_same) abort_retorch("argument", "The data of the fit's call has changed since it was trained.", hint)
  data
}
