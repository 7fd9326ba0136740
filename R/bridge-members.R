# `$`, `[[` and their kin on Python objects. Tensors share `$`, and have their own `[` in tensor-index.R.

member <- function(x, name, call) {
  value <- helper("bridge.members.attribute", x, name, call = call)
  if (!inherits(value, "retorch_method_found")) {
    return(value)
  }
  # PyTorch's own methods are the same for every object of a type, so the next `$` need not ask.
  if (unclass(value) && !inherits(x, "retorch_object")) the$methods[[oldClass(x)[[1L]]]][[name]] <- TRUE
  bridge_method(x, name)
}

object_dollar <- function(x, name) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  if (!is.null(the$methods[[oldClass(x)[[1L]]]][[name]])) {
    return(bridge_method(x, name))
  }
  member(x, name, generic_call("$"))
}

object_set_dollar <- function(x, name, value) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  helper("bridge.members.set_attribute", x, name, value, call = assignment_call("$", name))
  x
}

object_element <- function(x, i, ...) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  check_one_index(...length(), generic_call("[["))
  value <- helper("bridge.members.item", x, i, call = generic_call("[["))
  if (inherits(value, "retorch_method_found")) bridge_method(x, i) else value
}

object_set_element <- function(x, i, ..., value) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  check_one_index(...length(), assignment_call("[["))
  helper("bridge.members.set_item", x, i, value, call = assignment_call("[["))
  x
}

object_subset <- function(x, ...) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  check_one_index(...length() - 1L, generic_call("["))
  helper("bridge.members.subset", x, ..1, call = generic_call("["))
}

object_as_list <- function(x, ...) helper("bridge.members.as_list", x, call = generic_call("as.list"))

check_one_index <- function(extra, call) {
  if (extra != 0L) {
    abort_retorch(
      "argument", "This object takes one index.", "For Python's own indexing, call ``x$`__getitem__`(key)``.",
      call = call
    )
  }
}

#' @export
`$.retorch_object` <- object_dollar
#' @export
`$.torch.Tensor` <- object_dollar
#' @export
`$.torch.nn.modules.module.Module` <- object_dollar
#' @export
`$.torch.optim.optimizer.Optimizer` <- object_dollar

#' @export
`$<-.retorch_object` <- object_set_dollar
#' @export
`$<-.torch.Tensor` <- object_set_dollar
#' @export
`$<-.torch.nn.modules.module.Module` <- object_set_dollar
#' @export
`$<-.torch.optim.optimizer.Optimizer` <- object_set_dollar

#' @export
`[[.retorch_object` <- object_element
#' @export
`[[.torch.nn.modules.module.Module` <- object_element

#' @export
`[[<-.retorch_object` <- object_set_element
#' @export
`[[<-.torch.nn.modules.module.Module` <- object_set_element
#' @export
`[<-.retorch_object` <- object_set_element
#' @export
`[<-.torch.nn.modules.module.Module` <- object_set_element

#' @export
`[.retorch_object` <- object_subset
#' @export
`[.torch.nn.modules.module.Module` <- object_subset

#' @export
as.list.retorch_object <- object_as_list
#' @export
as.list.torch.nn.modules.module.Module <- object_as_list

#' @export
with.retorch_object <- function(data, expr, as = NULL, ...) {
  call <- generic_call("with")
  entered <- invoke(data, "__enter__", list(), call)
  failure <- NULL
  on.exit(helper("bridge.members.leave_context", data, failure, call = call))
  # `manager %as% name` leaves the name in attributes.
  as <- if (missing(as)) attr(data, "as") else as.character(substitute(as))
  if (!is.null(as)) assign(as, entered, envir = attr(data, "as_envir") %||% parent.frame())
  withCallingHandlers(expr, error = function(error) failure <<- paste(conditionMessage(error), collapse = "\n"))
}
