#' The retorch engine for parsnip
#'
#' With retorch loaded, `parsnip::mlp() |> parsnip::set_engine("retorch")` trains a network with [pt_fit()], for
#' classification or regression. parsnip calls `pt_engine_fit()` for you. `vignette("tidymodels")` shows a workflow.
#'
#' The network is [pt_mlp()], whose own defaults hold for every argument that you leave out. It takes factors and
#' missing values as they are, and standardises the numbers, so a recipe needs no steps for those. Case weights weigh
#' the loss. `parsnip::extract_fit_engine()` gives the result of [pt_fit()]. Ctrl-C stops the whole run, and gives no
#' fit so far.
#'
#' The six arguments of `mlp()` can be tuned, and so can the engine arguments `batch_size`, `layers`, `members` and
#' `patience`. parsnip does not allow both `penalty` and `dropout` to be above 0.
#'
#' @section A model of your own:
#' The engine argument `model` takes what [pt_fit()] takes: a `function(inputs, outputs)`, a class, a module or a fit.
#' A module is copied, so that one resample does not go on from the weights of another. As in [pt_fit()], factors then
#' become indicator columns, and rows with missing values are left out of the training and predicted as `NA`.
#'
#' If your function, or the `initialize` of your class, has an argument named `hidden_units`, `dropout`, `activation`,
#' `layers` or `members`, it is given that value. Setting one that it does not have is an error.
#'
#' A worker does not see your global variables. Write `model = !!my_network`, which puts the function itself into the
#' specification.
#'
#' @param formula,data,weights The formula, the data frame and the case weights, which parsnip supplies.
#' @param ... More arguments of [pt_fit()], such as `batch_size`, `device`, `validation`, `patience` and `seed`. Give
#'   them to `set_engine()`.
#' @param hidden_units,dropout,activation Arguments of `mlp()`, which go to [pt_mlp()].
#' @param penalty An argument of `mlp()`: the weight decay, which shrinks the weights a little at each step. A model of
#'   your own is then trained with the optimizer AdamW.
#' @param epochs,learn_rate Arguments of `mlp()`, which are `epochs` and `lr` in [pt_fit()]. [pt_mlp()] may stop before
#'   `epochs`, once it no longer improves.
#' @param layers,members Engine arguments, which go to [pt_mlp()].
#' @param model An engine argument: a model of your own, in place of [pt_mlp()].
#' @param verbose An engine argument: whether to show the progress of each fit.
#' @return A fit, as from [pt_fit()].
#' @examples
#' \dontrun{
#' library(parsnip)
#' spec <- mlp(mode = "classification", hidden_units = 16) |> set_engine("retorch", device = "cpu")
#' fitted <- fit(spec, Species ~ ., iris)
#' predict(fitted, iris[c(1, 51, 101), ], type = "prob")
#' }
#' @export
pt_engine_fit <- function(formula, data, weights = NULL, ..., hidden_units = NULL, penalty = NULL, dropout = NULL,
                          epochs = NULL, activation = NULL, learn_rate = NULL, layers = NULL, members = NULL,
                          model = NULL, verbose = FALSE) {
  settings <- engine_settings(list2(...), epochs, learn_rate, verbose)
  shape <- Filter(Negate(is.null), mget(c("hidden_units", "layers", "dropout", "activation", "members")))
  model <- withCallingHandlers(model, simpleError = abort_unseen_model)
  if (is.null(model)) {
    shape$weight_decay <- penalty
    model <- do.call("pt_mlp", shape)
  } else if (inherits(model, c("retorch_mlp", "retorch_fit"))) {
    for (name in c(names(shape), if (!is.null(penalty)) "penalty")) {
      message <- sprintf("`%s` is set, but `model` has its settings already.", name)
      abort_retorch("argument", message, sprintf("Leave out `%s` or `model`.", name), argument = name)
    }
  } else {
    model <- own_engine_model(model, shape)
    if (!is.null(penalty)) settings$optimizer <- decaying_optimizer(penalty, settings)
  }
  withCallingHandlers(
    # The weights go as values, since pt_fit() would take their name for that of a column.
    rlang::inject(pt_fit(model, !!formula, data = data, weights = !!weights, !!!settings)),
    # tune compares short runs on purpose.
    retorch_message_unconverged = function(message) if (!isTRUE(verbose)) invokeRestart("muffleMessage"),
    # tune would score the fit so far as if it were whole.
    retorch_fit_interrupted = function(condition) release_interrupt(is_cut_short = TRUE)
  )
}

engine_settings <- function(settings, epochs, learn_rate, verbose) {
  if ("lr" %in% names(settings)) abort_argument("lr", "left out", hints = "Set `learn_rate` in `mlp()`.")
  if ("quantiles" %in% names(settings) || identical(settings[["loss"]], "quantile")) {
    hint <- "Call `pt_fit()` itself for those."
    abort_retorch("argument", "`mlp()` cannot predict quantiles.", hint, argument = "quantiles")
  }
  for (name in setdiff(rlang::names2(settings), setdiff(names(formals(pt_fit)), c("x", "y")))) {
    message <- if (nzchar(name)) sprintf("The engine has no argument `%s`.", name) else "Engine arguments need names."
    abort_retorch("argument", message, "`?pt_engine_fit` lists the engine's arguments.", argument = name)
  }
  c(settings, Filter(Negate(is.null), list(epochs = epochs, lr = learn_rate, verbose = verbose)))
}

abort_unseen_model <- function(error) {
  hint <- "A worker does not see your global variables. Write `model = !!name` in `set_engine()`."
  abort_retorch("argument", "`model` could not be evaluated.", c(conditionMessage(error), hint), argument = "model")
}

own_engine_model <- function(model, shape) {
  if (!is.function(model)) abort_argument("model", "a module, a function that builds one, or a fit", model)
  builder <- if (inherits(model, "retorch_module_class")) spec_of(model)$members[["initialize"]] else model
  # Not `...`, which may swallow a value without using it.
  for (name in setdiff(names(shape), if (is_r_method(builder)) names(formals(builder)))) {
    hint <- sprintf("Leave it out, or make `model` a `function(inputs, outputs, %s)`.", name)
    abort_retorch("argument", sprintf("`%s` is set, but your `model` does not take it.", name), hint, argument = name)
  }
  if (is_module(model)) {
    return(fit_helper("training.lineage.copy_of", model))
  }
  if (length(shape)) function(inputs, outputs) rlang::exec(model, inputs, outputs, !!!shape) else model
}

decaying_optimizer <- function(penalty, settings) {
  if (!is.numeric(penalty) || length(penalty) != 1L || !isTRUE(penalty >= 0 && is.finite(penalty))) {
    abort_argument("penalty", "a number of 0 or more", penalty)
  }
  if (!is.null(settings[["optimizer"]])) {
    hint <- "Leave out one of them. An optimizer of your own can have a `weight_decay`."
    abort_retorch("argument", "`penalty` cannot be added to your `optimizer`.", hint, argument = "penalty")
  }
  # pt_fit() gives a data frame this rate too, and puts any `lr` of the user's in its place.
  function(parameters) torch$optim$AdamW(parameters, lr = 0.01, weight_decay = penalty)
}

# Where dials' own range does not suit these networks, a grid gets another. Those of rates are powers of 10.
engine_ranges <- list(
  hidden_units = list(range = c(16L, 256L)), penalty = list(range = c(-4, 0)), dropout = list(range = c(0, 0.5)),
  epochs = list(range = c(10L, 200L)), activation = list(values = c("relu", "gelu", "silu", "tanh")),
  learn_rate = list(range = c(-3.5, -1.5)), batch_size = list(range = c(5L, 9L)),
  # dials has none of these names, so each borrows a parameter that counts something.
  layers = list(fun = "num_terms", range = c(1L, 4L)), members = list(fun = "num_comp", range = c(4L, 16L)),
  patience = list(fun = "stop_iter", range = c(5L, 30L))
)

hook_into_parsnip <- function(...) {
  register_engine_mode("classification", c("class", "prob"))
  register_engine_mode("regression", "numeric")
  for (name in names(engine_ranges)) {
    # This is what gives an argument its range. parsnip removes an engine argument that is named like an `original`.
    original <- if (name %in% names(formals(parsnip::mlp))) name else paste0(name, "_range")
    range <- utils::modifyList(list(pkg = "dials", fun = name), engine_ranges[[name]])
    parsnip::set_model_arg("mlp", "retorch", name, original, range, has_submodel = FALSE)
  }
}

register_engine_mode <- function(mode, types) {
  parsnip::set_model_engine("mlp", mode, "retorch")
  # By this tune loads retorch in its workers, which registers the engine there.
  parsnip::set_dependency("mlp", "retorch", "retorch", mode)
  # With any other interface, parsnip would drop the rows that have NA.
  parsnip::set_fit("mlp", mode, "retorch", list(
    interface = "formula", protect = c("formula", "data", "weights"),
    func = c(pkg = "retorch", fun = "pt_engine_fit"), defaults = list()
  ))
  parsnip::set_encoding("mlp", mode, "retorch", list(
    predictor_indicators = "none", compute_intercept = FALSE, remove_intercept = FALSE, allow_sparse_x = FALSE
  ))
  for (type in c(types, "raw")) {
    parsnip::set_pred("mlp", mode, "retorch", type, list(
      pre = NULL, post = if (type != "raw") engine_columns, func = c(fun = "predict"),
      args = c(list(object = quote(object$fit), new_data = quote(new_data)), if (type != "raw") list(type = type))
    ))
  }
}

engine_columns <- function(result, object) if (is.matrix(result)) as.data.frame(result) else result
