# What R remembers of a module: the wrappers of its layers and its bound methods, which are dear to make. Python is
# asked each time whether the slot still holds the same thing. Its half is inst/python/retorch/bridge/objects/memo.py.

# The entry point `path`, of `x` and `index`. `make` turns a new result into what is kept.
remembered <- function(x, slot, path, index, call, make = identity) {
  memo <- memo_of(x)
  kept <- memo[[slot]]
  value <- cross(NULL, path, list(x, index, kept[[1L]]), NULL, call)
  if (!is.object(value)) {
    return(value)
  }
  switch(oldClass(value)[[1L]],
    retorch.bridge.wire.results.Same = kept[[2L]],
    retorch_to_keep = {
      kept <- list(value[[2L]], make(value[[1L]]))
      assign(slot, kept, envir = memo %||% new_memo(x))
      kept[[2L]]
    },
    value
  )
}

# `x$name` if it is a layer that R remembers, a tensor or a number. Else NULL, and the dispatcher has to be asked.
quick_member <- function(x, name) {
  reference <- attr(x, "py_object")
  kept <- memo_of(reference)[[name]]
  if (!is.null(kept)) {
    return(if (is.object(kept[[2L]]) && is.function(kept[[2L]]) && is_still(reference, name, kept[[1L]])) kept[[2L]])
  }
  if (the$knows_references && any(oldClass(x) == "torch.nn.modules.module.Module") && is_live_now(reference)) {
    path <- "bridge.objects.memo.plain_field"
    shortcut <- the$shortcuts[[path]] %||% new_shortcut(path, NULL)
    shortcut_result(py_get_item(shortcut, list(reference, name)))
  }
}

# A memo is only ever on a live reference, and only where there are shortcuts.
is_still <- function(reference, slot, key) {
  shortcut <- the$shortcuts[["bridge.objects.memo.is_still"]]
  if (is.null(shortcut)) shortcut <- new_shortcut("bridge.objects.memo.is_still", NULL)
  oldClass(py_get_item(shortcut, list(reference, slot, key)))[[1L]] == "retorch.bridge.wire.results.Same"
}

new_memo <- function(x) {
  memo <- new.env(parent = emptyenv())
  if (the$knows_references) the$memos[[rlang::obj_address(memo)]] <- attach_memo(x, memo)
  memo
}

# So that a layer which is replaced is not kept alive.
forget_members <- function(x) {
  if (is.function(x) && length(memo <- memo_of(x))) rm(list = names(memo), envir = memo)
}

forget_member <- function(x, name) {
  if (!is.null(memo <- memo_of(x))) memo[[name]] <- NULL
}

# A bound method holds the frame that its class was written in, which a full collection has to judge without it.
forget_memos <- function() {
  for (memo in still_alive(the$memos, wref_value)) rm(list = names(memo), envir = memo)
}

# Calls a module. One that is written in R, and has no hooks, need not go through Python and back.
call_module <- function(module, args, call, reference = attr(module, "py_object")) {
  for (arg in args) {
    if (!is.null(arg) && !any(oldClass(arg) == "torch.Tensor")) {
      return(invoke(reference, NULL, args, call))
    }
  }
  kept <- memo_of(reference)[["()"]]
  # A Sequential of other layers is not asked again. To go through Python is always right.
  forward <- if (!is.null(kept) && (is.logical(kept[[2L]]) || is_still(reference, "()", kept[[1L]]))) {
    kept[[2L]]
  } else {
    remembered(module, "()", "bridge.objects.memo.forward_in_r", NULL, call, function(found) as_forward(found, module))
  }
  if (is.logical(forward) || (is.list(forward) && (length(args) != 1L || !is.null(names(args))))) {
    return(invoke(reference, NULL, args, call))
  }
  if (is.list(forward)) {
    for (layer in forward) args <- list(call_module(layer, args, call))
    return(args[[1L]])
  }
  result <- if (length(args) == 1L && is.null(names(args))) forward(args[[1L]]) else call_with(forward, args)
  if (any(oldClass(result) == "torch.Tensor") || (are_tensors(result) && has_keys_or_none(result))) {
    return(result)
  }
  helper("bridge.objects.memo.as_returned", args, result, call = call)
}

has_keys_or_none <- function(x) is.null(names(x)) || (all(nzchar(names(x))) && !anyDuplicated(names(x)))

as_forward <- function(found, module) {
  if (is.object(found)) with_self(spec_of(found[[1L]])$members$forward, spec_of(found[[1L]]), module) else found
}

are_tensors <- function(x) {
  if (!is.list(x) || is.object(x)) {
    return(FALSE)
  }
  for (each in x) {
    if (!is.environment(each) || !any(oldClass(each) == "torch.Tensor")) {
      return(FALSE)
    }
  }
  length(x) > 0L
}
