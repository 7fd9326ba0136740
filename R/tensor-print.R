#' @export
print.torch.Tensor <- function(x, ...) {
  preview <- helper("tensors.preview.corner", x, call = generic_call("print"))
  writeLines(preview$header)
  values <- preview$values
  if (!is.null(values)) {
    if (length(dim(values)) == 1L) dim(values) <- NULL
    if (is.character(values)) print(noquote(values), ...) else print(values, ...)
    if (length(values) < preview$total) {
      total <- with_commas(preview$total)
      cat("... showing ", length(values), " of ", total, " values; as.array() gives them all\n", sep = "")
    }
  }
  invisible(x)
}

#' @export
format.torch.Tensor <- function(x, ...) {
  if (keeps_reticulate(parent.frame())) NextMethod() else format(plain_values(x), ...)
}

#' @exportS3Method utils::str
str.torch.Tensor <- function(object, ...) {
  # RStudio calls this unasked, on a restored list too.
  if (is_stale_for_good(object)) {
    return(cat(" ", stale_label, "\n", sep = ""))
  }
  preview <- helper("tensors.preview.first_values", object, call = generic_call("str"))
  values <- if (!is.null(preview$values)) trimws(format(preview$values, digits = 3L))
  cat("", preview$header, values, if (length(values) < preview$total) "...")
  cat("\n")
}

#' @export
summary.torch.Tensor <- function(object, ...) summary(plain_values(object), ...)

#' @export
plot.torch.Tensor <- function(x, y = NULL, ..., xlab = NULL, ylab = NULL) {
  written <- c(deparse1(substitute(x)), deparse1(substitute(y)))
  x <- plain_values(x)
  y <- plain_values(y)
  labels <- if (!is.null(y)) written else if (NCOL(x) == 1L) c("Index", written[[1L]]) else
    paste0(written[[1L]], c("[,1]", "[,2]"))
  plot(x, y, ..., xlab = xlab %||% labels[[1L]], ylab = ylab %||% labels[[2L]])
}
