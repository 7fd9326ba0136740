#' Errors and warnings
#'
#' Every error from retorch inherits `retorch_error`, and most have a class `retorch_error_<kind>` as well. Python's
#' warnings are R warnings of class `retorch_warning`. A condition from your own R code, in a function that PyTorch
#' calls, comes out with its own class. On a Python dict, `x[[i]]` takes a position, with a `retorch_warning_position`
#' if the integer `i` is also a key. An object that [pt_pack()] has to leave behind gives a `retorch_warning_pack`.
#'
#' @section Kinds:
#' These inherit `retorch_error_unavailable` and `retorch_error_device`:
#'
#' | Kind | Meaning |
#' |---|---|
#' | `no_gpu_build` | This build of PyTorch has no support for the GPU. |
#' | `no_driver` | No NVIDIA driver is installed. |
#' | `driver_too_old` | The driver is older than the build needs. |
#' | `no_device` | The driver shows no card to this process. |
#' | `init_failed` | The driver is there, but failed to start. |
#'
#' These inherit `retorch_error_device`:
#'
#' | Kind | Meaning |
#' |---|---|
#' | `invalid_device` | No such device. |
#' | `out_of_memory` | An allocation failed, on a GPU or the CPU. |
#' | `device_mismatch` | The parts of one call are on different devices. |
#' | `unsupported_gpu` | The build has no code for this card. |
#' | `device_assert` | A kernel, which is a routine on the GPU, met a bad index or label. R must restart. |
#' | `kernel_fault` | A kernel crashed. R must restart. |
#' | `device_busy` | Another process holds the card. |
#' | `library_failure` | cuBLAS, cuDNN, NCCL or a like library failed. |
#' | `forked` | A forked child needed its parent's GPU, or a gradient that it cannot take: see [pt_memory()]. |
#' | `checkpoint_device` | A file was saved from a device that is not here. |
#' | `unsupported_dtype` | The device cannot hold this dtype. |
#' | `unsupported_operator` | The device has no kernel for this operator, and the fallback to the CPU is off. |
#'
#' The rest inherit `retorch_error` alone: `shape`, `dtype`, `argument`, `missing_value`, `stale` (a reference from
#' another R process: see [pt_pack()]), `setup` (Python, torch or another module is missing or unusable), `file`,
#' `nan_loss` (from [pt_fit()]), `rank_failed` (from [pt_launch()]), `compile` (from [pt_compile()]), `lift` (from
#' [pt_grad()]), `gradient` (a function would copy a tensor that needs gradients), `export` (from [pt_export()]),
#' `not_finite` and `improper` (see [pt_mle()] and [pt_sample()], which also list their warnings).
#' An NA given as a size is both `missing_value` and `argument`.
#'
#' After `device_assert` or `kernel_fault`, CUDA's later errors mislead. retorch reports each of them as that first
#' fault, and adds a reminder to any other error.
#'
#' @section Warnings from a fit:
#' These have the class `retorch_warning_<kind>` as well, so `suppressWarnings(classes = )` can silence one kind. Under
#' `options(warn = 2)`, those that come once training has begun are messages, so that the fit is not lost.
#'
#' | Kind | Meaning |
#' |---|---|
#' | `worse_than_constant` | A constant prediction has a lower loss. |
#' | `link` | The model's last function does not suit the loss or the outcome. |
#' | `scale` | The outcome is in large units, and could not be standardised. |
#' | `preprocessing` | The module was trained before, on data that was prepared in another way. |
#' | `levels` | A level had no training rows, or levels look like identifiers or misspellings. |
#' | `time_zone` | Times without a zone meet times with an offset from UTC. |
#' | `unconverged` | The solver of a linear model has run out of epochs. |
#' | `collinear` | The predictors are too nearly collinear for float32. |
#' | `scheduler` | A schedule that counts steps was stepped once an epoch. |
#' | `calibration` | Too few rows were held out to calibrate the intervals. |
#' | `monitor` | The monitored metric was never a number. |
#' | `copy` | A function uses the earlier fit's weights, while a copy of them is trained. |
#' | `compile` | The training step could not be recorded as a graph, so it runs without one. |
#' | `checkpoint` | A checkpoint could not be written. |
#' | `fit` | The fit will not survive `saveRDS()`. |
#'
#' @section Fields:
#' | Field | On | Holds |
#' |---|---|---|
#' | `kind` | all | The kind, or `"other"` |
#' | `python_message` | all | The original text |
#' | `restart_needed` | all | Whether the GPU is lost until R restarts |
#' | `python_type`, `python_traceback` | errors that Python raised | The exception's class, and where it was raised |
#' | `devices` | `device_mismatch`, `invalid_device` | The devices in the call, or those that exist |
#' | `requested_bytes`, `free_bytes` | `out_of_memory` | The amounts, where known |
#' | `position` | `missing_value` | The place of the first NA, counted by column from 1 |
#' | `column` | errors about a data frame | The column's name |
#' | `epoch`, `batch` | `nan_loss` | Where the loss was not finite, counted from 1 |
#' | `reason` | `compile` | `"dynamic_size"`, or `"backend"` if the compiler has failed |
#' | `reason` | `export` | One word for why the file was refused, such as `"value_read"` or `"mismatch"` |
#' | `function_name` | `lift`, `gradient` | The function that has no gradient |
#' | `parameters`, `fits` | conditions of `pt_mle()` and `pt_sample()` | The parameters' names, and the fits' numbers |
#' | `python` | `setup` | The interpreter's path |
#'
#' @examplesIf pt_is_ready()
#' x <- tryCatch(
#'   pt_randn(4, 4, device = "cuda"),
#'   retorch_error_unavailable = function(error) {
#'     message("No GPU: ", error$kind)
#'     pt_randn(4, 4)
#'   }
#' )
#' @name retorch_error
#' @aliases retorch_warning
NULL

abort_retorch <- function(kind, message, hints = character(), ..., call = user_call(), python_message = message) {
  classes <- c(if (kind != "other") paste0("retorch_error_", kind), "retorch_error")
  fields <- list(kind = kind, python_message = python_message, restart_needed = FALSE, ...)
  signal_error(classes, message, hints, fields, call)
}

abort_python <- function(classes, message, hints, fields, call, name) {
  fields <- lapply(fields, function(field) if (is.atomic(field)) as.vector(field) else field)
  if (!is.null(fields$placements)) {
    explanation <- explain_mismatch(fields$placements, fields$target_device, call, name)
    message <- explanation$message
    hints <- explanation$hints
    fields$placements <- NULL
  }
  signal_error(classes, message, as.character(hints), fields, call)
}

signal_error <- function(classes, message, hints, fields, call) {
  names(hints) <- rep("i", length(hints))
  # The frames of a backtrace would keep the call's tensors alive, and do.call() puts them into the call itself.
  call <- without_values(call)
  text <- as_native(c(message, hints))
  # I() makes rlang print the whole call, as in `net(x)`, where it would print `net()` or nothing.
  rlang::abort(text, classes, !!!fields, call = if (is.call(call)) I(call), trace = light_trace())
}

#' @export
conditionCall.retorch_error <- function(c) unclass(c[["call"]])

# Only reticulate's conversion can fail on the way in, since the dispatcher catches everything else.
abort_crossing <- function(error, call) {
  if (inherits(error, "retorch_error")) {
    return()
  }
  message <- conditionMessage(error)
  if (is_stale_error(error)) abort_stale(call)
  abort_retorch("argument", "An argument cannot be sent to Python.", message, call = call, python_message = message)
}

abort_stale <- function(call) {
  abort_retorch(
    "stale", "This Python object belongs to another R process, and its data did not come along.",
    c(
      "`saveRDS()` and workspaces keep only a pointer. Save with `pt_save()`.",
      "With future, callr or targets, send or return `pt_pack(x)` in place of `x`.",
      "With mirai, load retorch first and then call `daemons()` again, with its default dispatcher."
    ),
    call = call
  )
}

check_alive <- function(x, call) {
  if (!is_live_reference(x) && !revive(references_of(x))) abort_stale(call)
}

# A category in lower case is retorch's own, and gives a class. The others are the names of Python's.
warn_retorch <- function(message, category, call = user_call(), ...) {
  classes <- c(if (category == tolower(category)) paste0("retorch_warning_", category), "retorch_warning")
  warning(warningCondition(message, ..., category = category, class = classes, call = without_values(call)))
}

inform_retorch <- function(message, category = NULL) {
  rlang::inform(as_native(message), class = c(sprintf("retorch_message_%s", category), "retorch_message"))
}

light_trace <- function() {
  trace <- rlang::trace_back(bottom = parent.frame())
  trace$call <- lapply(trace$call, without_values)
  is_inner <- trace$namespace %in% "retorch" & trace$scope %in% ":::"
  trace[seq_len(max(which(!is_inner), 1L)), ]
}

# `call` with each inlined object replaced by its class, as in `<torch.Tensor>`.
without_values <- function(call, depth = 0L) {
  # parsnip puts these into its calls.
  if (rlang::is_quosure(call)) call <- rlang::quo_squash(call)
  if (is.call(call) && depth < 10L) {
    parts <- as.list(call)
    for (i in seq_along(parts)) {
      if (!is.symbol(parts[[i]]) && !is.null(parts[[i]])) parts[[i]] <- without_values(parts[[i]], depth + 1L)
    }
    return(as.call(parts))
  }
  is_light <- is.language(call) || is.pairlist(call) || (is.atomic(call) && length(call) <= 10L)
  if (is_light) call else as.name(sprintf("<%s>", class(call)[[1L]]))
}

# The call of the calling S3 method as the user wrote it: `x[1]`, not `[.torch.Tensor`(x, 1).
generic_call <- function(generic, call = sys.call(sys.parent())) {
  call[[1L]] <- as.name(generic)
  if (generic == "$" && is.character(call[[3L]])) call[[3L]] <- as.name(call[[3L]])
  call
}

# R hides the target of an assignment behind `*tmp*`, so the operator is all that can be blamed.
assignment_call <- function(generic, name = NULL) {
  target <- if (is.null(name)) call(generic, quote(x), quote(...)) else call(generic, quote(x), as.name(name))
  call("<-", target, quote(value))
}
