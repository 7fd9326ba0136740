# R's half of inst/python/retorch/bridge/shortcuts.py. A call of an R function costs a twentieth of the whole here, so
# there are as few as can be.

operator <- function(symbol) {
  force(symbol)
  function(e1, e2) {
    shortcut <- the$operators[[symbol]]
    if (!is.null(shortcut) && !missing(e2) && takes_shortcut(e1) && takes_shortcut(e2)) {
      result <- py_get_item(shortcut, list(e1, e2))
      if (oldClass(result)[[1L]] == "torch.Tensor") {
        return(result)
      }
    }
    if (keeps_reticulate(parent.frame())) {
      NextMethod()
    } else if (is_foreign(e1) || (!missing(e2) && is_foreign(e2))) {
      foreign_operator(symbol, e1, e2, generic_call(symbol))
    } else if (missing(e2)) {
      invoke(NULL, "tensors.operators.unary", list(e1, symbol), generic_call(symbol))
    } else {
      invoke(NULL, "tensors.operators.binary", list(e1, e2, symbol), generic_call(symbol))
    }
  }
}

shortcut_method <- function(owner, name, shortcut) {
  method <- function(...) {
    args <- if (nargs()) list2(...) else list()
    is_plain <- !length(args) || (length(args) == 1L && is.null(names(args)) && takes_shortcut(args[[1L]]))
    if (is_plain && takes_shortcut(owner)) {
      result <- py_get_item(shortcut, c(list(owner), args))
      type <- oldClass(result)[[1L]]
      if (type != "python.builtin.NoneType") {
        return(if (type == "python.builtin.float") py_to_r(result) else result)
      }
    }
    invoke(owner, name, args, sys.call())
  }
  oldClass(method) <- "retorch_method"
  method
}
