# Every private part of R, reticulate, knitr, RStudio, parallel, mirai and arrow that retorch uses. No other file names
# one. Any release may drop one. Then only the feature that needs it is lost, and the user is told so once.
# The exceptions are rules for stats' own code, in lift-series.R and scope-families.R. Without its names, that code gets
# copies.

lose_feature <- function(owner, part, feature) {
  if (!part %in% the$lost) {
    the$lost <- c(the$lost, part)
    text <- "This version of %s has no %s, so retorch goes on without %s. A newer retorch may mend that."
    inform_retorch(sprintf(text, owner, part, feature))
  }
  NULL
}

private_function <- function(package, name, feature) {
  get0(name, asNamespace(package), "function", inherits = FALSE) %||%
    lose_feature(package, paste0("`", name, "()`"), feature)
}

# R: serialize() has no hook. But just before it writes an environment it asks whether that is a namespace, by reading
# this variable, and an active binding can do its work and answer no.

set_serialise_hook <- function(env, hook) {
  name <- ".__NAMESPACE__."
  # knitr's cache turns the binding into a value.
  if (exists(name, env, inherits = FALSE) && !bindingIsActive(name, env)) rm(list = name, envir = env)
  makeActiveBinding(name, hook, env)
}

check_serialise_hook <- function() {
  sample <- new.env(parent = emptyenv())
  set_serialise_hook(sample, rlang::new_function(NULL, quote(signalCondition(asked)), rlang::env(
    baseenv(),
    asked = simpleCondition("")
  )))
  if (!tryCatch(is.null(serialize(sample, NULL)), simpleCondition = function(asked) TRUE)) {
    lose_feature("R", "hook in `serialize()`", "`saveRDS()` of later changes to a fit's model, which `pt_save()` keeps")
  }
}

# reticulate: a reference is an environment that holds the pointer `pyobj` and the flag `convert`. A callable is a
# function with such an environment as its attribute.

null_pointer <- methods::new("externalptr")

reference_of <- function(x) attr(x, "py_object") %||% x

copy_pointer <- function(from, to) assign("pyobj", .subset2(reference_of(from), "pyobj"), to)

is_converting <- function(x) isTRUE(.subset2(reference_of(x), "convert"))

# `sample` is any callable of Python's.
has_known_references <- function(sample) {
  reference <- reference_of(sample)
  is_known <- is.environment(reference) && typeof(.subset2(reference, "pyobj")) == "externalptr" &&
    is.logical(.subset2(reference, "convert"))
  if (!is_known) lose_feature("reticulate", "`pyobj`", "its quickest calls, and tensors in knitr's cache")
  is_known
}

# For a reference that is not a function. py_is_null_xptr() costs three times as much.
is_live_now <- function(x) !identical(.subset2(x, "pyobj"), null_pointer)

# Whether each is a number, or a live tensor. One function for both, since it runs for every operator.
take_shortcut <- function(x, y) {
  is_x <- if (is.environment(x)) {
    any(oldClass(x) == "torch.Tensor") && !identical(.subset2(x, "pyobj"), null_pointer)
  } else {
    is.double(x) && is.null(attributes(x)) && length(x) == 1L
  }
  is_x && if (is.environment(y)) {
    any(oldClass(y) == "torch.Tensor") && !identical(.subset2(y, "pyobj"), null_pointer)
  } else {
    is.double(y) && is.null(attributes(y)) && length(y) == 1L
  }
}

# A weak reference, since saveRDS() leaves those empty.
attach_memo <- function(x, memo) assign("memo", rlang::new_weakref(reference_of(x), memo), envir = reference_of(x))

memo_of <- function(x) {
  reference <- if (is.function(x)) attr(x, "py_object") else x
  weak <- if (is.environment(reference)) .subset2(reference, "memo")
  if (!is.null(weak)) wref_value(weak)
}

is_stale_error <- function(error) any(grepl("previous session", conditionMessage(error), fixed = TRUE))

# Whether reticulate has made this Python's environment itself, for py_require().
is_provided <- function(config) isTRUE(config$ephemeral)

# A function that says whether other threads may run Python while R runs, and gives what was said before.
thread_switch <- function() private_function("reticulate", "py_allow_threads_impl", safe_forks)

# parallel: every fork goes through mcfork(), which has no hook.

safe_forks <- "forks that are safe while a thread of Python's runs"

wrap_fork <- function(wrapper) {
  fork <- private_function("parallel", "mcfork", safe_forks)
  if (!is.null(fork)) {
    home <- asNamespace("parallel")
    rlang::env_binding_unlock(home, "mcfork")
    home$mcfork <- structure(wrapper(attr(fork, "original") %||% fork), original = attr(fork, "original") %||% fork)
    rlang::env_binding_lock(home, "mcfork")
  }
}

is_forked_child <- function(process) inherits(process, "masterProcess")

# mirai: its hooks are given one reference at a time, and are not told where a message begins. But each message is
# written within one call of a function of nanonext's, whose frame is therefore the same for all its references.

message_frame <- function() {
  is_nanonext <- function(i) identical(environment(sys.function(i)), asNamespace("nanonext"))
  innermost <- Find(is_nanonext, seq_len(sys.nframe()), right = TRUE)
  if (is.null(innermost)) {
    return(lose_feature("mirai", "call of nanonext", "sending tensors to its workers unless `pt_pack()` is used"))
  }
  sys.frame(innermost)
}

# knitr: the frames of the functions that run a chunk.

frames_of <- function(f) lapply(Filter(function(i) identical(sys.function(i), f), seq_len(sys.nframe())), sys.frame)

# The innermost, or NULL.
knitr_frame <- function(name, feature) {
  is_knitting <- isNamespaceLoaded("knitr") && isTRUE(getOption("knitr.in.progress"))
  f <- if (is_knitting) private_function("knitr", name, feature)
  if (!is.null(f)) rev(frames_of(f))[1L][[1L]]
}

chunk_frame <- function() knitr_frame("block_exec", "the chunk option `device`, and Python's output in a chunk")

# The frame in which knitr looks for a chunk's cache, and then loads it or runs the chunk. `params` has its options.
block_frame <- function() knitr_frame("call_block", "caching chunks")

# The chunk's options, once knitr has named its cache.
cached_options <- function(frame) if (!is.null(frame$params[["hash"]])) frame$params

# Calls `f` when knitr is done with the chunk, unless that failed. If it gives TRUE, knitr takes the chunk once more.
after_block <- function(frame, f) {
  code <- bquote(if (!is.null(returnValue()) && isTRUE(.(f)())) return(call_block(block)))
  do.call(on.exit, list(code, TRUE), envir = frame)
}

# The part of a chunk's cache that knitr loads at once.
cache_file <- function(options) {
  file.path(normalizePath(dirname(options$hash)), paste0(basename(options$hash), ".RData"))
}

# Without these, knitr runs the chunk. The third file stays, for the variables that it has yet to read from there.
cache_parts <- function(file) c(file, sub("RData$", "rdx", file))

# R keeps the bytes of a small lazy file by its path. It would go on reading them after the chunk has run again.
may_be_read_stale <- function(file) isTRUE(file.size(sub("RData$", "rdb", file)) <= 10 * 2^20)

# The same file of the last knit, whatever the chunk's code and options were then.
earlier_cache_file <- function(options) {
  start <- paste0(options$cache.path, options$label, "_")
  files <- list.files(dirname(start), "_[0-9a-f]{32}[.]RData$", all.files = TRUE, full.names = TRUE)
  files[sub("[0-9a-f]{32}[.]RData$", "", basename(files)) == basename(start)]
}

# The variables in the cache of which `file` is a part.
cached_variables <- function(file) {
  found <- new.env(parent = emptyenv())
  load(file, found)
  if (all(file.exists(cache_parts(file)))) lazyLoad(sub("[.]RData$", "", file), found)
  found
}

# RStudio: the function that describes a Python object in the Environment pane, which has no hook.

# `facts_of(name, parent)` gives the pane's facts, or NULL to leave the object to RStudio.
wrap_environment_pane <- function(facts_of) {
  if (!"tools:rstudio" %in% search()) {
    return()
  }
  tools <- as.environment("tools:rstudio")
  describe <- tools[[".rs.reticulate.describeObject"]]
  if (!is.function(describe) || !identical(names(formals(describe)), c("name", "parent"))) {
    return(lose_feature("RStudio", "`describeObject()`", "marking stale tensors in the Environment pane"))
  }
  tools[[".rs.reticulate.describeObject"]] <- function(name, parent) {
    facts <- facts_of(name, parent)
    if (is.null(facts)) {
      return(describe(name, parent))
    }
    c(lapply(facts, tools$.rs.scalar), list(clazz = facts$type, contents = list()))
  }
}

# arrow: a query is a list, which gains a part for each verb that needs more than one row at a time.

# The `data`, the `columns` and the `filter` of a query that has no other verb. Else NULL.
row_wise_scan <- function(query) {
  parts <- Filter(length, unclass(query))
  known <- c(".data", "selected_columns", "filtered_rows", "group_by_vars", "drop_empty_groups")
  is_known <- all(known[1:3] %in% names(parts), names(parts) %in% known)
  if (is_known && inherits(parts$.data, c("Dataset", "ArrowTabular"))) {
    list(data = parts$.data, columns = parts$selected_columns, filter = parts$filtered_rows)
  }
}

with_row_filter <- function(query, filter) `[[<-`(query, "filtered_rows", filter)
