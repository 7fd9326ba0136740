# Each operator is registered by itself: another package's `+.torch.Tensor` would beat an Ops method.
operator <- function(symbol) {
  force(symbol)
  function(e1, e2) {
    if (keeps_reticulate(parent.frame())) {
      return(NextMethod())
    }
    if (missing(e2)) {
      return(invoke(NULL, "tensors.operators.unary", list(e1, symbol), generic_call(symbol)))
    }
    invoke(NULL, "tensors.operators.binary", list(e1, e2, symbol), generic_call(symbol))
  }
}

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
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  invoke(NULL, "tensors.operators.product", list(x, y), generic_call("%*%"))
}

# Beside a factor, a data frame or an integer64, R would otherwise give up on the two methods.
#' @export
chooseOpsMethod.torch.Tensor <- function(x, y, mx, my, cl, reverse) TRUE
