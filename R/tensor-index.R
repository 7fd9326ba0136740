# `[`, `[[` and their assignments. Python resolves the subscripts of both kinds of value. What it refuses of a tensor,
# base R works out for an R array on the device, by positions.

# The subscripts of a call to `[` for Python, with each gap marked.
subscripts <- function(...) {
  if (...length() == 1L && !missing(..1)) {
    return(list(..1))
  }
  if (...length() == 2L) {
    return(list(if (missing(..1)) "\001gap" else ..1, if (missing(..2)) "\001gap" else ..2))
  }
  gaps_marked(given(...))
}

gaps_marked <- function(indices) replace(unname(indices), vapply(indices, rlang::is_missing, TRUE), "\001gap")

# Only a tensor that a rule has made has names.
is_by_name <- function(x, ...) !is.null(attr(x, "in_r")) && any_is(given(...), is.character)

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
      if (is_by_name(x, ...)) {
        return(subset_data("[", x, given(..., drop = drop), generic_call("[")))
      }
      return(helper("tensors.indexing.get", x, for_tensor(indices), drop, call = generic_call("[")))
    }
  }
  briefly("tensors.indexing.get", x, list(x, indices, drop), generic_call("["))
}

#' @export
`[[.torch.Tensor` <- function(x, ...) {
  if (keeps_reticulate(parent.frame())) {
    NextMethod()
  } else if (is_by_name(x, ...)) {
    subset_data("[[", x, given(...), generic_call("[["))
  } else {
    helper("tensors.indexing.get_one", x, for_tensor(subscripts(...)), call = generic_call("[["))
  }
}

#' @export
`[<-.torch.Tensor` <- function(x, ..., value) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  name <- if (.Generic == "[<-") "[" else "[["
  indices <- for_tensor(subscripts(...))
  if (is_by_name(x, ...)) indices <- list(c(subset_data(name, positions_of(x), given(...), assignment_call(name))))
  changed <- helper("tensors.indexing.put", x, indices, value, name == "[[", call = assignment_call(name))
  `attr<-`(changed, "in_r", attr(x, "in_r"))
}

#' @export
`[[<-.torch.Tensor` <- `[<-.torch.Tensor`

#' @export
`[.retorch_lifted` <- function(x, ...) subset_data(.Generic, x, given(...), generic_call(.Generic))

#' @export
`[[.retorch_lifted` <- `[.retorch_lifted`

# `[` or `[[` as base R reads it. `x`, or any of `indices`, may be on the device.
subset_data <- function(name, x, indices, call = sys.call(sys.parent())) {
  if (!is.null(the$record$give_up) && !is.null(picked <- gathered(name, x, indices))) {
    return(picked)
  }
  indices <- read_subscripts(indices, call)
  subset <- function(x) call_on(baseenv()[[name]], c(list(x), indices))
  if (!is_on_device(x)) {
    return(subset(x))
  }
  drop <- !isFALSE(as.logical(indices[["drop"]]))
  if (is_tensor(x)) {
    picked <- in_base_r(rearranged(x, subset), call)
    return(if (drop && length(picked) == 1L) picked[[1L]] else picked)
  }
  if (is.null(the$run)) local_run(list(x))
  if (is_sparse(x)) {
    return(sparse_moved(subset, list(x)))
  }
  along <- indices[rlang::names2(indices) != "drop"]
  is_block <- name == "[" && length(along) == max(1L, length(dim(x))) && !has_class(x)
  block <- if (is_block && !any_is(along, is.character)) {
    helper("tensors.indexing.plain_block", tensor_of(x), gaps_marked(along), call = call)
  }
  if (is.null(block)) {
    return(rearranged(x, subset))
  }
  with_names(compute("tensors.indexing.pick", x, block, drop, type = type_of(x)), x, subset)
}

read_subscripts <- function(indices, call) {
  indices <- with_fixed_sizes(indices)
  for (index in values_in(indices, is_tensor)) helper("tensors.subscripts.check_mask", index, call = call)
  read_values(indices, "[")
}

# An R array on the device counts from 1, so it must not reach a tensor as a tensor.
for_tensor <- function(indices) {
  indices <- with_fixed_sizes(indices)
  if (has_arrays()) map_values(indices, read_values) else indices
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
