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
