#' Train a model
#'
#' `pt_fit()` trains a module on the best device, from arrays, a data frame, a data set or a `DataLoader`. The loop
#' runs in Python, and calls R only for what you wrote in R. `vignette("training")` shows it at work.
#'
#' A module is trained in place, and is left on the device in evaluation mode. Rows with NA are dropped, with a
#' message. A label out of range is an error before it can reach a kernel, and a loss that is not finite stops with a
#' `retorch_error_nan_loss`. If the device runs out of memory, batches are split and their gradients accumulated, except
#' under [pt_launch()]. Ctrl-C returns the fit so far.
#'
#' @section Data frames:
#' A formula goes through hardhat, and may use your own functions and constants. It has no intercept, so the first
#' factor has a column for each level and the others one fewer. `y + z ~ x` has two outcomes. Text is read as a factor
#' of at most 1,000 levels, and a logical predictor as 0 and 1. A numeric outcome is numbers, so make classes a factor.
#' A data frame as `x`, with `y`, is treated as `y ~ .`.
#'
#' Numeric predictors are standardised by the training rows, and one that is constant there has no effect. So is a
#' numeric outcome under the losses `"mse"`, `"mae"` and `"huber"`, whose values are then on that scale. Any other
#' loss, metrics and predictions have the outcome's own units. Arrays and data sets are not standardised.
#'
#' @section Checkpoints:
#' With `checkpoint`, each epoch replaces one file in that folder. The same call then goes on from there, with more
#' `epochs` too, and on the CPU gives the very history of an unbroken run. (The `"cosine"` schedule is the exception,
#' since it depends on `epochs`.) A checkpoint of another model, data in memory, seed, loss, optimizer or its
#' settings, batch size, `clip` or precision is refused. An R function is known by its code and the numbers it uses.
#'
#' @param model A module, or a `function(inputs, outputs)` that builds one. `inputs` is the shape of a row, and
#'   `outputs` the number of levels or of outcome columns.
#' @param x A formula, an array, a tensor, a data frame, a list of these for a model of several inputs, a data set or
#'   a `DataLoader`.
#' @param y The outcome, unless `x` holds it.
#' @param data The data frame for a formula.
#' @param loss `"cross_entropy"`, `"nll"`, `"bce"` (on logits), `"mse"`, `"mae"`, `"huber"`, `"poisson"` (on the log
#'   scale), a loss module, or a `function(output, target)`. By default: cross-entropy for a factor, text, a logical or
#'   integer labels from 0, if the model has a score for each class; `"bce"` for two classes and one output; else
#'   `"mse"`.
#' @param optimizer The name of one in `torch$optim`, in any case, or a function of the parameters that makes one.
#' @param lr The learning rate. By default 0.01 for a data frame and 0.001 for the rest, or what the function set.
#' @param scheduler `"plateau"`, `"cosine"`, or a function of the optimizer. It steps after each epoch, but `OneCycleLR`
#'   and `CyclicLR` after each batch.
#' @param epochs The number of passes over the data.
#' @param batch_size The rows in a batch, over all processes. With batch normalisation, a last batch of one row joins
#'   the one before. A `DataLoader` keeps its own size and order.
#' @param shuffle Whether each epoch takes the rows in a new order.
#' @param validation The share of rows to hold out; or more data, as a data frame, `list(x, y)`, a data set or a
#'   `DataLoader`.
#' @param patience Stop after this many epochs without a lower validation loss (or loss, without `validation`), and
#'   restore the best weights.
#' @param metrics Any of `"accuracy"`, `"mae"` and `"rmse"`, and named `function(output, target)`s, which are averaged
#'   over the batches.
#' @param callbacks Functions to call after each epoch with a list of `epoch`, `loss` and the other new values of the
#'   history, `history`, `model` and `optimizer`. One that returns `"stop"` ends the training.
#' @param clip The largest norm of the gradient.
#' @param precision `"float32"` or `"float64"` converts the model. `"bfloat16"` and `"float16"` train in mixed
#'   precision, and `"mixed"` picks whichever suits the device.
#' @param device A device: see [pt_device()].
#' @param seed A number for [pt_seed()], which is called before the model is built. R's own random numbers go
#'   on afterwards from where they were.
#' @param checkpoint A folder to save to and resume from.
#' @param verbose Whether to show the device and a progress bar, and in RStudio the curve of a fit that takes over a
#'   second.
#' @param compile Whether to capture forward, backward and the optimizer's step as one graph, which runs no R code.
#'   The model and the loss have to follow the rules of [pt_compile()]. Results are the same up to rounding. Under
#'   [pt_launch()], and with `"float16"`, `"lbfgs"`, gradient hooks or custom autograd functions, only the model and
#'   the loss are graphs.
#' @return A fit, with `$model`, `$history` (a data frame of `epoch`, `loss`, the metrics, their `valid_` twins, and
#'   `lr` under a scheduler), `$device`, `$best_epoch` and `$ending` (`"epochs"`, `"patience"`, `"callback"` or
#'   `"interrupt"`). It has `print()`, `plot()` and [predict()][predict.retorch_fit].
#'
#'   It keeps the weights that it had when training ended, for `saveRDS()` and for when `pt_fit()` trains the same
#'   module again. To save a later change of your own to `$model`, use [pt_save()].
#' @examplesIf retorch:::can_run_examples() && requireNamespace("hardhat", quietly = TRUE)
#' mlp <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 16), nn$ReLU(), nn$Linear(16, outputs))
#' fit <- pt_fit(mlp, Species ~ ., data = iris, validation = 0.2, metrics = "accuracy", seed = 1)
#' fit
#' predict(fit, iris[c(1, 51, 101), ])
#' @export
pt_fit <- function(model, x, y = NULL, data = NULL, loss = NULL, optimizer = "adam", lr = NULL, scheduler = NULL,
                   epochs = 20, batch_size = 32, shuffle = TRUE, validation = NULL, patience = NULL, metrics = NULL,
                   callbacks = NULL, clip = NULL, precision = NULL, device = "auto", seed = NULL, checkpoint = NULL,
                   verbose = TRUE, compile = FALSE, weights = NULL, class_weights = NULL, monitor = NULL,
                   standardise = NULL, quantiles = NULL) {
  frame <- environment()
  is_missing <- vapply(names(formals(sys.function())), function(name) eval(call("missing", as.name(name)), frame), TRUE)
  if (is_missing[["model"]]) abort_argument("model", "a module, a function that builds one, or a fit")
  drawn <- sample.int(.Machine$integer.max, 1L)
  # Before `model` is evaluated, which may build it.
  helper("tensors.creation.seed", seed %||% drawn)
  is_fit <- inherits(model, "retorch_fit")
  if (!is.function(model) && !is_fit) abort_argument("model", "a module, a function that builds one, or a fit", model)
  earlier <- recalled(model)
  settings <- mget(setdiff(names(is_missing), c("model", "x", "y", "data", "validation", "weights")), frame)
  settings <- checked_settings(with_earlier_settings(settings, is_missing, earlier))
  # Or each round of a simulation would draw the same data after its fit.
  if (!is.null(seed) || !is.null(checkpoint)) withr::local_preserve_seed()
  if (!is.null(seed)) pt_seed(seed)
  given <- given_data(if (!is_missing[["x"]]) x, y, data, earlier)
  given$weights <- weights_argument(rlang::enquo(weights), given$data)
  given$validation <- checked_validation(validation)
  if (is_fit) given <- with_earlier_rows(given, is_missing, earlier)
  run_fit(model, given, settings, earlier, drawn)
}

# Sorts the ways to give the data into a `formula`, a data frame `data`, and else `x`; with `y`, if that is apart.
given_data <- function(x, y, data, earlier) {
  if (isTRUE(earlier$is_fit)) {
    is_frame <- !is.null(earlier$frame)
    if (is.null(x) || (is_frame && is.matrix(x) && !is.null(colnames(x)))) x <- if (is.null(x)) data else as.data.frame(x)
    if (is.null(x)) abort_argument("data", "given again, since a fit does not keep it")
    if (is_frame != inherits(x, c("formula", if (is_frame) "data.frame"))) {
      abort_argument("x", paste(if (is_frame) "a data frame" else "arrays or a data set", "as for the earlier fit", sep = ", "))
    }
    if (!inherits(x, "formula")) {
      return(if (is_frame) list(data = x, y = y) else list(x = x, y = y))
    }
  }
  if (is.null(x)) abort_argument("x", "a formula or the data")
  if (!is.null(data) && (!inherits(x, "formula") || !is.null(y))) abort_argument("data", "given with a formula alone")
  if (!inherits(x, "formula")) {
    return(if (is.data.frame(x) && !is.null(y)) list(data = x, y = y) else list(x = x, y = y))
  }
  data <- data %||% y
  if (!is.data.frame(data)) abort_argument("data", "a data frame", data)
  list(formula = x, data = data)
}

checked_validation <- function(validation) {
  if (!is.numeric(validation)) {
    return(validation)
  }
  if (!isTRUE(validation >= 0 & validation < 1)) abort_argument("validation", "a share below 1, or more data", validation)
  if (validation > 0) as.double(validation)
}

run_fit <- function(model, given, settings, earlier, drawn_seed) {
  reporter <- fit_reporter(settings)
  session <- training("entry.begin", config_record(settings, drawn_seed, reporter))
  run <- function(method) invoke(session$fit, method, list(), user_call())
  withr::defer({
    reporter$close()
    run("close")
  })
  original <- if (isTRUE(earlier$is_fit)) fit_model(model)
  if (!is.null(original)) model <- training("lineage.copy_of", original)
  load <- function() {
    prepared <- fit_data(given, earlier, session)
    is_double <- identical(settings$precision, "float64") || (is_module(model) && training("entry.holds_doubles", model))
    training("entry.load", session$fit, data_record(prepared, settings, earlier, is_double, session$is_version_1, original))
    prepared
  }
  prepared <- load()
  if (!is_module(model)) {
    sizes <- run("sizes")
    model <- model(as_record(sizes[[1L]]), as_record(sizes[[2L]]))
    # The function may have handed back layers that were trained before.
    if (!is.null(earlier <- recalled(model))) prepared <- load()
  }
  if (session$is_main) report_data(prepared, earlier, settings$verbose)
  started <- training("entry.start", session$fit, model)
  tell(started$notes)
  reporter$start(started, session$is_main)
  tryCatch(run("run"), interrupt = function(interrupt) NULL)
  reporter$close()
  result <- as_record(training("entry.result", session$fit))
  fit <- new_fit(result, prepared, kept_settings(settings, result$model))
  tell(result$notes, is_finished = TRUE)
  if (fit$ending == "interrupt") {
    inform_retorch(sprintf("Interrupted after %s. This is the fit so far.", count_of(nrow(fit$history), "epoch")))
  }
  fit
}

report_data <- function(prepared, earlier, verbose) {
  if (prepared$dropped) inform_retorch(sprintf("Dropped %s with NA.", count_of(prepared$dropped, "row")))
  if (!verbose) {
    return()
  }
  column <- prepared$training$weights_column
  if (!is.null(column)) inform_retorch(sprintf("The rows are weighted by `%s`.", column))
  if (isFALSE(earlier$is_fit) && prepared$blueprint$is_kept[["inputs"]] && any(lengths(earlier$scalings))) {
    inform_retorch("The module was trained before, so it keeps the scaling, columns and levels of that fit.")
  }
  if (!is.null(earlier$seen$held) && !is.null(prepared$validation_rows) && !prepared$is_same) {
    inform_retorch("This is other data, so the validation rows are drawn anew. The model may have been trained on some.")
  }
}
