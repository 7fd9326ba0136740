# R lists that came from a dict or a named tuple. The attribute "python" holds what R's names cannot: the types of
# the keys, a state dict's metadata, or the object whose methods `$` still reaches.

#' @export
`$.retorch_list` <- function(x, name) {
  if (name %in% names(x)) {
    return(.subset2(x, name))
  }
  value <- helper("bridge.members.list_attribute", x, name, call = generic_call("$"))
  value
}

#' @export
`[[.retorch_list` <- function(x, i, ...) {
  if (speaks_pytorch(parent.frame())) check_int_key(x, i, generic_call("[["))
  .subset2(x, i, ...)
}

# `id2label[[i]]` is the key i in Python, and the position i in R. An integer is what PyTorch's `item()` gives.
check_int_key <- function(x, i, call) {
  keys <- attr(x, "python")$int_keys
  if (!length(keys) || is.character(i)) {
    return()
  }
  spellings <- "For Python's key, write `x[[as.character(i)]]`. For R's position from 1, write `x[[as.double(i)]]`."
  if (!is.numeric(i) || isTRUE(i == 0)) {
    abort_retorch("argument", "This list was a dict with int keys, which are now its names.", spellings, call = call)
  }
  if (is.integer(i) && isTRUE(as.character(i) %in% keys) && !identical(attr(x, "names")[i], as.character(i))) {
    warn_retorch(sprintf("This takes position %d, and not the dict's key %d. %s", i, i, spellings), "position", call)
  }
}

#' @export
`[.retorch_list` <- function(x, ...) {
  structure(NextMethod(), python = attr(x, "python"), class = oldClass(x))
}

#' @export
print.retorch_list <- function(x, ...) {
  print(plain_list(x), ...)
  invisible(x)
}

#' @exportS3Method utils::str
str.retorch_list <- function(object, ...) utils::str(plain_list(object), ...)

plain_list <- function(x) `attributes<-`(x, list(names = names(x)))
