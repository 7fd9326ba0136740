tensor_values <- function(x, generic) {
  helper("tensors.to_r.array", x, call = generic_call(generic, sys.call(sys.parent())))
}

#' @export
as.array.torch.Tensor <- function(x, ...) tensor_values(x, "as.array")

#' @export
as.matrix.torch.Tensor <- function(x, ...) {
  values <- tensor_values(x, "as.matrix")
  if (!is.matrix(values)) dim(values) <- c(length(values), 1L)
  values
}

#' @export
as.vector.torch.Tensor <- function(x, mode = "any") {
  values <- `dim<-`(tensor_values(x, "as.vector"), NULL)
  if (!inherits(values, "integer64")) {
    return(as.vector(values, mode))
  }
  # as.vector() would strip the class, and leave the bit patterns to be read as doubles.
  if (mode == "any") values else match.fun(paste0("as.", mode))(values)
}

#' @export
as.double.torch.Tensor <- function(x, ...) as.double(`dim<-`(tensor_values(x, "as.numeric"), NULL))

#' @export
as.integer.torch.Tensor <- function(x, ...) as.integer(`dim<-`(tensor_values(x, "as.integer"), NULL))

#' @export
as.logical.torch.Tensor <- function(x, ...) as.logical(`dim<-`(tensor_values(x, "as.logical"), NULL))

#' @export
dim.torch.Tensor <- function(x) {
  shape <- helper("tensors.to_r.shape", x, call = generic_call("dim"))
  shape
}

#' @export
length.torch.Tensor <- function(x) {
  if (keeps_reticulate(parent.frame())) NextMethod() else invoke(x, "numel", list(), generic_call("length"))
}
