# The subscripts of a call to `[`, with each gap marked.
subscripts <- function(...) {
  if (...length() == 1L && !missing(..1)) {
    return(list(..1))
  }
  if (...length() == 2L) {
    return(list(if (missing(..1)) "\001gap" else ..1, if (missing(..2)) "\001gap" else ..2))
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
  indices <- subscripts(...)
  drop <- missing(drop) || !isFALSE(as.logical(drop))
  for (index in indices) {
    is_single <- is.null(attributes(index)) && length(index) == 1L && is.atomic(index) && !is.na(index)
    if (!is_single || !(is.numeric(index) || index == "\001gap")) {
      return(helper("tensors.indexing.get", x, indices, drop, call = generic_call("[")))
    }
  }
  briefly("tensors.indexing.get", x, list(x, indices, drop), generic_call("["))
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

#' A slice with computed bounds
#'
#' `pt_slice(from, to, by)` is Python's `from:to:by`. It counts from 0, leaves out `to`, and counts a negative bound
#' from the end. Use it in `x$py[...]`, and in `[` on a `Sequential` or another Python sequence. A slice with fixed
#' bounds can also be written as text, as in `x$py["1:3"]`.
#'
#' @param from,to,by Whole numbers. `NULL` leaves one open.
#' @return A Python slice.
#' @examplesIf pt_is_ready()
#' x <- torch$arange(10)
#' n <- 3
#' x$py[pt_slice(to = n)]
#' x$py[pt_slice(-n)]
#' x$py[pt_slice(1, NULL, n)]
#' @export
pt_slice <- function(from = NULL, to = NULL, by = NULL) helper("tensors.python_indexing.make_slice", from, to, by)

python_view <- function(x) structure(list(), tensor = x, class = "retorch_python_view")

python_subscripts <- function(..., call) {
  for (written in as.list(substitute(list(...)))[-1L]) {
    if (!missing(written) && rlang::is_call(written, ":")) {
      text <- deparse1(written)
      bounds <- vapply(as.list(written)[-1L], function(x) deparse1(if (rlang::is_call(x, "(")) x[[2L]] else x), "")
      is_fixed <- all(grepl("^-?[0-9]+$", bounds))
      slice <- if (is_fixed) sprintf("\"%s\"", text) else sprintf("pt_slice(%s)", toString(bounds))
      abort_retorch(
        "argument", sprintf("`%s` includes its end in R, but not in Python.", text),
        c(
          sprintf("For Python's slice, which leaves out its end, write `%s` in its place.", slice),
          sprintf("For R's numbers, with their end and counted from 0, write `c(%s)`.", text)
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
