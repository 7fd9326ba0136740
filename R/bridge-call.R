# Calls `target`, or its method `name`. `call` is the user's call, to be blamed; it is a
# promise that only an error or a warning forces.
invoke <- function(target, name, args, call) {
  labels <- names(args)
  if (!is.null(labels)) names(args) <- NULL
  for (i in seq_along(args)) {
    arg <- args[[i]]
    # Tensors and numbers are most arguments, and go as they are. Only primitives look, since a closure costs more.
    is_ready <- if (is.object(arg)) any(oldClass(arg) == "torch.Tensor") else is.null(attributes(arg))
    if (!is_ready || !(is.object(arg) || (is.double(arg) && length(arg) == 1L))) args[i] <- list(encode(arg, call))
  }
  cross(target, name, args, labels, call)
}

# For `args` that are encoded. `again` is a promise, and forcing it returns from here with the result of a second try.
cross <- function(target, name, args, labels, call, again = return(cross(target, name, args, labels, call))) {
  dispatch <- the$dispatch
  if (is.null(dispatch)) dispatch <- start_bridge(call)
  reply <- withCallingHandlers(
    {
      reply <- py_get_item(dispatch, list(target, name, args, labels))
      # It is NULL if a Ctrl-C has cut the call short.
      switch(c(oldClass(reply), "cut_short")[[1L]],
        torch.Tensor = ,
        torch.nn.parameter.Parameter = ,
        retorch.bridge.wire.results.Same = reply,
        python.builtin.NoneType = NULL,
        cut_short = cut_short(),
        py_to_r(reply)
      )
    },
    # It comes first so that it is not in force within the next, which makes calls of its own.
    interrupt = hold_interrupt,
    error = function(error) {
      if (the$interrupted) release_interrupt()
      # A stale reference stops the call before it reaches Python. One from knitr's cache can be revived.
      if (is_stale_error(error) && revive(references_of(list(target, args)))) again
      abort_crossing(error, call)
    }
  )
  if (the$interrupted) release_interrupt(identical(reply, no_reply), call)
  if (is.list(reply)) reply <- decode(reply, call, name)
  if (is.null(reply)) invisible(reply) else reply
}

# reticulate runs R code of its own between Python's frames, and a jump out of there crashes R. So a Ctrl-C that R
# notices during a call is held, and raised when the call is over or an R function is next called back.
hold_interrupt <- function(interrupt) {
  the$interrupted <- TRUE
  tryInvokeRestart("resume")
  the$interrupted <- FALSE
}

no_reply <- quote(no_reply)

cut_short <- function() {
  the$interrupted <- TRUE
  no_reply
}

# A handler may resume from an interrupt, but a call that was cut short has no value to go on with.
release_interrupt <- function(is_cut_short = FALSE, call = NULL) {
  the$interrupted <- FALSE
  rlang::interrupt()
  if (is_cut_short) abort_retorch("other", "The call was interrupted, and cannot be resumed.", call = call)
}

# Only `code` can be interrupted. With on.exit(), a Ctrl-C could come between two steps, or cut `cleanup` short.
with_cleanup <- function(setup, code, cleanup) {
  suspendInterrupts({
    setup
    tryCatch(allowInterrupts(code), finally = cleanup)
  })
}

# Calls a function of the Python helper, such as "tensors.indexing.get", on behalf of the calling function.
helper <- function(path, ..., call = sys.call(sys.parent())) {
  invoke(NULL, path, list(...), call)
}

# An R function that calls a Python callable through the bridge.
bridge_function <- function(reference) {
  force(reference)
  function(...) invoke(reference, NULL, list2(...), sys.call())
}

bridge_method <- function(owner, name) {
  method <- function(...) {
    if (nargs()) invoke(owner, name, list2(...), sys.call()) else cross(owner, name, list(), NULL, sys.call())
  }
  oldClass(method) <- "retorch_method"
  method
}

# The Python object behind a method, which is looked up only when someone needs it.
bound_method <- function(method, call = NULL) {
  helper("bridge.objects.members.bound_method", environment(method)$owner, environment(method)$name, call = call)
}

#' @export
r_to_py.retorch_method <- function(x, convert = FALSE) bound_method(x)

#' @export
print.retorch_method <- function(x, ...) {
  method <- bound_method(x)
  cat("<method ", environment(x)$name, ">\n", sep = "")
  documentation <- method$`__doc__`
  if (is.character(documentation)) writeLines(utils::head(strsplit(trimws(documentation), "\n\n")[[1]], 2))
  invisible(x)
}

#' @export
`$.retorch_method` <- function(x, name) member(bound_method(x), name, sys.call())

# Every module, wherever it was made, is called through the bridge.
#' @export
py_to_r_wrapper.torch.nn.modules.module.Module <- function(x) {
  reference <- reference_of(x)
  may_be_in_r <- is_r_object(x) || oldClass(x)[[1L]] == "torch.nn.modules.container.Sequential"
  function(...) {
    if (keeps_reticulate(parent.frame())) {
      x(...)
    } else if (may_be_in_r) {
      call_module(sys.function(), list2(...), sys.call(), reference)
    } else {
      invoke(reference, NULL, list2(...), sys.call())
    }
  }
}

# Whether the calling code belongs to a package that was written against reticulate and knows nothing of retorch.
keeps_reticulate <- function(frame) {
  home <- topenv(frame, NULL)
  if (!isNamespace(home)) {
    return(FALSE)
  }
  package <- environmentName(home)
  # lapply() and its kin act for whoever called them.
  if (package == "base" || package == "purrr") {
    caller <- do.call(parent.frame, list(), envir = frame)
    return(!identical(caller, frame) && keeps_reticulate(caller))
  }
  the$callers[[package]] %||% (the$callers[[package]] <- uses_only_reticulate(package))
}

uses_only_reticulate <- function(package) {
  if (package %in% c("retorch", "reticulate")) {
    return(package == "reticulate")
  }
  named <- packages_named_by(package)
  "reticulate" %in% named$imported && !"retorch" %in% unlist(named)
}

packages_named_by <- function(package, home = package) {
  the$dependencies[[package]] %||% {
    description <- if (package == "base") "" else file.path(getNamespaceInfo(home, "path"), "DESCRIPTION")
    wanted <- c("Depends", "Imports", "Suggests", "Priority", "Repository", "biocViews")
    fields <- if (file.exists(description)) read.dcf(description, wanted)[1, ]
    named_in <- function(text) unlist(strsplit(as.character(text), "[^[:alnum:].]+"))
    the$dependencies[[package]] <- list(
      imported = c(package, names(getNamespaceImports(home)), named_in(fields[1:2])),
      suggested = named_in(fields[3]), is_published = package == "base" || !all(is.na(fields[4:6]))
    )
  }
}
