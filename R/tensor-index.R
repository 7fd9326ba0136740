# The subscripts of a call to `[`, with each gap marked.
subscripts <- function(...) {
  if (...length() == 1L && !missing(..1)) {
    return(list(..1))
  }
  frame <- environment()
  lapply(seq_len(...length()), function(i) {
    if (eval(call("missing", as.name(paste0("..", i))), frame)) "\001gap" else eval(call("...elt", i), frame)
  })
}

#' @export
`[.torch.Tensor` <- function(x, ..., drop = TRUE) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  helper("tensors.indexing.get", x, subscripts(...), !isFALSE(as.logical(drop)), call = generic_call("["))
}

#' @export
`[<-.torch.Tensor` <- function(x, ..., value) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  helper("tensors.indexing.put", x, subscripts(...), value, call = assignment_call("["))
}

#' @export
`[[.torch.Tensor` <- function(x, ...) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  helper("tensors.indexing.get_one", x, subscripts(...), call = generic_call("[["))
}

#' @export
`[[<-.torch.Tensor` <- function(x, ..., value) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  helper("tensors.indexing.put_one", x, subscripts(...), value, call = assignment_call("[["))
}

python_view <- function(x) structure(list(), tensor = x, class = "retorch_python_view")

python_subscripts <- function(..., call) {
  for (written in as.list(substitute(list(...)))[-1L]) {
    if (!missing(written) && rlang::is_call(written, ":")) {
      text <- deparse1(written)
      abort_retorch(
        "argument", sprintf("`%s` includes its end in R, but not in Python.", text),
        c(
          sprintf("For Python's slice, write it as text: `x$py[\"%s\"]`.", text),
          sprintf("For R's numbers, counted from 0, write `x$py[c(%s)]`; counted from 1, `x[%s]`.", text, text)
        ),
        call = call
      )
    }
  }
  subscripts(...)
}

#' @export
`[.retorch_python_view` <- function(x, ...) {
  indices <- python_subscripts(..., call = generic_call("["))
  helper("tensors.python_indexing.get", attr(x, "tensor"), indices, call = generic_call("["))
}

#' @export
`[<-.retorch_python_view` <- function(x, ..., value) {
  indices <- python_subscripts(..., call = assignment_call("["))
  helper("tensors.python_indexing.put", attr(x, "tensor"), indices, value, call = assignment_call("["))
  x
}

#' @export
print.retorch_python_view <- function(x, ...) {
  cat("<PyTorch's own indexing of a tensor, as in x$py[0, \"1:3\", \"...\"]>\n")
  invisible(x)
}
