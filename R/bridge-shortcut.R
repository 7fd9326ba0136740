# R's half of inst/python/retorch/bridge/shortcuts.py. A call of an R function costs a tenth of the whole here, so
# there are as few as can be.

# The result, or NULL if the dispatcher has to be asked. The references in `request` must be alive.
take_shortcut <- function(shortcut, request) {
  reply <- py_get_item(shortcut, request)
  switch(oldClass(reply)[[1L]],
    torch.Tensor = ,
    retorch.bridge.results.Same = reply,
    python.builtin.NoneType = NULL,
    decode(py_to_r(reply), NULL)
  )
}

# An entry point that is repeatable. `args` are encoded, and `x` is the only reference among them.
briefly <- function(path, x, args, call) {
  shortcut <- the$shortcuts[[path]] %||% new_shortcut(path, call)
  result <- if (is.environment(shortcut) && is_live_now(x)) take_shortcut(shortcut, args)
  if (is.null(result)) cross(NULL, path, args, NULL, call) else result
}

new_shortcut <- function(path, call) {
  shortcut <- helper("bridge.shortcuts.for_entry_point", path, call = call)
  the$shortcuts[[path]] <- if (the$knows_references) shortcut else FALSE
}

shortcut_method <- function(owner, name, shortcut) {
  method <- function(...) {
    args <- if (nargs()) list2(...) else list()
    if (is_live_now(owner) && (!length(args) || are_plain(args))) {
      result <- take_shortcut(shortcut, list(owner, names(args), `names<-`(args, NULL)))
      if (!is.null(result)) {
        return(result)
      }
    }
    invoke(owner, name, args, sys.call())
  }
  oldClass(method) <- "retorch_method"
  method
}

shortcut_function <- function(f, shortcut) {
  reference <- reference_of(f)
  quick <- function(...) {
    args <- list2(...)
    is_quick <- are_plain(args) && is_live_now(shortcut)
    result <- if (is_quick) take_shortcut(shortcut, list(names(args), `names<-`(args, NULL)))
    if (is.null(result)) invoke(reference, NULL, args, sys.call()) else result
  }
  `attributes<-`(quick, attributes(f))
}

# Whether each is a live tensor, a list of them, NULL, or a single number or logical.
are_plain <- function(args) {
  for (arg in args) {
    is_plain <- if (!is.null(attributes(arg))) {
      any(oldClass(arg) == "torch.Tensor") && is_live_now(arg)
    } else if (is.list(arg)) {
      are_tensors(arg) && are_plain(arg)
    } else {
      is.null(arg) || (length(arg) == 1L && (is.double(arg) || ((is.integer(arg) || is.logical(arg)) && !is.na(arg))))
    }
    if (!is_plain) {
      return(FALSE)
    }
  }
  TRUE
}
