# R lists that came from a dict or a named tuple. The attribute "python" holds what R's names cannot, if anything: the
# types of the keys, a state dict's metadata, or the object whose methods `$` still reaches.

#' @export
`$.retorch_list` <- function(x, name) {
  if (name %in% names(x)) {
    return(.subset2(x, name))
  }
  if (is.null(attr(x, "python")) && !name %in% c("keys", "values", "items", "get", "copy")) {
    return(.subset2(x, name, exact = FALSE))
  }
  value <- helper("bridge.objects.members.list_attribute", x, name, call = generic_call("$"))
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

plain_list <- function(x) `attributes<-`(x, list(names = attr(x, "names")))

# Every list that has come from Python prints and compares as a list of R's own.

#' @export
print.retorch_list <- function(x, ...) {
  print(plain_list(all_unlinked(x)), ...)
  invisible(x)
}
#' @export
print.retorch_live <- print.retorch_list
#' @export
print.retorch_pair <- print.retorch_list
#' @export
print.retorch_pairs <- print.retorch_list

#' @exportS3Method utils::str
str.retorch_list <- function(object, ...) utils::str(plain_list(all_unlinked(object)), ...)
#' @exportS3Method utils::str
str.retorch_live <- str.retorch_list
#' @exportS3Method utils::str
str.retorch_pairs <- str.retorch_list

#' @export
all.equal.retorch_list <- function(target, current, ...) {
  all.equal.list(all_unlinked(target), all_unlinked(current), ...)
}
#' @export
all.equal.retorch_live <- all.equal.retorch_list

#' @exportS3Method waldo::compare_proxy
compare_proxy.retorch_list <- function(x, path) list(object = all_unlinked(x), path = path)
#' @exportS3Method waldo::compare_proxy
compare_proxy.retorch_live <- compare_proxy.retorch_list
#' @exportS3Method waldo::compare_proxy
compare_proxy.retorch_pair <- compare_proxy.retorch_list
#' @exportS3Method waldo::compare_proxy
compare_proxy.retorch_pairs <- compare_proxy.retorch_list
