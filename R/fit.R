#' Train a model
#'
#' `pt_fit()` trains a module on the best device, from arrays, a data frame, a data set or a `DataLoader`. The loop
#' runs in Python, and calls R only for what you wrote in R. `vignette("training")` goes through the usual tasks.
#'
#' The fit holds all that stands between your data and a prediction: the columns and levels, the scaling, the model and
#' the link. `print()` shows what was decided. A module is trained in place, and is left on the device in evaluation
#' mode. It is also called a few times before and after training, to see how it ends and how well it did.
#'
#' [pt_mlp()] is a ready model for data frames. It has other defaults than those below, and its own ways with missing
#' predictors, factors and scaling, which its page describes.
#'
#' Rows in which `is.na()` finds a missing value are dropped, with a message. A label out of range is an error before it
#' can reach a kernel, and a loss that is not finite stops with a `retorch_error_nan_loss`, which names its batch and
#' leaves the weights finite. On a GPU they are then up to an eighth of an epoch old: see `vignette("performance")`. A
#' fit whose loss on the training or the validation rows is over 1% worse than a constant prediction's ends with a
#' warning. If the device runs out of memory, batches are split and their gradients accumulated, except under
#' [pt_launch()].
#'
#' Once training has begun, Ctrl-C returns the fit so far, whose `ending` is `"interrupt"`, and a second one ends the
#' call. So a loop of your own goes on to its next fit, unless it has `if (fit$ending == "interrupt") break`. Through
#' parsnip, workflows and tune, Ctrl-C stops the whole run.
#'
#' @section Data frames:
#' A formula is read as by [lm()], and may use `offset()` and your own functions and constants. The model supplies the
#' intercept, so the first factor has a column for each level and the others one fewer.
#' A data frame as `x`, with `y`, is treated as `y ~ .`. Any number of columns may stand alone in a formula, and up to
#' 1,000 terms in functions and interactions.
#'
#' | Column | Becomes |
#' |---|---|
#' | Numbers, or a logical | One input |
#' | A factor, or text | An input for each level. Text may have up to 1,000 levels. |
#' | A `Date`, `IDate`, `POSIXct`, or text such as `"2020-01-31"` | One input. New data may have any of these forms. |
#' | Text that is nearly all distinct, or that looks like numbers or other dates | An error that names the column |
#' | hardhat's case weights | The `weights`, and never a predictor |
#'
#' @section Recipes and sparse matrices:
#' `pt_fit(model, recipe, data)` takes a recipe of the package recipes. An unprepped one is prepped on the training rows
#' alone, after the share for `validation` has been held out. A prepped one is used as it is. The fit keeps it as
#' `fit$recipe`, and applies it to validation data, in `predict()` and when it is trained further. What the recipe makes
#' is then treated as any data frame is.
#'
#' Steps with `skip = TRUE` apply to the training rows. For validation rows they change only the outcome, and
#' `predict()` leaves them out. A row that another step drops is predicted as `NA`, and predictions are always in the
#' order of `new_data`. If a step transforms the outcome, predictions are on that scale.
#'
#' A sparse matrix of the package Matrix gives the same fit as its dense form, but only one batch at a time is made
#' dense, also under `standardise`. It stays in the CPU's memory. A sparse outcome is made dense as a whole.
#'
#' @section Outcomes:
#' | Outcome | Default loss | `predict()` gives |
#' |---|---|---|
#' | Numbers; several as `y + z ~ x` or a matrix | `"mse"` | Numbers in the outcome's units |
#' | A factor, text or a logical | `"cross_entropy"`, or `"bce"` for one output | Classes, ordered if they were |
#' | Integers from 0, in a data set or with a score for each | `"cross_entropy"` | Classes, named as in the data set |
#' | A label for each position, against logits of batch x time x vocabulary | `"cross_entropy"` | A matrix of labels |
#' | Counts of several classes, as `cbind(a, b, c) ~ x` | Set `"cross_entropy"` | Classes |
#' | `Surv(time, status)` or `Surv(start, stop, status)`, with any `strata()` | `"cox"` | The log hazard ratio |
#' | A named list, or `y + class ~ x`, for a model that returns such a list | The sum of their own | A named list |
#'
#' Under a loss of your own, an ordered factor may have fewer outputs than levels, as in a cumulative link model.
#' `predict()` then gives those outputs.
#'
#' The Cox loss handles ties as `survival::coxph()` does. Its risk sets are those of each batch, so with a `batch_size`
#' of all the rows it is exactly that model's. The history shows the likelihood of all the rows together.
#'
#' @section The link and the scale:
#' A model for classes usually ends in a linear layer, and `predict()` applies the sigmoid or the softmax. If the model
#' gives probabilities or their logarithms itself, the named losses, the metrics and `predict()` take them as such. A
#' loss of your own gets the model's output as it is, and a warning says if the two disagree about it.
#'
#' For a data frame, numeric predictors are standardised with the mean and standard deviation of the training rows. One
#' that is constant there has no effect, and one of 0 and 1 is left as it is. A numeric outcome is standardised too when
#' the loss is `"mse"`, `"mae"`, `"huber"` or `"quantile"`, or PyTorch's module for one of them. The history's
#' loss and Huber's `delta` are then on that scale. For a model that cannot go below 0 the outcome is only divided,
#' and for a bounded model it is left alone.
#'
#' A loss of your own, the metrics and the predictions always have the outcome's own units. If the outcome's mean or
#' standard deviation is over 100 and your loss is least where the output equals the outcome, the model works on the
#' standard scale, and its output is converted before your loss sees it.
#'
#' `fit$model` is the module alone: it takes standardised inputs, and gives its output before the link and the scale.
#'
#' @section Training further:
#' `pt_fit(fit, data)` trains a copy of the fit's model with a new optimizer, and returns a new fit with a history of
#' its own. It keeps the fit's columns, levels and scaling. Unless you give others, it also keeps the loss, the weights,
#' the share for validation, the built-in metrics, `optimizer`, `lr`, `batch_size`, `shuffle`, `clip` and `precision`.
#' Rows that the fit has seen stay on their side of the split, in any order, and new rows are shared out. Rows with a
#' level that the model has no input for are left out with a warning.
#'
#' A module remembers how its data was prepared, so `pt_fit(fit$model, formula, data)` keeps that too, and trains the
#' module in place. Where the new call cannot be prepared in the same way, it warns.
#'
#' @section Checkpoints:
#' With `checkpoint`, each epoch replaces one file in that folder. The same call then goes on from there, with more
#' `epochs` too, and on the CPU gives the very history of an unbroken run. (The `"cosine"` schedule is the exception,
#' since it depends on `epochs`.) A checkpoint of another model or starting fit, data, weights, seed, loss,
#' optimizer or its settings, schedule, batch size, `clip`, `monitor`, `standardise` or precision is refused. An R
#' function is known by its code and the variables it uses. A folder has one writer: a second fit on it is refused with
#' a `retorch_error_file` while the first runs, and a fit that was killed leaves it free.
#'
#' Data that is not in memory is known by all that it gives. For that it is read once more, after the first epoch or
#' before resuming, with fixed random numbers that leave the fit's own alone. A `DataLoader`'s sampler and batch size
#' count too, and so does its number of workers if they draw random numbers. Data that can be read only once, or that
#' differs between two such readings, cannot be resumed: load the checkpoint's weights with [pt_load()] instead.
#'
#' If a checkpoint cannot be written, the fit says so and goes on, the one before stays whole, and the next epoch tries
#' again. A `retorch_warning_checkpoint` at the end says that the last one is missing.
#'
#' @section Repeating a fit:
#' With `seed`, the same call gives the same fit on the same machine, with the same versions and number of threads.
#' While it runs, the fit asks PyTorch for deterministic kernels and switches cuDNN's `benchmark` off, which can be
#' slower on a GPU. Your own settings come back afterwards. [set.seed()] alone fixes the random numbers, but not the
#' kernels.
#'
#' Some operators have no deterministic kernel on a GPU, such as the gradients of adaptive pooling, `grid_sample()` and
#' the CTC loss. The fit then goes on, and names the operator once. Fused attention is deterministic only after
#' `torch$use_deterministic_algorithms(TRUE)`, which a fit leaves in force, and which makes those other operators
#' errors. PyTorch does not report every such operator on an Apple GPU, and `torch$compile()` may choose its kernels by
#' timing.
#'
#' Another device rounds differently. On NVIDIA cards from Ampere on, PyTorch computes float32 convolutions in TF32,
#' which keeps about three digits of each input. `torch$backends$cudnn$allow_tf32 <- FALSE` switches that off.
#'
#' @param model A module, a `function(inputs, outputs)` that builds one, [pt_mlp()], or a fit to train further.
#'   `inputs` is the shape of a row, and `outputs` the number of levels, outcome columns or quantiles. For several
#'   outcomes with names, it is a list of those numbers.
#' @param x A formula or a recipe; an array, a sparse matrix, a tensor, a data frame, or a list of these for a model of
#'   several inputs; a data set or a `DataLoader`. An input with a name goes to the argument of `forward` that has it,
#'   and the others go in order.
#' @param y The outcome, unless `x` holds it.
#' @param data The data frame for a formula or a recipe.
#' @param loss `"cross_entropy"`, `"nll"`, `"bce"`, `"mse"`, `"mae"`, `"huber"`, `"poisson"` (on the log scale),
#'   `"quantile"`, `"cox"`, a loss module, or a `function(output, target)`. A module's own parameters are trained too.
#'   For several outcomes, it is a list of these by name, or one function that takes two lists.
#' @param optimizer The name of one in `torch$optim`, in any case, or a function of the parameters that makes one.
#'   `"lbfgs"` has a line search, and is meant for a `batch_size` of all the rows.
#' @param lr The learning rate. By default 0.01 for a data frame and 0.001 for the rest, or what the function set.
#' @param scheduler `"plateau"`, `"cosine"`, or a function of the optimizer. It steps after each epoch, but `OneCycleLR`
#'   and `CyclicLR` after each batch.
#' @param epochs The number of passes over the data.
#' @param batch_size The rows in a batch, over all processes. With batch normalisation, a last batch of one row joins
#'   the one before. A `DataLoader` keeps its own size and order.
#' @param shuffle Whether each epoch takes the rows in a new order.
#' @param validation The share of rows to hold out; or more data, as a data frame, `list(x, y)`, a data set or a
#'   `DataLoader`.
#' @param patience Stop after this many epochs in which `monitor` has not improved, and restore the best weights.
#' @param metrics Any of `"accuracy"`, `"auc"`, `"log_loss"`, `"mae"` and `"rmse"`, and named
#'   `function(output, target)`s. Each is computed on the whole epoch, and the built-in ones use `weights`. With more
#'   than two classes, `"auc"` is the mean of each class against the rest. Outputs of over 512 MiB, or of differing
#'   shapes, reach `"auc"` and your functions in parts, with a message.
#' @param callbacks Functions to call after each epoch with a list of `epoch`, `loss` and the other new values of the
#'   history, `history`, `model` and `optimizer`. One that returns `"stop"` ends the training.
#' @param clip The largest norm of the gradient.
#' @param precision `"float32"` or `"float64"` converts the model. `"bfloat16"` and `"float16"` train in mixed
#'   precision, and `"mixed"` picks whichever suits the device.
#' @param device A device: see [pt_device()].
#' @param seed A number for [pt_seed()], which is called before the model is built. R's own random numbers go on
#'   afterwards from where they were. Without it, PyTorch is seeded from R's random numbers, so [set.seed()] makes a fit
#'   repeat. A module that you build before the call gets its first weights then, so put [pt_seed()] before it.
#' @param checkpoint A folder to save to and resume from.
#' @param verbose Whether to show the device and a progress bar, and in RStudio the curve of a fit that takes over a
#'   second.
#' @param compile Whether to capture forward, backward and the optimizer's step as one graph, which runs no R code.
#'   The model and the loss have to follow the rules of [pt_compile()]. Results are the same up to rounding. Under
#'   [pt_launch()], and with `"float16"`, `"lbfgs"`, hooks or custom autograd functions, only the model and the loss are
#'   graphs, and you are told so.
#' @param weights A weight for each row: a vector, the name of a column, or an expression in the columns. A column that
#'   is named here is left out of `.`, and weighs a `validation` data frame too. To be weighted, a loss of your own
#'   gives a value for each row, or has a third argument, `weights`, whose mean over the training rows is 1.
#' @param class_weights Weights that are named by level, as in `c(yes = 5)`. Other levels have the weight 1. Names on
#'   the `weight` of a loss module are followed too.
#' @param monitor The column of the history that says which epoch is best, such as `"valid_auc"`. By default it is
#'   `"valid_loss"`, or `"loss"` without validation. For a metric of your own, say which way is better:
#'   `c(valid_f1 = "max")`. If you give it, the best epoch's weights are kept even without `patience`.
#' @param standardise `TRUE`, `FALSE`, `"predictors"` or `"outcome"`, to overrule the default, which standardises data
#'   frames alone. Arrays of more than two dimensions get one mean and one standard deviation. A data set that is not in
#'   memory cannot be standardised.
#' @param quantiles The probabilities for `loss = "quantile"`, by default `c(0.05, 0.5, 0.95)`.
#' @return A fit, which has `print()`, `plot()`, [predict()][predict.retorch_fit], [the usual verbs][fit_verbs] and
#'   these fields:
#'
#' | Field | Holds |
#' |---|---|
#' | `model`, `device` | The module, and where it was trained |
#' | `history` | A data frame of `epoch`, `loss`, the metrics, their `valid_` twins, and `lr` under a scheduler |
#' | `ending` | `"epochs"`, `"patience"`, `"callback"` or `"interrupt"` |
#' | `best_epoch` | The epoch whose weights were kept, under `patience` or `monitor` |
#' | `outcome`, `loss`, `link` | The names of what was decided |
#' | `predictor_scaling`, `outcome_scaling` | The `center` and the `scale`, or `NULL` |
#' | `validation_rows` | The numbers of the rows that were held out |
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
  # Before `model` is evaluated, which may build it.
  helper("tensors.creation.seed", seed %||% drawn)
  is_fit <- inherits(model, "retorch_fit")
  if (!is.function(model) && !is_fit && !inherits(model, "retorch_mlp")) {
    abort_argument("model", "a module, a function that builds one, or a fit", model)
  }
  earlier <- recalled(model)
  settings <- mget(setdiff(names(is_missing), c("model", "x", "y", "data", "validation", "weights")), frame)
  settings <- checked_settings(with_earlier_settings(settings, is_missing, earlier))
  # Or each round of a simulation would draw the same data after its fit.
  if (!is.null(seed) || !is.null(checkpoint)) withr::local_preserve_seed()
  if (!is.null(seed)) pt_seed(seed)
  given <- given_data(if (!is_missing[["x"]]) x, y, data, earlier)
  given$weights <- weights_argument(rlang::enquo(weights), given$data)
  given$validation <- checked_validation(validation)
  given$call <- written
  if (is_fit) given <- with_earlier_rows(given, is_missing, earlier)
  if (!is.null(mlp <- mlp_of(model, earlier))) {
    given <- for_mlp(given, mlp, is_unvalidated = is.numeric(validation) && validation == 0)
    settings <- with_mlp_defaults(settings, is_missing, nrow(given$data %||% given$x), is_fit)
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
  started <- fit_helper("training.entry.start", session$fit, model, r_code_digest(code), digests, values)
  warn_of_intercept(prepared$blueprint$frame, model, settings$standardise)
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

# Centring would put it back.
warn_of_intercept <- function(frame, model, standardise) {
  if (isTRUE(frame$drops_intercept) && !isFALSE(standardise) && !any(endsWith(names(model$state_dict()), "bias"))) {
    text <- "Standardising centres the data, which gives the fit an intercept. For none, set `standardise = FALSE`."
    warn_retorch(text, "formula")
  }
}

report_data <- function(prepared, earlier, verbose) {
  if (prepared$dropped) inform_retorch(sprintf("Dropped %s with NA.", count_of(prepared$dropped, "row")))
  if (is.null(earlier) && "" %in% unlist(lapply(prepared$blueprint$targets, `[[`, "levels"))) {
    warn_retorch("The outcome has blanks, which are a class of their own. To drop those rows, make them NA.", "levels")
  }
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
