# What named_parameters() and its kin give. It is a list of pairs of a name and a value, in which a name also finds its
# value. The list itself has no names, so that `for`, lapply() and Python see the pairs alone.

as_pairs <- function(x) `oldClass<-`(x, c("retorch_pairs", "list"))

#' @export
names.retorch_pairs <- function(x) vapply(unclass(x), function(pair) if (is.list(pair)) pair[[1L]] else "", "")

#' @export
`names<-.retorch_pairs` <- function(x, value) `names<-`(unclass(x), value)

#' @export
`[[.retorch_pairs` <- function(x, i, ...) {
  if (rlang::is_string(i)) unclass(x)[match(i, names(x))][[1L]][[2L]] else unclass(x)[[i, ...]]
}

#' @export
`$.retorch_pairs` <- function(x, name) x[[name]]

#' @export
`[.retorch_pairs` <- function(x, i) {
  as_pairs(if (missing(i)) x else unclass(x)[if (is.character(i)) match(i, names(x)) else i])
}

#' @export
`[[<-.retorch_pairs` <- function(x, i, value) {
  pairs <- unclass(x)
  if (!rlang::is_string(i)) {
    pairs[[i]] <- value
    return(if (is.null(value) || (is.list(value) && rlang::is_string(value[[1L]]))) as_pairs(pairs) else pairs)
  }
  place <- match(i, names(x))
  # `x[["weight"]]$requires_grad <- FALSE` ends by assigning the parameter back.
  if (is.na(place) || !(is.null(value) || identical(value, x[[i]]))) {
    abort_retorch(
      "argument", sprintf(if (is.na(place)) "Nothing here is named `%s`." else "This would not replace `%s` in its module.", i),
      "`names()` lists them. Change a parameter in place, as with `$copy_()`, or assign to the layer that holds it.",
      call = assignment_call("[[")
    )
  }
  if (is.null(value)) x[-place] else x
}

#' @export
`$<-.retorch_pairs` <- function(x, name, value) `[[<-`(x, name, value = value)

#' @export
as.list.retorch_pairs <- function(x, ...) unclass(x)

#' @export
print.retorch_pairs <- function(x, ...) {
  print(unclass(x), ...)
  invisible(x)
}

#' @exportS3Method utils::str
str.retorch_pairs <- function(object, ...) utils::str(unclass(object), ...)
