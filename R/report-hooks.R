#' retorch in R Markdown and Quarto
#'
#' Loading retorch is all the set-up that a report needs. `vignette("reports")` shows it at work.
#'
#' - A tensor is its numbers inline.
#' - The chunk option `device` is the default device for that chunk, as in [pt_with_device()].
#' - What Python prints is the chunk's output, what it writes to stderr is a message, and its warnings are warnings.
#'   Colours and progress bars are dropped, and one call gives at most a million characters.
#' - `cache = TRUE` keeps the Python objects in the variables that the chunk assigns, in lists and environments too, and
#'   the state of PyTorch's random numbers. They come back on the CPU if their GPU is gone.
#'
#' @section What the cache does not keep:
#' As with any R environment, a change in place to an object of an earlier chunk is lost, so make a model in the chunk
#' that trains it, or name it in `cache.vars`. The exception is a variable that shares weights with one that the chunk
#' assigns, as a model does with its optimizer or its fit: it is cached too, so that they stay linked. Use `dependson`
#' then, or a change to the earlier chunk is overruled.
#'
#' A tensor keeps its `grad`, but not the graph that led to it. What Python
#' cannot pickle, such as a module with a hook written in R, gives a warning, and is stale in the next knit.
#'
#' @examplesIf pt_is_ready() && requireNamespace("knitr", quietly = TRUE)
#' writeLines(knitr::knit(text = "The sum is `r sum(pt_tensor(1:4))`.", quiet = TRUE))
#' @name retorch_reports
NULL

hook_into_knitr <- function(...) {
  hooks <- list(device = device_hook, cache = chunk_hook)
  for (name in names(hooks)) {
    # A hook of the user's own stays.
    if (is.null(knitr::knit_hooks$get(name))) knitr::knit_hooks$set(hooks[name])
  }
  # render() puts back the hooks that it found, and the next one in this session needs these too.
  # Not by `::`, since rmarkdown may be half loaded, and be what has just loaded knitr.
  outermost <- if (isNamespaceLoaded("rmarkdown")) frames_of(get0("render", asNamespace("rmarkdown")))[1L][[1L]]
  if (!is.null(outermost)) withr::defer(knitr::knit_hooks$set(hooks), outermost, "last")
}

# knitr calls no hook after a chunk that fails, nor after it has written the cache.
after_chunk <- function(code) {
  frame <- chunk_frame()
  if (!is.null(frame)) withr::defer(code, frame)
}

device_hook <- function(before, options) {
  # Without the frame, the device could not be set back.
  if (before && !isFALSE(options$eval) && !is.null(chunk_frame())) {
    previous <- helper("devices.selection.set_default", options[["device"]], call = NULL)
    after_chunk(pt_set_device(previous))
  }
  NULL
}

# The option `cache` is always set, so this runs for every chunk.
chunk_hook <- function(before, options, envir) {
  if (isFALSE(options$eval)) {
    return(NULL)
  }
  if (before) {
    revive_for_chunk(options$code, envir)
    if (!is.null(the$dispatch)) join_chunk()
  } else if (options$cache > 0 && options$engine == "R" && isTRUE(the$knows_references)) {
    prepare_cache(options, envir)
  }
  NULL
}

# Also when Python starts in the middle of a chunk.
join_chunk <- function() {
  if (!is.null(the$cached_random_state)) {
    helper("storage.bundles.restore_random_state", the$cached_random_state, call = NULL)
    the$cached_random_state <- NULL
  }
  if (!is.null(chunk_frame())) {
    previous <- helper("bridge.printing.want", TRUE, call = NULL)
    after_chunk(helper("bridge.printing.want", previous, call = NULL))
  }
}

replay_printed <- function(runs) {
  for (run in runs) {
    if (run[[1L]] == "stdout") cat(run[[2L]]) else inform_retorch(sub("\n$", "", run[[2L]]))
  }
}

#' @exportS3Method knitr::knit_print
knit_print.torch.Tensor <- function(x, ..., inline = FALSE) {
  if (!inline) {
    return(print(x))
  }
  # knitr keeps 7 decimals, which would show 123.45 in float32 as 123.4499969.
  if (x$is_floating_point() && x$element_size() < 8L) signif(as.vector(x), 7L) else as.vector(x)
}

#' @exportS3Method knitr::knit_print
knit_print.retorch_object <- function(x, ..., inline = FALSE) if (inline) reticulate::py_str(x) else NextMethod()
