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
  helper("tensors.operators.unary", x, "!", call = generic_call("!"))
}

#' @export
`%*%.torch.Tensor` <- function(x, y) {
  if (!is.null(the$operators) && takes_shortcut(x) && takes_shortcut(y)) {
    result <- py_get_item(the$operators[["%*%"]], list(x, y))
    if (oldClass(result)[[1L]] == "torch.Tensor") {
      return(result)
    }
  }
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  invoke(NULL, "tensors.operators.product", list(x, y), generic_call("%*%"))
}

# Beside a factor, a data frame or an integer64, R would otherwise give up on the two methods.
#' @export
chooseOpsMethod.torch.Tensor <- function(x, y, mx, my, cl, reverse) TRUE
