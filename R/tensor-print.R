#' @export
print.torch.Tensor <- function(x, ...) {
  preview <- helper("tensors.preview.corner", x, call = generic_call("print"))
  writeLines(preview$header)
  values <- preview$values
  if (!is.null(values)) {
    if (length(dim(values)) == 1L) dim(values) <- NULL
    if (is.character(values)) print(noquote(values), ...) else print(values, ...)
    if (length(values) < preview$total) {
      total <- format(preview$total, big.mark = ",", scientific = FALSE)
      cat("... showing ", length(values), " of ", total, " values; as.array() gives them all\n", sep = "")
    }
  }
  invisible(x)
}
