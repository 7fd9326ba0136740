#' Make a tensor from R data
#'
#' A tensor is an array that PyTorch holds, and its dtype is the type of its elements. The data is always copied, so
#' nothing done to the tensor can change the R object.
#'
#' | R | dtype |
#' |---|---|
#' | double | PyTorch's default float, which starts as float32 |
#' | integer, integer64 | int64 |
#' | logical | bool |
#' | complex | complex64, or complex128 where the float is float64 |
#' | raw | uint8 |
#' | factor | int64 codes that count from 0 |
#'
#' A single value gives a tensor with no dimensions; write `I(x)` to keep a vector of length one. A numeric data
#' frame gives a matrix, a sparse Matrix a sparse COO tensor, and a list of equal vectors one row for each. Names and
#' dimnames are dropped: a tensor has none.
#'
#' `NA` becomes `NaN` in a float dtype. In any other it is an error that gives its position, as is a value outside
#' the dtype's range. A value too large for a float dtype becomes `Inf`, with a warning. An integer dtype cuts
#' fractions off, as `as.integer()` does. Timestamps and identifiers that float32 would round are an error, unless
#' `dtype` is given: see `vignette("meaning")`.
#'
#' @param x A vector, array, data frame, sparse Matrix, list or tensor.
#' @param dtype A dtype, as a name such as `"float64"` or as `torch$float64`.
#' @param device A device: see [pt_device()]. With `NULL`, the default that [pt_set_device()] sets; a tensor's copy
#'   stays on its device.
#' @param requires_grad Whether `backward()` should compute derivatives with respect to the tensor.
#' @param like A tensor or a module whose device and float dtype are used, unless `device` or `dtype` is given.
#' @return A tensor.
#' @examplesIf pt_is_ready()
#' pt_tensor(matrix(1:6, 2))
#' pt_tensor(c(0.1, NA), dtype = "float64", device = "auto")
#' pt_tensor(factor(c("b", "a", "b")))
#' @export
pt_tensor <- function(x, dtype = NULL, device = NULL, requires_grad = FALSE, like = NULL) {
  made <- helper("tensors.creation.tensor", x, dtype, device, requires_grad, like)
  if (is.atomic(x) || is.null(scope_around(parent.frame()))) made else refusing_copy(made, values_in(x, is_tensor))
}

#' Make a tensor of a given shape
#'
#' Zeros, ones, one value throughout, uniform numbers from 0 to 1, standard normal numbers, or an identity matrix.
#'
#' @param ... The shape, as `4, 4` or `c(4, 4)`. `pt_eye()` takes one size or two.
#' @param value The value to fill with. Its type gives the dtype, as in [pt_tensor()].
#' @param like A tensor whose shape, dtype and device are used where they are not given, or a module for its device
#'   and float dtype. Random numbers are always floats.
#' @inheritParams pt_tensor
#' @return A tensor.
#' @examplesIf pt_is_ready()
#' x <- pt_randn(2, 3, device = "auto")
#' pt_zeros(like = x)
#' pt_ones(3) + pt_rand(3)
#' pt_full(c(2, 2), value = 7)
#' pt_eye(3, dtype = "int64")
#' @export
pt_zeros <- function(..., dtype = NULL, device = NULL, requires_grad = FALSE, like = NULL) {
  create("zeros", list2(...), NULL, dtype, device, requires_grad, like)
}

#' @rdname pt_zeros
#' @export
pt_ones <- function(..., dtype = NULL, device = NULL, requires_grad = FALSE, like = NULL) {
  create("ones", list2(...), NULL, dtype, device, requires_grad, like)
}

#' @rdname pt_zeros
#' @export
pt_full <- function(..., value, dtype = NULL, device = NULL, requires_grad = FALSE, like = NULL) {
  sizes <- list2(...)
  if (missing(value)) {
    # PyTorch's order, pt_full(c(2, 3), 7), is read only where it cannot be a shape.
    if (length(sizes) != 2L || length(sizes[[1L]]) < 2L) {
      abort_retorch("argument", "`value` is missing.", "Name it, as in `pt_full(2, 3, value = 7)`.", call = sys.call())
    }
    value <- sizes[[2L]]
    sizes <- sizes[1L]
  }
  create("full", sizes, value, dtype, device, requires_grad, like)
}

#' @rdname pt_zeros
#' @export
pt_rand <- function(..., dtype = NULL, device = NULL, requires_grad = FALSE, like = NULL) {
  create("rand", list2(...), NULL, dtype, device, requires_grad, like)
}

#' @rdname pt_zeros
#' @export
pt_randn <- function(..., dtype = NULL, device = NULL, requires_grad = FALSE, like = NULL) {
  create("randn", list2(...), NULL, dtype, device, requires_grad, like)
}

#' @rdname pt_zeros
#' @export
pt_eye <- function(..., dtype = NULL, device = NULL, requires_grad = FALSE, like = NULL) {
  create("eye", list2(...), NULL, dtype, device, requires_grad, like)
}

create <- function(how, sizes, ..., call = sys.call(sys.parent())) {
  unknown <- setdiff(names(sizes), c("", "size"))
  if (length(unknown)) {
    abort_retorch(
      "argument", sprintf("There is no argument `%s`.", unknown[[1L]]),
      "The sizes take no names, and the other arguments need theirs in full.",
      call = call
    )
  }
  if (any_is(c(sizes, list(...)), is_proxy)) {
    return(call_traced(how, create, list(how, sizes, ..., call = NULL)))
  }
  helper("tensors.creation.create", how, unname(sizes), ..., call = call)
}

#' Seed every random number generator
#'
#' `pt_seed()` seeds R, Python, NumPy, and PyTorch on every device. `set.seed()` is enough for [pt_fit()] and
#' [pt_sample()], which take their seed from R's random numbers, but not for a layer or a random tensor that you make
#' yourself.
#'
#' @param seed A whole number that fits an R integer.
#' @return `seed`, invisibly.
#' @examplesIf pt_is_ready()
#' pt_seed(1)
#' pt_randn(2)
#' @export
pt_seed <- function(seed) {
  seed <- helper("tensors.creation.seed", seed)
  set.seed(seed)
  invisible(seed)
}
