# The subscripts of a call to `[`, with each gap marked.
subscripts <- function(...) {
  frame <- environment()
  lapply(seq_len(...length()), function(i) {
    if (eval(call("missing", as.name(paste0("..", i))), frame)) "<empty>" else eval(call("...elt", i), frame)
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
