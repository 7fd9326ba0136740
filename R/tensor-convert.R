tensor_values <- function(x, generic) {
  if (generic %in% c("as.array", "as.matrix", "as.vector", "as.numeric")) {
    copier <- copying_function(sys.parent())
    if (!is.null(copier) && needs_gradient(x)) warn_of_cut_gradient(copier$name, copier$call)
  }
  helper("tensors.to_r.array_or_order", x, call = generic_call(generic, sys.call(sys.parent())))
}

# These show values, count them or compare them, and so have no gradient to cut.
only_looks <- paste0(
  "^(as[.]|print|format|summary|paste|toString|order|sort|rank|table|factor|cut|all[.]equal|identical|match|",
  "data[.]frame|duplicated|unique|sprintf|cat$|stop|warning|message|is|which|findInterval|plot|heatmap|qq|biplot)"
)

# The outermost function of base or stats that has asked the method in `frame` for a copy, if the user has not.
copying_function <- function(frame) {
  parents <- sys.parents()
  found <- NULL
  while (parents[[frame]] > 0L && parents[[frame]] < frame) {
    f <- sys.function(frame <- parents[[frame]])
    package <- package_of(f)
    if (package %in% c("graphics", "grDevices", "utils")) {
      return(NULL)
    }
    if (!package %in% c("base", "stats")) break
    name <- own_name(f, deparse(sys.call(frame)[[1L]])[[1L]], package)
    if (name %in% c(pure_passing, impure_passing, "lapply", "Map", "do.call", "eval", "with", "tryCatch", "sapply", "vapply", "mapply", "rapply", "Reduce", "Filter", "Find", "Position")) break
    found <- list(name = sub("[.]default$", "", name), call = sys.call(frame))
  }
  if (!is.null(found) && (found$name == "as.list" || !grepl(only_looks, found$name))) found
}

warn_of_cut_gradient <- function(name, call) {
  message <- sprintf("`%s()` has copied a tensor to R, so no gradient flows through its result.", name)
  cure <- if (name == "as.list") {
    "To keep the gradient, apply over `x$unbind()`, or run the code with `pt_lift()`."
  } else if (name %in% names(lift_rules())) {
    "To keep the gradient, run the code with `pt_lift()`, or in a module's method."
  } else {
    "`?pt_lift` lists the functions that can keep it."
  }
  warn_retorch(paste(message, cure, "If a copy is meant, pass `as.array(x)`."), "gradient", call)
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
as.integer.torch.Tensor <- function(x, ...) as.integer(`dim<-`(tensor_values(x, "as.integer"), NULL))

#' @export
as.logical.torch.Tensor <- function(x, ...) {
  values <- as.logical(`dim<-`(tensor_values(x, "as.logical"), NULL))
  # ifelse() has no dispatch, and takes the shape of its result from here.
  if (identical(sys.function(sys.parent()), ifelse) && length(dim(x)) > 1L) dim(values) <- dim(x)
  values
}

#' @export
as.complex.torch.Tensor <- function(x, ...) as.vector(x, "complex")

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
  values <- plain_values(x)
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
  shape
}

#' @export
length.torch.Tensor <- function(x) {
  if (keeps_reticulate(parent.frame())) NextMethod() else invoke(x, "numel", list(), generic_call("length"))
}

# outer() and diag() ask these before they look at dim().
#' @export
is.array.torch.Tensor <- function(x) !keeps_reticulate(parent.frame()) && !is.null(dim(x))

#' @export
is.matrix.torch.Tensor <- function(x) !keeps_reticulate(parent.frame()) && length(dim(x)) == 2L
