#' Train a model
#'
#' `pt_fit()` trains a module (a network or a layer) on the best device, from a data frame, chunks of one, arrays or a
#' data set. The fit holds all that stands between your data and a prediction: the columns and levels, the scaling, the
#' model and the link. `print()` shows what was decided. `vignette("training")` goes through the usual tasks, and
#' [pt_mlp()] is a ready model with defaults of its own.
#'
#' The module that you give is itself changed, and is left on the device in evaluation mode, so with dropout off. A
#' model that is one linear layer is solved to convergence, as by [glm()], unless you give `optimizer`, `epochs`,
#' `scheduler` or `patience`. Any other is trained for `epochs`, and you are told if it is still improving then, or is
#' worse than a constant prediction.
#'
#' Rows with a missing value are dropped, with a message. A loss that is not finite stops with a
#' `retorch_error_nan_loss`, and leaves the weights finite. A model that mixes the rows of a batch is refused, unless it
#' needs all its rows in one batch, as a graph neural network does. If the device runs out of memory, batches are split.
#' Ctrl-C returns the fit so far, whose `ending` is `"interrupt"`.
#'
#' @section Data frames:
#' A formula means what it means in [lm()], and may use `offset()` and your own functions. The model supplies the
#' intercept, so the first factor has a column for each level. A term that reads other rows, such as `rank(x)`, is
#' refused. With no outcome, as in `~ .`, the standardised inputs are the target. A data frame as `x`, with `y`, is
#' treated as `y ~ .`. A formula may have any number of plain columns, and up to 1,000 terms with functions or
#' interactions.
#'
#' | Column | Becomes |
#' |---|---|
#' | Numbers, or a logical | One input |
#' | A factor, or text with up to 1,000 values | An input for each level. `I(factor(x))` is taken without any check. |
#' | A `Date`, a `POSIXct`, or text such as `"2020-01-31"` | One input. New data may have any of these forms. |
#' | Free text, or text that looks like numbers or other dates | An error or a warning that names the column |
#' | hardhat's case weights | The `weights`, and never a predictor |
#'
#' A recipe learns from the training rows alone, unless it is prepped already, and the fit keeps it as `fit$recipe`.
#' Its lags and windows see all the rows. Outside the training rows, steps with `skip = TRUE` change only the outcome.
#' If a step transforms the outcome, predictions are on that scale.
#'
#' @section Outcomes:
#' | Outcome | Default loss | `predict()` gives |
#' |---|---|---|
#' | Numbers; several as `y + z ~ x` or a matrix | `"mse"` | Numbers in the outcome's units |
#' | A factor, text or a logical | `"cross_entropy"`, or `"bce"` for one output | Classes, ordered if they were |
#' | Integers from 0, in a data set or with an output for each | `"cross_entropy"` | Classes, named as in the data set |
#' | A label for each position, with an output of batch x time x classes | `"cross_entropy"` | A matrix of labels |
#' | Counts of several classes, as `cbind(a, b, c) ~ x` | Set `"cross_entropy"` | Classes |
#' | An ordered factor, with fewer outputs than levels | Give your own | Those outputs |
#' | `Surv(time, status)` or `Surv(start, stop, status)`, with any `strata()` | `"cox"` | The log hazard ratio |
#' | A named list, or `y + class ~ x`, for a model that returns such a list | The sum of their own | A named list |
#'
#' The Cox loss handles ties as `survival::coxph()` does. Its risk sets are formed within the rows of each step, which
#' are always drawn at random.
#'
#' @section The link and the scale:
#' A model for classes usually ends in a linear layer, and `predict()` applies the sigmoid or the softmax. If the model
#' gives probabilities or their logarithms itself, the named losses, the metrics and `predict()` take them as such.
#'
#' For a data frame, predictors are standardised with the mean and standard deviation of the training rows. One that is
#' constant there has no effect, and one of 0 and 1 is left as it is. A numeric outcome is standardised too under
#' `"mse"` and `"huber"`, and by its median and quartiles under `"mae"` and `"quantile"`. The history's loss and Huber's
#' `delta` are then on that scale. For a model that cannot go below 0 the outcome is only divided, and for a bounded
#' model it is left alone.
#'
#' A loss of your own, the metrics and the predictions have the outcome's own units. If the outcome is on a scale of
#' over 100, the model still works on the standard scale, provided that your loss is least where the output equals the
#' outcome. `fit$model` is the module alone: it takes standardised inputs, and gives its output before the link and the
#' scale.
#'
#' @section Training further:
#' `pt_fit(fit, data)` trains a copy of the fit's model with a new optimizer, and returns a new fit. It keeps the
#' columns, levels and scaling. Unless you give others, it also keeps the loss, the weights, the validation rows, the
#' built-in metrics, `optimizer`, `lr`, `batch_size`, `accumulate`, `shuffle`, `clip` and `precision`. Rows with a level
#' that the model has no input for are left out with a warning. A solved model is solved anew, on the new rows alone.
#' `pt_fit(fit$model, formula, data)` keeps the same preparation where it can, and trains the module in place.
#'
#' @param model A module, a `function(inputs, outputs)` that builds one, [pt_mlp()], or a fit to train further.
#'   `inputs` is the shape of a row, and `outputs` the number of levels, or of outcome columns times quantiles. For
#'   several outcomes with names, it is a list of those numbers.
#' @param x A formula or a recipe; an array, a sparse matrix, a tensor, a data frame, or a list of these for a model of
#'   several inputs; a data set or a `DataLoader`. An input with a name goes to the argument of `forward` that has it,
#'   and the others go in order. A sparse matrix is made dense one batch at a time.
#' @param y The outcome, unless `x` holds it.
#' @param data The data frame for a formula or a recipe. For a formula, also an arrow data set or query, or a
#'   `function(i)` that gives the i-th data frame and `NULL` after the last: see `vignette("large-data")`.
#' @param loss `"cross_entropy"`, `"nll"`, `"bce"`, `"mse"`, `"mae"`, `"huber"`, `"poisson"` (on the log scale),
#'   `"quantile"`, `"cox"`, a loss module, or a `function(output, target)`. A module's own parameters are trained too.
#'   For several outcomes, it is a list of these by name, or one function that takes two lists.
#' @param optimizer The name of one in `torch$optim`, in any case, or a function of the parameters that makes one.
#'   `"lbfgs"` has a line search, and takes all the rows in each step unless you give `batch_size`.
#' @param lr The learning rate. By default 0.01 for a data frame and 0.001 for the rest, or what the function set.
#' @param scheduler `"plateau"`, `"cosine"`, `"warmup"`, or a function of the optimizer. It changes the learning rate
#'   during training. Your function's scheduler counts epochs. With `list(batch = f)` it counts the optimizer's steps,
#'   as `OneCycleLR` and `CyclicLR` always do, and a second argument of `f` gets their number. `"warmup"` rises for a
#'   tenth of the steps, and then falls as a cosine.
#' @param epochs The number of passes over the data.
#' @param batch_size The rows in a batch, over all processes. With batch normalisation, a last batch of one row joins
#'   the one before. A `DataLoader` keeps its own size and order.
#' @param shuffle Whether each epoch takes the rows in a new order.
#' @param validation The share of rows to hold out, their numbers, or a split of the package rsample; or more data, as a
#'   data frame, chunks, `list(x, y)`, a data set or a `DataLoader`.
#' @param patience Stop after this many epochs in which `monitor` has not improved, and restore the best weights.
#' @param metrics Any of `"accuracy"`, `"auc"`, `"log_loss"`, `"mae"` and `"rmse"`, and named
#'   `function(output, target)`s. Each is computed on the whole epoch, or in parts of 512 MiB, and the built-in ones use
#'   `weights`. With more than two classes, `"auc"` is the mean of each class against the rest.
#' @param callbacks Functions to call after each epoch, with a list of `epoch`, `loss` and the other new values of the
#'   history, `history`, `model` and `optimizer`. One that is named `batch`, as in `list(batch = f, epoch = g)`, is
#'   called after each batch, with `step`, `batch`, `epoch`, `loss`, `lr`, `model` and `optimizer`. One that returns
#'   `"stop"` ends the training.
#' @param clip The largest norm of the gradient. A larger one is scaled down to it.
#' @param precision `"float32"` or `"float64"` converts the model. `"bfloat16"` and `"float16"` train in mixed
#'   precision, which computes most steps with 16-bit numbers, and `"mixed"` picks whichever suits the device.
#' @param device A device: see [pt_device()].
#' @param seed A number for [pt_seed()], which is called after the data is evaluated and before the model is built. The
#'   fit then repeats on the same machine, and R's own random numbers go on from where they were. Without it, PyTorch
#'   is seeded from those. A module that you build before the call gets its first weights then, so put [pt_seed()]
#'   before it.
#' @param checkpoint A folder to save to after each epoch. The same call then goes on from there, also with more
#'   `epochs`. A checkpoint of another model, other data or other settings is refused.
#' @param verbose Whether to show the device and a progress bar, and in RStudio the curve of a long fit.
#' @param compile Whether to record the loss, its gradient and the optimizer's step as one graph, by the rules of
#'   [pt_compile()]. Where only the model and the loss can be graphs, you are told why.
#' @param weights A weight for each row: a vector, the name of a column, or an expression in the columns. A column that
#'   is named here is left out of `.`, and weighs a `validation` data frame too. To be weighted, a loss of your own
#'   gives a value for each row, or has a third argument, `weights`, whose mean over the training rows is 1.
#' @param class_weights Weights that are named by level, as in `c(yes = 5)`. Other levels have the weight 1. Names on
#'   the `weight` of a loss module are followed too.
#' @param monitor The column of the history that says which epoch is best, such as `"valid_auc"`. By default it is
#'   `"valid_loss"`, or `"loss"` without validation. For a metric of your own, say which way is better:
#'   `c(valid_f1 = "max")`. If you give it, the best epoch's weights are kept even without `patience`.
#' @param standardise `TRUE`, `FALSE`, `"predictors"` or `"outcome"`, to overrule the default, which standardises data
#'   frames alone. Each channel of an array has its own scale, and the layer that receives it says which dimension that
#'   is. A data set that is not in memory cannot be standardised.
#' @param quantiles The probabilities for `loss = "quantile"`, by default `c(0.05, 0.5, 0.95)`.
#' @param accumulate The number of batches whose gradients make one step, as if they were one larger batch.
#' @return A fit, which has `print()`, `plot()`, [predict()][predict.retorch_fit], [the usual verbs][fit_verbs] and
#'   these fields:
#'
#' | Field | Holds |
#' |---|---|
#' | `model`, `device` | The module, and where it was trained |
#' | `history` | A data frame of `epoch`, `loss`, the metrics, their `valid_` twins, and `lr` under a scheduler |
#' | `ending` | `"converged"`, `"epochs"`, `"patience"`, `"callback"` or `"interrupt"` |
#' | `best_epoch` | The epoch whose weights were kept, under `patience` or `monitor` |
#' | `outcome`, `loss`, `link` | The names of what was decided |
#' | `predictor_scaling`, `outcome_scaling` | The `center` and the `scale`, or `NULL` |
#' | `validation_rows` | The numbers of the rows of data in memory that were held out |
#' | `loss_module` | A copy of the loss, if it is a module, with its trained parameters |
#' | `beats_constant` | Whether the fit is as good as a constant prediction, or `NULL` if that is not known |
#' | `captured`, `capture_problem` | With `compile`, whether every step ran as one graph, and if not, why |
#'
#' A change of your own to `$model` is part of the fit, also for `saveRDS()` and [pt_save()]. The fit goes back to its
#' model as it was when training ended if `pt_fit()` trains the same module again, or if a variable that its R code
#' reads has changed, as in a tuning loop.
#' @examplesIf pt_is_ready()
#' mlp <- function(inputs, outputs) {
#'   nn$Sequential(nn$Linear(inputs, 16), nn$ReLU(), nn$Linear(16, outputs))
#' }
#' fit <- pt_fit(mlp, Species ~ ., data = iris, validation = 0.2, metrics = "accuracy", seed = 1)
#' fit
#' predict(fit, iris[c(1, 51, 101), ])
#' pt_fit(fit, iris, epochs = 5)
#' @export
pt_fit <- function(model, x, y = NULL, data = NULL, loss = NULL, optimizer = "adam", lr = NULL, scheduler = NULL,
                   epochs = 20, batch_size = 32, shuffle = TRUE, validation = NULL, patience = NULL, metrics = NULL,
                   callbacks = NULL, clip = NULL, precision = NULL, device = "auto", seed = NULL, checkpoint = NULL,
                   verbose = TRUE, compile = FALSE, weights = NULL, class_weights = NULL, monitor = NULL,
                   standardise = NULL, quantiles = NULL, accumulate = 1) {
  frame <- environment()
  is_missing <- vapply(names(formals(sys.function())), function(name) eval(call("missing", as.name(name)), frame), TRUE)
  if (is_missing[["model"]]) abort_argument("model", "a module, a function that builds one, or a fit")
  written <- written_call(names(which(!is_missing)), frame)
  drawn <- sample.int(.Machine$integer.max, 1L)
  # Data that is drawn in the call, as for a bootstrap, must not be drawn under the fit's seed.
  if (!is.null(seed)) list(if (!is_missing[["x"]]) x, y, data, validation)
  # Before `model` is evaluated, which may build it.
  helper("tensors.creation.seed", seed %||% drawn)
  is_fit <- inherits(model, "retorch_fit")
  if (!is.function(model) && !is_fit && !inherits(model, "retorch_mlp")) {
    abort_argument("model", "a module, a function that builds one, or a fit", model)
  }
  earlier <- recalled(model)
  settings <- mget(setdiff(names(is_missing), c("model", "x", "y", "data", "validation", "weights")), frame)
  settings <- checked_settings(with_earlier_settings(settings, is_missing, earlier))
  given <- given_data(if (!is_missing[["x"]]) x, y, data, earlier)
  given$weights <- weights_argument(rlang::enquo(weights), given$data)
  given$validation <- checked_validation(validation, given)
  given$call <- written
  # Or each round of a simulation would draw the same data after its fit.
  if (!is.null(seed) || !is.null(checkpoint)) withr::local_preserve_seed()
  if (!is.null(seed)) pt_seed(seed)
  if (is_fit) given <- with_earlier_rows(given, is_missing, earlier)
  if (!is.null(mlp <- mlp_of(model, earlier))) {
    given <- for_mlp(given, mlp, is_unvalidated = is.numeric(validation) && all(validation == 0))
  }
  if (!is.null(given$source)) given <- surveyed(given, earlier, settings$verbose)
  if (!is.null(mlp)) {
    count <- given[["count"]] %||% NROW(given$data %||% given[["x"]])
    settings <- with_mlp_defaults(settings, is_missing, count, is_fit)
  }
  reporter <- fit_reporter(settings)
  with_cleanup(
    scope <- fit_helper("training.entry.new_scope"),
    run_fit(model, given, settings, earlier, drawn, reporter, scope),
    {
      invoke(scope, "close", list(), user_call())
      reporter$close()
    }
  )
}

run_fit <- function(model, given, settings, earlier, drawn_seed, reporter, scope) {
  session <- fit_helper("training.entry.begin", config_record(settings, drawn_seed, reporter), scope)
  session <- c(as_record(session), list(scope = scope, is_shuffled = settings$shuffle))
  given <- as_first_read(given, session$reads_as)
  run <- function(method) invoke(session$fit, method, list(), user_call())
  original <- if (isTRUE(earlier$is_fit)) fit_model(model)
  if (!is.null(original)) model <- fit_helper("training.lineage.copy_of", original)
  load <- function() {
    prepared <- fit_data(given, earlier, session)
    holds_doubles <- is_module(model) && fit_helper("training.entry.holds_doubles", model)
    record <- data_record(prepared, settings, earlier, holds_doubles)
    fit_helper("training.entry.load", session$fit, c(record, list(original = original)))
    prepared
  }
  prepared <- load()
  if (inherits(model, "retorch_mlp")) {
    model <- run("tabular_model")
  } else if (!is_module(model)) {
    sizes <- run("sizes")
    model <- model(as_record(sizes[[1L]]), as_record(sizes[[2L]]))
    # The function may have handed back layers that were trained before.
    if (!is.null(earlier <- recalled(model))) prepared <- load()
  }
  if (session$is_main) report_data(prepared, earlier, settings$verbose)
  is_saved <- !is.null(settings$checkpoint)
  digests <- if (is_saved) former_digests(settings$loss, model) else list()
  code <- if (is_saved) r_code_of(model)
  values <- as.list(if (is_saved) large_values_digest(c(code, list(settings$loss))))
  started <- fit_helper(
    "training.entry.start", session$fit, model, r_code_digest(code), digests, values,
    is_plain_data, flatten_for_python, unflatten_for_python
  )
  tell(started$notes)
  reporter$start(started, session$is_main)
  finish <- function(is_interrupted) sparing_the_fit(finish_fit(session, reporter, prepared, settings, is_interrupted))
  # A Ctrl-C that comes just as training ends must not cost the fit either. One more ends the call.
  tryCatch(
    {
      sparing_the_fit(run("run"), "retorch_warning")
      finish(FALSE)
    },
    interrupt = function(interrupt) {
      rlang::signal("", "retorch_fit_interrupted")
      finish(TRUE)
    }
  )
}

finish_fit <- function(session, reporter, prepared, settings, is_interrupted) {
  reporter$close()
  result <- as_record(fit_helper("training.entry.result", session$fit))
  if (is_interrupted) result$ending <- "interrupt"
  fit <- new_fit(result, prepared, kept_settings(settings, result$model))
  tell(result$notes)
  if (is_interrupted) {
    inform_retorch(sprintf("Interrupted after %s. This is the fit so far.", count_of(nrow(fit$history), "epoch")))
  }
  fit
}

report_data <- function(prepared, earlier, verbose) {
  if (prepared$dropped) inform_retorch(sprintf("Dropped %s with NA.", count_of(prepared$dropped, "row")))
  if (is.null(earlier) && "" %in% unlist(lapply(prepared$blueprint$targets, `[[`, "levels"))) {
    warn_retorch("The outcome has blanks, which are a class of their own. To drop those rows, make them NA.", "levels")
  }
  if (is.null(earlier)) warn_of_levels(prepared$blueprint)
  if (prepared$is_leaking) inform_retorch("The model may have been trained before on some of the validation rows.")
  if (!is.null(prepared$seen$weights) && !is.null(prepared$validation) && is.null(prepared$validation$weights)) {
    inform_retorch("The validation rows have no weights. To weigh them too, name a column as `weights`.")
  }
  if (!verbose) {
    return()
  }
  column <- prepared$training$weights_column
  if (!is.null(column)) inform_retorch(sprintf("The rows are weighted by `%s`.", column))
  if (isFALSE(earlier$is_fit) && prepared$blueprint$is_kept[["inputs"]] && any(lengths(earlier$scalings))) {
    inform_retorch("The module was trained before, so it keeps the scaling, columns and levels of that fit.")
  }
}
