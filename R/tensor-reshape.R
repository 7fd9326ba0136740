# Python moves the numbers of both kinds of value. These methods are also the rules for R arrays on the device.
moved <- function(name, path, x, ..., type = type_of(x), call = generic_call(name, sys.call(sys.parent()))) {
  if (!...length() && is_tensor(x)) {
    return(briefly("arrays.reshaping.on_tensors", x, list(path, x), call))
  }
  if (!is_lifted(x)) {
    return(helper("arrays.reshaping.on_tensors", path, x, ..., call = call))
  }
  f <- function(x) r_function(name)(x, ...)
  # The method of a class may move them in its own way.
  if (has_class(x) && name != "diff") rearranged(x, f) else with_names(compute(path, x, ..., type = type), x, f)
}

#' @export
`dim<-.torch.Tensor` <- function(x, value) {
  moved("dim<-", "arrays.reshaping.set_dim", x, value, call = quote(dim(x) <- value))
}

#' @export
t.torch.Tensor <- function(x) moved("t", "arrays.reshaping.transpose", x)

#' @export
aperm.torch.Tensor <- function(a, perm = NULL, resize = TRUE, ...) {
  if (is.character(perm) && is_lifted(a)) perm <- match(perm, names(dimnames(a)))
  moved("aperm", "arrays.reshaping.permute", a, perm, resize)
}

#' @export
rev.torch.Tensor <- function(x) moved("rev", "arrays.reshaping.reverse", x)

#' @export
diff.torch.Tensor <- function(x, lag = 1L, differences = 1L, ...) {
  refuse_python_arguments(list(...), "diff", generic_call("diff"))
  moved("diff", "arrays.reshaping.diff", x, lag, differences, type = whole_unless_double(x))
}

# nolint start: object_name_linter.

#' @export
c.torch.Tensor <- function(..., recursive = FALSE, use.names = TRUE) {
  # With plain reticulate, c() of tensors is the usual way to make a Python list of them.
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  # As for a number. append(list(), x) comes here.
  if (any(vapply(list(...), is_collection, TRUE))) {
    return(do.call(c, c(list(NULL), lapply(list(...), function(part) if (is.list(part)) part else list(part)))))
  }
  moved("c", "arrays.reshaping.join", unname(list(...)), "c", call = quote(c(...)))
}

#' @export
cbind.torch.Tensor <- function(..., deparse.level = 1) {
  moved("cbind", "arrays.reshaping.join", unname(list(...)), "cbind", call = quote(cbind(...)))
}

#' @export
rbind.torch.Tensor <- function(..., deparse.level = 1) {
  moved("rbind", "arrays.reshaping.join", unname(list(...)), "rbind", call = quote(rbind(...)))
}

# nolint end

# In the rest, base R works out the positions, and the tensor is indexed on its device.

#' @export
rep.torch.Tensor <- function(x, ...) {
  x[in_base_r(call_on(rep, c(list(seq_along(x)), read_values(list(...)))), generic_call("rep")), drop = FALSE]
}

#' @exportS3Method utils::head
head.torch.Tensor <- function(x, n = 6L, ...) {
  in_base_r(utils::head.matrix(with_dim(x), n), generic_call("head"))
}

#' @exportS3Method utils::tail
tail.torch.Tensor <- function(x, n = 6L, ...) {
  in_base_r(utils::tail.matrix(with_dim(x), n, keepnums = FALSE), generic_call("tail"))
}

#' @export
unique.torch.Tensor <- function(x, incomparables = FALSE, MARGIN = 1, ...) { # nolint: object_name_linter.
  refuse_python_arguments(list(...), "unique", generic_call("unique"))
  x <- with_dim(x)
  repeated <- in_base_r(duplicated(plain_values(x), incomparables, MARGIN = MARGIN, ...), generic_call("unique"))
  indices <- lapply(dim(x), seq_len)
  indices[[MARGIN]] <- which(!repeated)
  helper("tensors.indexing.get", x, indices, FALSE, call = generic_call("unique"))
}

# The default methods would hand a tensor back unchanged.
without_missing <- function(object, generic) {
  if (length(dim(object)) > 2L) {
    return(object)
  }
  is_missing <- read_values(is.na(object))
  rearranged(object, function(positions) generic(replace(positions, is_missing, NA)))
}

#' @exportS3Method stats::na.omit
na.omit.torch.Tensor <- function(object, ...) without_missing(object, stats::na.omit)

#' @exportS3Method stats::na.exclude
na.exclude.torch.Tensor <- function(object, ...) without_missing(object, stats::na.exclude)

with_dim <- function(x) if (is.null(dim(x))) x$reshape(1L) else x
