# The Math, Complex and Summary groups, and the statistics. R's arguments keep R's names.
# nolint start: object_name_linter.

utils::globalVariables(".Generic")

#' @export
Math.torch.Tensor <- function(x, ...) {
  result <- if (.Generic == "round" || .Generic == "signif") {
    digits <- if (...length()) ..1 else if (.Generic == "round") 0L else 6L
    helper("arrays.elementwise.round_to", x, digits, .Generic == "signif", call = generic_call(.Generic))
  } else if (.Generic == "log" && ...length()) {
    helper("arrays.elementwise.log", x, ..1, call = generic_call("log"))
  } else {
    briefly("arrays.elementwise.math_function", x, list(x, .Generic), generic_call(.Generic))
  }
  if (is.null(attr(x, "in_r")) || startsWith(.Generic, "cum")) result else with_r_class(result, x)
}

#' @export
Complex.torch.Tensor <- function(z) {
  helper("arrays.elementwise.complex_part", z, .Generic, call = generic_call(.Generic))
}

#' @export
Summary.torch.Tensor <- function(..., na.rm = FALSE) {
  parts <- list(...)
  # R has replaced the arguments of this call by their values.
  call <- call(.Generic, quote(...))
  if (.Generic %in% c("any", "all")) {
    return(helper("arrays.summaries.logical_summary", .Generic, unname(parts), na.rm, call = call) %||% NA)
  }
  if (isTRUE(na.rm)) parts <- lapply(parts, function(part) if (is.atomic(part)) part[!is.na(part)] else part)
  finite <- FALSE
  if (.Generic == "range" && "finite" %in% names(parts)) {
    finite <- parts$finite
    parts$finite <- NULL
  }
  refuse_python_arguments(parts, .Generic, call)
  helper("arrays.summaries.summary", .Generic, unname(parts), na.rm, finite, call = call)
}

# R would add `dim = 1` to the sum, or ignore it.
refuse_python_arguments <- function(arguments, generic, call) {
  named <- intersect(names(arguments), c("dim", "axis", "keepdim", "keepdims"))
  if (length(named)) {
    abort_retorch(
      "argument", sprintf("`%s()` is R's, and has no argument `%s`.", generic, named[[1L]]),
      sprintf("For PyTorch's, write `x$%s(%s = )`, where dims count from 0.", generic, named[[1L]]),
      call = call
    )
  }
}

element_test <- function(generic) {
  force(generic)
  function(x) helper("arrays.elementwise.test", x, generic, call = generic_call(generic))
}

#' @export
is.na.torch.Tensor <- element_test("is.na")
#' @export
is.nan.torch.Tensor <- element_test("is.nan")
#' @export
is.finite.torch.Tensor <- element_test("is.finite")
#' @export
is.infinite.torch.Tensor <- element_test("is.infinite")

#' @export
anyNA.torch.Tensor <- function(x, recursive = FALSE) {
  helper("arrays.elementwise.any_missing", x, call = generic_call("anyNA"))
}

#' @export
mean.torch.Tensor <- function(x, trim = 0, na.rm = FALSE, ...) {
  refuse_python_arguments(list(...), "mean", generic_call("mean"))
  helper("arrays.summaries.mean", x, trim, na.rm, call = generic_call("mean"))
}

#' @exportS3Method stats::median
median.torch.Tensor <- function(x, na.rm = FALSE, ...) {
  refuse_python_arguments(list(...), "median", generic_call("median"))
  helper("arrays.summaries.median", x, na.rm, call = generic_call("median"))
}

#' @exportS3Method stats::quantile
quantile.torch.Tensor <- function(x, probs = seq(0, 1, 0.25), na.rm = FALSE, names = TRUE, type = 7, ...) {
  call <- generic_call("quantile")
  refuse_python_arguments(list(...), "quantile", call)
  if (!isTRUE(na.rm) && anyNA(x)) {
    abort_retorch("missing_value", "`x` has missing values.", "Pass `na.rm = TRUE` to leave them out.", call = call)
  }
  ordered <- sort(x)
  # The quantiles of 1, 2, ..., n are the ranks at which those of any n values lie.
  ranks <- in_base_r(stats::quantile(seq_along(ordered), plain_values(probs), names = FALSE, type = type), call)
  helper("arrays.summaries.at_ranks", ordered, I(as.double(ranks)), call = call)
}

#' @export
sort.torch.Tensor <- function(x, decreasing = FALSE, na.last = NA, ...) {
  refuse_python_arguments(list(...), "sort", generic_call("sort"))
  if (isTRUE(list(...)$index.return)) {
    abort_retorch("argument", "A tensor has no `index.return`.", "Use `order(x)`.", call = generic_call("sort"))
  }
  helper("arrays.summaries.sort", x, decreasing, na.last, call = generic_call("sort"))
}

#' @export
scale.torch.Tensor <- function(x, center = TRUE, scale = TRUE) {
  parts <- helper("arrays.summaries.scale", x, center, scale, call = generic_call("scale"))
  structure(parts[[1L]], `scaled:center` = parts[[2L]], `scaled:scale` = parts[[3L]])
}

# nolint end

# Base R checks the arguments of `expr`, and its complaint gets retorch's class.
in_base_r <- function(expr, call) {
  withCallingHandlers(expr, error = function(error) {
    if (!inherits(error, "retorch_error")) abort_retorch("argument", conditionMessage(error), call = call)
  })
}
