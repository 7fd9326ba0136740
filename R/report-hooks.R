#' retorch in R Markdown and Quarto
#'
#' Loading retorch is all the set-up that a report needs. `vignette("reports")` shows it at work.
#'
#' - In inline R code, a tensor prints as plain numbers.
#' - The chunk option `device` is the default device for that chunk, as in [pt_with_device()].
#' - What Python prints is the chunk's output, what it writes to stderr is a message, and its warnings are warnings.
#'   Colours and progress bars are dropped, and one call gives at most a million characters.
#' - `cache = TRUE` works for chunks that make or change tensors, modules, optimizers and fits.
#'
#' @section The cache:
#' A chunk that uses PyTorch is taken from the cache only if all that it reads is as it was when the chunk ran: the
#' variables that it names, those that its functions name, everything within them, and the state of the random numbers
#' that it draws. So an edit to an earlier chunk takes effect without `dependson`. The cache then brings back the
#' chunk's variables, and repeats its changes to earlier objects in place, so that a model and its optimizer stay
#' linked. The tensors that it has made come back on the CPU if their GPU is gone.
#'
#' Call [pt_seed()] before you build a model that a cached chunk trains. Otherwise it has other weights at each knit,
#' and the chunk runs each time.
#'
#' A chunk also runs at every knit, and a message says why, if it
#'
#' - leaves something that Python cannot serialise, such as a hook that is written in R or a pass over a loader;
#' - changes a setting such as the default device, or Python's global variables;
#' - is a Python chunk;
#' - reads a tensor from an earlier chunk that has a graph, which is the record that `backward()` needs.
#'
#' The cache does not keep graphs either, so a chunk runs again if a later one calls `backward()` through its tensors.
#' Of R's options, `na.action`, `contrasts` and those that your code names in `getOption()` count. Other options, files,
#' databases and the state within other packages are not watched: use knitr's option `cache.extra` for those.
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
  hook_into_cache()
  # render() puts back the hooks that it found, and the next one in this session needs these too.
  # Not by `::`, since rmarkdown may be half loaded, and be what has just loaded knitr.
  outermost <- if (isNamespaceLoaded("rmarkdown")) frames_of(get0("render", asNamespace("rmarkdown")))[1L][[1L]]
  if (!is.null(outermost)) {
    withr::defer(knitr::knit_hooks$set(hooks), outermost, "last")
    withr::defer(hook_into_cache(), outermost, "last")
  }
  join_cached_chunk()
}

# As the last of the option hooks, since another may turn the cache on.
hook_into_cache <- function() {
  hooks <- knitr::opts_hooks$get()
  knitr::opts_hooks$restore(c(hooks[names(hooks) != "label"], label = chained(hooks[["label"]])))
}

# The option `label` is always set. A hook that the user has for it runs first.
chained <- function(own) {
  if (inherits(own, "retorch_hook")) {
    return(own)
  }
  structure(function(options) cache_hook(if (is.null(own)) options else own(options)), class = "retorch_hook")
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
chunk_hook <- function(before, options) {
  if (!before) {
    hook_into_cache()
  } else if (!isFALSE(options$eval) && !is.null(the$dispatch)) {
    join_chunk()
  }
  NULL
}

# Also when Python starts in the middle of a chunk.
join_chunk <- function() {
  the$first_context <- the$first_context %||% python_context()
  adopt_bundles()
  if (!is.null(chunk_frame())) {
    previous <- helper("bridge.calls.printing.want", TRUE, call = NULL)
    after_chunk(helper("bridge.calls.printing.want", previous, call = NULL))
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
