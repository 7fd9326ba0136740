operator <- function(symbol) {
  finish <- if (symbol %in% c("+", "-", "*", "/", "^", "%%", "%/%")) with_r_class else function(result, ...) result
  function(e1, e2) {
    shortcut <- the$operators[[symbol]]
    if (!is.null(shortcut) && !missing(e2) && take_shortcut(e1, e2)) {
      result <- py_get_item(shortcut, list(e1, e2))
      if (oldClass(result)[[1L]] == "torch.Tensor") {
        return(if (is.null(attr(e1, "in_r")) && is.null(attr(e2, "in_r"))) result else finish(result, e1, e2))
      }
    }
    if (keeps_reticulate(parent.frame())) {
      NextMethod()
    } else if (is_foreign(e1) || (!missing(e2) && is_foreign(e2))) {
      foreign_operator(symbol, e1, e2, generic_call(symbol))
    } else if (missing(e2)) {
      finish(invoke(NULL, "tensors.operators.unary", list(e1, symbol), generic_call(symbol)), e1)
    } else {
      for (x in list(e1, e2)) {
        if (is.object(x) && is.atomic(x)) check_operand(x, symbol, generic_call(symbol))
      }
      finish(invoke(NULL, "tensors.operators.binary", list(e1, e2, symbol), generic_call(symbol)), e1, e2)
    }
  }
}

# A tensor has only numbers, so it cannot keep what a class's own operators go by, such as times or units.
check_operand <- function(x, symbol, call) {
  if (is.factor(x)) {
    # A factor stands for its codes from 0, where R would compare its labels.
    labels <- c(`FALSE` = 0, `TRUE` = 1)[levels(x)]
    labels <- ifelse(is.na(labels), suppressWarnings(as.numeric(levels(x))), labels)
    if (any(labels != seq_along(labels) - 1L, na.rm = TRUE)) {
      abort_retorch(
        "argument", "The factor's labels are numbers or logicals, and differ from its codes, which count from 0.",
        c("For the codes, write `pt_tensor(f, like = x)`.", "For the labels, write `type.convert(f, as.is = TRUE)`."),
        call = call
      )
    }
  } else if (!inherits(x, number_classes) && has_own_arithmetic(class(x))) {
    message <- sprintf("`%s` has rules of its own for class %s, which a tensor cannot follow.", symbol, class(x)[[1L]])
    abort_retorch("dtype", message, "To pair the numbers by position, use `as.numeric()` on that side.", call = call)
  }
}

# Each operator is registered by itself: another package's `+.torch.Tensor` would beat an Ops method.

#' @export
`+.torch.Tensor` <- operator("+")
#' @export
`-.torch.Tensor` <- operator("-")
#' @export
`*.torch.Tensor` <- operator("*")
#' @export
`/.torch.Tensor` <- operator("/")
#' @export
`^.torch.Tensor` <- operator("^")
#' @export
`%%.torch.Tensor` <- operator("%%")
#' @export
`%/%.torch.Tensor` <- operator("%/%")
#' @export
`==.torch.Tensor` <- operator("==")
#' @export
`!=.torch.Tensor` <- operator("!=")
#' @export
`<.torch.Tensor` <- operator("<")
#' @export
`<=.torch.Tensor` <- operator("<=")
#' @export
`>.torch.Tensor` <- operator(">")
#' @export
`>=.torch.Tensor` <- operator(">=")
#' @export
`&.torch.Tensor` <- operator("&")
#' @export
`|.torch.Tensor` <- operator("|")

#' @export
`!.torch.Tensor` <- function(x) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  if (is_foreign(x)) {
    return(foreign_operator("!", x, call = generic_call("!")))
  }
  helper("tensors.operators.unary", x, "!", call = generic_call("!"))
}

#' @export
`%*%.torch.Tensor` <- function(x, y) {
  if (!is.null(the$operators) && take_shortcut(x, y)) {
    result <- py_get_item(the$operators[["%*%"]], list(x, y))
    if (oldClass(result)[[1L]] == "torch.Tensor") {
      return(result)
    }
  }
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  if (is_foreign(x) || is_foreign(y)) {
    return(foreign_operator("%*%", x, y, generic_call("%*%")))
  }
  invoke(NULL, "tensors.operators.product", list(x, y), generic_call("%*%"))
}

# Beside a factor, a data frame or an integer64, R would otherwise give up on the two methods.
#' @export
chooseOpsMethod.torch.Tensor <- function(x, y, mx, my, cl, reverse) {
  !inherits(y, c("retorch_lifted", "retorch_results", stand_in_classes))
}

is_foreign <- function(x) inherits(x, "python.builtin.object") && !inherits(x, "torch.Tensor")

foreign_operator <- function(symbol, e1, e2, call) {
  if (missing(e2)) {
    method <- method_of_class(symbol, e1)
    return(if (is.null(method)) helper("bridge.objects.operators.unary", e1, symbol, call = call) else method(e1))
  }
  method <- method_of_class(symbol, e1) %||% method_of_class(symbol, e2)
  if (is.null(method)) helper("bridge.objects.operators.binary", symbol, e1, e2, call = call) else method(e1, e2)
}

# An R method for the Python class itself, such as `==.torch.device`, which "retorch_object" would otherwise hide.
method_of_class <- function(symbol, x) {
  classes <- setdiff(if (is_foreign(x)) oldClass(x), c(operator_classes, "python.builtin.object"))
  for (name in if (length(classes)) paste(symbol, classes, sep = ".")) {
    method <- get0(name, globalenv(), "function") %||% baseenv()$.__S3MethodsTable__.[[name]]
    if (!is.null(method)) {
      return(method)
    }
  }
}

operator_classes <- c("retorch_object", "torch.nn.modules.module.Module")

# Other Python objects have the same methods, which leave the work to Python's own operators.
register_operators <- function() {
  symbols <- c("+", "-", "*", "/", "^", "%%", "%/%", "%*%", "==", "!=", "<", "<=", ">", ">=", "&", "|", "!")
  for (generic in c(symbols, "chooseOpsMethod")) {
    for (class in operator_classes) {
      registerS3method(generic, class, get(paste0(generic, ".torch.Tensor")), baseenv())
    }
  }
  register_stand_ins(symbols)
}
