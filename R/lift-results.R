# sapply(), unlist() and `c(NULL, x)` give tensors in a list, as PyTorch's functions want, where R would join them.
# Arithmetic reads that list as R's vector or matrix. Its length and its elements differ between the two readings, so
# one such value may be used in either way, and not in both.

# `shape` is that of R's array.
as_results <- function(x, shape = NULL, uses = NULL) {
  if (!is.list(x) || is.object(x) || !can_join(x)) {
    return(x)
  }
  structure(x, shape = shape, uses = uses %||% new.env(parent = emptyenv()), class = c("retorch_results", "list"))
}

unlisting <- function(f) function(...) as_results(f(...))

simplifying <- function(f) {
  function(x, higher = TRUE, ...) {
    x <- f(x, higher, ...)
    shapes <- if (is.list(x) && can_join(x)) unique(lapply(x, \(each) (if (higher) dim(each)) %||% length(each)))
    as_results(x, if (length(shapes) == 1L && prod(shapes[[1L]]) > 1L) c(shapes[[1L]], length(x)))
  }
}

can_join <- function(x) any_is(x, is_tensor) && !any_is(x, \(each) !is_tensor(each) && !is.numeric(each))

are_single <- function(x) !any_is(x, function(each) length(each) != 1L)

# Single numbers are the same in both readings, also in a plain list such as `c(0, sapply(...))` gives.
are_results <- function(x) {
  inherits(x, "retorch_results") || (is.list(x) && !is.object(x) && can_join(x) && are_single(x))
}

note_use <- function(x, use) {
  uses <- attr(x, "uses")
  uses[[use]] <- TRUE
  if (length(uses) > 1L && !are_single(plain_list(x))) {
    abort_retorch(
      "argument", "These tensors are used as a list, and also as the one vector or matrix that R would make of them.",
      c("For a list, use `lapply()` or `list()`.", "To join them, write `do.call(c, x)` or `do.call(cbind, x)`."),
      call = NULL
    )
  }
}

simplified <- function(x) {
  if (missing(x) || !are_results(x)) {
    return(rlang::maybe_missing(x))
  }
  note_use(x, "array")
  joined <- do.call(c.torch.Tensor, unname(plain_list(x)))
  if (is.null(dim(x))) joined else `dim<-`(joined, dim(x))
}

#' @export
length.retorch_results <- function(x) {
  # A backtrace asks by way of vctrs, also that of this very error.
  if (!is_of_retorch(parent.frame()) && environmentName(topenv(parent.frame(), NULL)) != "vctrs") note_use(x, "list")
  NextMethod()
}

#' @export
dim.retorch_results <- function(x) attr(x, "shape")

#' @export
as.list.retorch_results <- function(x, ...) {
  note_use(x, "list")
  plain_list(x)
}

#' @export
`[[.retorch_results` <- function(x, ...) as.list(x)[[...]]

#' @export
`[.retorch_results` <- function(x, ...) {
  if (...length() > 1L) {
    return(call_on(`[`, c(list(simplified(x)), given(...))))
  }
  picked <- as.list(x)[...]
  # Only R's array has an element there.
  if (any_is(picked, is.null)) note_use(x, "array")
  as_results(picked, uses = attr(x, "uses"))
}

#' @export
`[[<-.retorch_results` <- function(x, ..., value) {
  as_results(`[[<-`(as.list(x), ..., value = value), uses = attr(x, "uses"))
}

#' @export
`$<-.retorch_results` <- function(x, name, value) `[[<-`(x, name, value = value)

#' @export
`[<-.retorch_results` <- function(x, ..., value) {
  if (is.list(value) || is.null(value)) {
    return(as_results(`[<-`(as.list(x), ..., value = value), uses = attr(x, "uses")))
  }
  call_on(`[<-`, c(list(simplified(x)), given(...), list(value = value)))
}

#' @export
print.retorch_results <- function(x, ...) {
  print(plain_list(x), ...)
  invisible(x)
}
