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
                   verbose = TRUE, compile = FALSE) {
  call <- sys.call()
  if (missing(model) || !is.function(model)) abort_argument("model", "a module, or a function that builds one", call)
  if (missing(x)) abort_argument("x", "a formula or the data", call)
  check_flag(verbose, call)
  check_flag(compile, call)
  wishes <- fit_wishes(lr, epochs, batch_size, shuffle, patience, metrics, callbacks, clip, precision, loss, call)
  if (!is.null(seed)) seed <- helper("tensors.creation.seed", seed, call = call)
  drawn <- sample.int(.Machine$integer.max, 1L)
  # Or each round of a simulation would draw the same data after its fit.
  if (!is.null(seed) || !is.null(checkpoint)) withr::local_preserve_seed()
  if (!is.null(seed)) set.seed(seed)
  is_module <- inherits(model, "torch.nn.modules.module.Module")
  is_double <- identical(wishes$precision, "float64") || (is_module && holds_doubles(model, call))
  prepared <- fit_data(x, y, data, validation, is_double, call)
  page <- viewer_page(verbose, "Epoch", call)
  progress <- fit_progress(epochs, page)
  wishes <- c(wishes, list(
    loss = loss, optimizer = optimizer, scheduler = scheduler, device = device, standardise = !is.null(prepared$frame),
    seed = seed %||% drawn, is_seeded = !is.null(seed), loss_digest = if (is_r_method(loss)) code_digest(loss),
    checkpoint = checkpoint_folder(checkpoint, call), r_random_state = r_random_state, inform = inform_retorch,
    progress = if (verbose) progress$update, page = page$python, compile = isTRUE(compile)
  ))
  run <- helper("training.fit.Fit", prepared$training, prepared$validation, wishes, call = call)
  is_leader <- run$world$rank == 0L
  dropped <- prepared$dropped + run$dropped
  if (dropped && is_leader) inform_retorch(sprintf("Dropped %s with NA.", count_of(dropped, "row")))

  if (!is_module) model <- model(run$input_size, run$output_size %||% abort_unknown_outputs(call))
  started <- helper("training.fit.start", run, model, call = call)
  if (verbose && is_leader) progress$start(started)
  withr::defer(progress$close())
  tryCatch(invoke(run, "run", list(), call), interrupt = function(interrupt) NULL)
  progress$close()
  fit <- new_fit(invoke(run, "result", list(), call), prepared$frame, call)
  if (fit$ending == "interrupt") {
    inform_retorch(sprintf("Interrupted after %s. This is the fit so far.", count_of(nrow(fit$history), "epoch")))
  }
  fit
}

fit_wishes <- function(lr, epochs, batch_size, shuffle, patience, metrics, callbacks, clip, precision, loss, call) {
  check_count(epochs, call)
  check_count(batch_size, call)
  check_flag(shuffle, call)
  if (!is.null(lr)) check_positive(lr, call, most = Inf)
  if (!is.null(clip)) check_positive(clip, call, most = Inf)
  if (!is.null(patience)) check_count(patience, call)
  callbacks <- if (is.function(callbacks)) list(callbacks) else as.list(callbacks)
  if (!all(vapply(callbacks, is.function, TRUE))) abort_argument("callbacks", "a list of functions", call)
  list(
    lr = if (!is.null(lr)) as.double(lr), clip = if (!is.null(clip)) as.double(clip), epochs = as.integer(epochs),
    batch_size = as.integer(batch_size), shuffle = isTRUE(shuffle),
    patience = if (!is.null(patience)) as.integer(patience),
    metrics = named_metrics(metrics), precision = precision_name(precision, call),
    after_epoch = if (length(callbacks)) after_epoch(callbacks, loss)
  )
}

named_metrics <- function(metrics) {
  metrics <- if (is.function(metrics)) list(metric = metrics) else as.list(metrics)
  labels <- rlang::names2(metrics)
  is_own_name <- labels == "" & vapply(metrics, rlang::is_string, TRUE)
  stats::setNames(metrics, replace(labels, is_own_name, unlist(metrics[is_own_name])))
}

precision_name <- function(precision, call) {
  if (is.null(precision)) {
    return(NULL)
  }
  known <- c("float32", "float64", "bfloat16", "float16", "mixed")
  known <- c(rlang::set_names(known), fp32 = "float32", double = "float64", bf16 = "bfloat16", fp16 = "float16")
  name <- sub("^torch[.]", "", tolower(as.character(precision)))
  if (!rlang::is_string(name, names(known))) abort_argument("precision", paste("one of", toString(known[1:5])), call)
  known[[name]]
}

holds_doubles <- function(model, call) helper("training.fit.holds_doubles", model, call = call)

after_epoch <- function(callbacks, loss) {
  outside <- outside_variables(loss)
  function(history, model, optimizer) {
    history <- as_history(history)
    state <- c(as.list(history[nrow(history), ]), list(history = history, model = model, optimizer = optimizer))
    before <- values_of(outside)
    stops <- any(vapply(callbacks, function(callback) identical(callback(state), "stop"), TRUE))
    list(stops, !identical(values_of(outside), before))
  }
}

as_history <- function(columns) {
  columns <- lapply(columns, function(column) as.double(unlist(column)))
  columns$epoch <- as.integer(columns$epoch)
  list2DF(columns)
}

checkpoint_folder <- function(checkpoint, call) {
  if (!is.null(checkpoint)) {
    check_text(checkpoint, call)
    dir.create(checkpoint, recursive = TRUE, showWarnings = FALSE)
    dirname(writable_file(file.path(checkpoint, "checkpoint.pt"), call))
  }
}

# R's own random numbers, which a module or a data set written in R may draw. As text, since they may hold an NA.
r_random_state <- function(state = NULL) {
  if (!is.null(state) && nzchar(state)) {
    rlang::env_poke(globalenv(), ".Random.seed", scan(text = state, what = 0L, quiet = TRUE))
    # Makes R read it now. reticulate writes back what R last read, when the call returns.
    sample.int(1L, 0L)
  }
  paste(get0(".Random.seed", globalenv()), collapse = " ")
}

abort_unknown_outputs <- function(call) {
  hint <- "Pass a module that is already built, or make the outcome a factor."
  abort_retorch("argument", "The number of classes is not known before the data is read.", hint, call = call)
}

count_of <- function(count, thing) paste0(format(count, big.mark = ","), " ", thing, if (count != 1) "s")
