# What named_parameters() and its kin give. It is a list of pairs of a name and a value, in which a name also finds its
# value. The list itself has no names, so that `for`, lapply() and Python see the pairs alone.

as_pairs <- function(x) `oldClass<-`(x, c("retorch_pairs", "list"))

new_pairs <- function(x) as_pairs(lapply(x, `oldClass<-`, c("retorch_pair", "list")))

# `for (p in net$named_parameters()) p$requires_grad <- FALSE` would otherwise do nothing.
refuse_member_of_pair <- function(name, call) {
  abort_retorch(
    "argument", sprintf("This is a pair of a name and a value, so it has no `%s`.", name),
    sprintf("Its value is `pair[[2]]`, as in `pair[[2]]$%s`. `parameters()` and its kin give the values alone.", name),
    call = call
  )
}

#' @export
`$.retorch_pair` <- function(x, name) {
  if (name %in% names(x)) .subset2(x, name) else refuse_member_of_pair(name, generic_call("$"))
}

#' @export
`$<-.retorch_pair` <- function(x, name, value) refuse_member_of_pair(name, assignment_call("$", name))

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
    text <- if (is.na(place)) "Nothing here is named `%s`." else "This would not replace `%s` in its module."
    abort_retorch(
      "argument", sprintf(text, i),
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
