tensor_values <- function(x, generic, has_gradient = TRUE) {
  # marginSums() gives R's own numbers the class of its argument.
  if (is.atomic(x)) {
    return(unclass(x))
  }
  if (has_gradient) refuse_cut_gradient(x, sys.parent())
  note_read(x, generic)
  helper("tensors.to_r.array_or_order", x, call = generic_call(generic, sys.call(sys.parent())))
}

# R data for a tensor, with one dimension as a plain vector. Anything else is left as it is.
plain_values <- function(x, call = sys.call(sys.parent())) {
  if (inherits(x, "torch.Tensor")) x <- helper("tensors.to_r.array_or_order", x, call = call)
  if (is.array(x) && length(dim(x)) == 1L) dim(x) <- NULL
  x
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
as.integer.torch.Tensor <- function(x, ...) as.integer(`dim<-`(tensor_values(x, "as.integer", FALSE), NULL))

#' @export
as.logical.torch.Tensor <- function(x, ...) {
  values <- as.logical(`dim<-`(tensor_values(x, "as.logical", FALSE), NULL))
  # ifelse() has no dispatch, and takes the shape of its result from here.
  if (identical(sys.function(sys.parent()), ifelse) && length(dim(x)) > 1L) dim(values) <- dim(x)
  values
}

#' @export
as.complex.torch.Tensor <- function(x, ...) as.complex(tensor_values(x, "as.complex"))

#' @export
as.character.torch.Tensor <- function(x, ...) {
  if (keeps_reticulate(parent.frame())) NextMethod() else as.character(as.vector(x))
}

#' @export
as.raw.torch.Tensor <- function(x) as.raw(as.integer(x))

#' @exportS3Method bit64::as.integer64
as.integer64.torch.Tensor <- function(x, ...) bit64::as.integer64(as.vector(x), ...)

#' @export
as.data.frame.torch.Tensor <- function(x, row.names = NULL, optional = FALSE, ...) { # nolint: object_name_linter.
  values <- plain_values(tensor_values(x, "as.data.frame"))
  if (inherits(values, "integer64") && !is.null(dim(values))) {
    columns <- unname(split(`dim<-`(values, NULL), (seq_along(values) - 1L) %/% nrow(values)))
    return(as.data.frame(columns, row.names, col.names = paste0("V", seq_along(columns))))
  }
  as.data.frame(values, row.names, optional, ..., nm = deparse1(substitute(x)))
}

# What order() compares.
#' @export
xtfrm.torch.Tensor <- function(x) xtfrm(as.vector(x))

#' @export
all.equal.torch.Tensor <- function(target, current, ...) all.equal(plain_values(target), plain_values(current), ...)

#' @export
names.torch.Tensor <- function(x) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  check_alive(x, generic_call("names"))
  NULL
}

#' @export
dim.torch.Tensor <- function(x) {
  shape <- briefly("tensors.to_r.shape", x, list(x), generic_call("dim"))
  if (is.list(shape)) traced_dim(shape, sys.parent()) else shape
}

#' @export
length.torch.Tensor <- function(x) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  count <- invoke(x, "numel", list(), generic_call("length"))
  # seq_along() comes here too, and needs a number. An export that may vary has none to give it anyway.
  if (!is.object(count)) count else if (!is_tensor(count) && is_users_frame(parent.frame())) as_size(count) else
    fixed_size(count)
}

# R's numerical packages ask this of what they would copy, and their own complaint names no cure.
#' @export
is.numeric.torch.Tensor <- function(x) {
  if (environmentName(topenv(parent.frame(), NULL)) %in% c("stats", "MASS")) refuse_cut_gradient(x, sys.nframe())
  FALSE
}

# outer() and diag() ask these before they look at dim().
#' @export
is.array.torch.Tensor <- function(x) !keeps_reticulate(parent.frame()) && !is.null(dim(x))

#' @export
is.matrix.torch.Tensor <- function(x) !keeps_reticulate(parent.frame()) && length(dim(x)) == 2L
