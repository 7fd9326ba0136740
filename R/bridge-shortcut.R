# R's half of inst/python/retorch/bridge/calls/shortcuts.py. A call of an R function costs a tenth of the whole here, so
# there are as few as can be.

# NULL says that the dispatcher has to be asked.
shortcut_result <- function(reply) {
  switch(oldClass(reply)[[1L]],
    torch.Tensor = ,
    torch.nn.parameter.Parameter = ,
    retorch.bridge.wire.results.Same = reply,
    python.builtin.NoneType = NULL,
    if (is.list(reply <- py_to_r(reply))) decode(reply, NULL) else reply
  )
}

# An entry point that is repeatable. `args` are encoded, and `x` is the only reference among them.
briefly <- function(path, x, args, call) {
  shortcut <- the$shortcuts[[path]]
  if (is.null(shortcut)) shortcut <- new_shortcut(path, call)
  if (is.environment(shortcut) && is_live_now(x)) {
    reply <- py_get_item(shortcut, args)
    if (oldClass(reply)[[1L]] == "torch.Tensor" || !is.null(reply <- shortcut_result(reply))) {
      return(reply)
    }
  }
  cross(NULL, path, args, NULL, call)
}

new_shortcut <- function(path, call) {
  shortcut <- helper("bridge.calls.shortcuts.for_entry_point", path, call = call)
  the$shortcuts[[path]] <- if (the$knows_references) shortcut else FALSE
}

shortcut_method <- function(owner, name, shortcut) {
  method <- function(...) {
    args <- if (nargs()) list2(...) else list()
    if (is_live_now(owner) && (!length(args) || are_plain(args))) {
      reply <- py_get_item(shortcut, list(owner, names(args), `names<-`(args, NULL)))
      if (oldClass(reply)[[1L]] == "torch.Tensor" || !is.null(reply <- shortcut_result(reply))) {
        return(reply)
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
    if (are_plain(args) && is_live_now(shortcut)) {
      reply <- py_get_item(shortcut, list(names(args), `names<-`(args, NULL)))
      if (oldClass(reply)[[1L]] == "torch.Tensor" || !is.null(reply <- shortcut_result(reply))) {
        return(reply)
      }
    }
    invoke(reference, NULL, args, sys.call())
  }
  `attributes<-`(quick, attributes(f))
}

# Whether each is a live tensor, NULL, a single number or logical, or a list of those.
are_plain <- function(args, are_nested = FALSE) {
  for (arg in args) {
    is_plain <- if (!is.null(attributes(arg))) {
      any(oldClass(arg) == "torch.Tensor") && is_live_now(arg)
    } else if (is.list(arg)) {
      !are_nested && are_plain(arg, TRUE)
    } else {
      is.null(arg) || (length(arg) == 1L && (is.double(arg) || ((is.integer(arg) || is.logical(arg)) && !is.na(arg))))
    }
    if (!is_plain) {
      return(FALSE)
    }
  }
  TRUE
}
