# sapply() and unlist() give tensors in a list, as PyTorch's functions want. Arithmetic reads that list as the vector or
# the matrix that R would give.

simplifying <- function(f, as_columns = TRUE) {
  function(...) {
    x <- f(...)
    if (are_tensors(x)) structure(x, as_columns = as_columns, class = c("retorch_results", "list")) else x
  }
}

are_results <- function(x) are_tensors(if (inherits(x, "retorch_results")) unclass(x) else x)

simplified <- function(x) {
  if (!are_results(x)) {
    return(x)
  }
  parts <- lapply(unname(x), c)
  is_matrix <- isTRUE(attr(x, "as_columns")) && length(unique(lengths(parts))) == 1L && length(parts[[1L]]) > 1L
  do.call(if (is_matrix) cbind else c, parts)
}

#' @export
`[.retorch_results` <- function(x, ...) {
  if (...length() > 1L) call_on(`[`, c(list(simplified(x)), given(...))) else NextMethod()
}
