# Operators, mathematical functions and distributions.
# nolint start: object_name_linter.

math_functions <- c(
  "abs", "sign", "sqrt", "floor", "ceiling", "trunc", "round", "signif", "exp", "expm1", "log", "log1p", "log2",
  "log10", "cos", "sin", "tan", "cospi", "sinpi", "tanpi", "acos", "asin", "atan", "cosh", "sinh", "tanh", "acosh",
  "asinh", "atanh", "lgamma", "gamma", "digamma", "trigamma", "Re", "Im", "Mod", "Arg", "Conj",
  "cumsum", "cumprod", "cummax", "cummin"
)

# The result has the attributes `kept`, and the length of the longest operand.
elementwise <- function(name, operands, kept, type = "double", flags = list(), size = common_size(operands)) {
  if (!all(vapply(operands, is_numbers, TRUE))) not_covered("arguments that are not numbers")
  lapply(operands, require_plain_class)
  if (size == 0L) {
    return(`attributes<-`(vector(type, 0L), if (!is.null(kept[["dim"]]) && prod(kept$dim) == 0L) kept))
  }
  is_number <- vapply(operands, function(x) !is.object(x) && length(x) == 1L && !is.complex(x), TRUE)
  is_number[[1L]] <- is_number[[1L]] && !all(is_number)
  sent <- Map(function(x, is_number) if (is_number) as.double(x) else as_lifted(x), unname(operands), is_number)
  labels <- as.list(c(names(operands), names(flags)))
  result <- compute(
    "lifting.elementwise.apply", name, shape_of(kept, size), sent, labels, unname(flags),
    isTRUE(the$run$has_strong_zeros), type = type
  )
  if (isTRUE(the$run$warns_of_nan) && grepl("^[a-z]", name) && anyNA(result) && !any(vapply(operands, anyNA, TRUE))) {
    warning(simpleWarning("NaNs produced", the$run$call))
  }
  `attr<-`(result, "kept", if (length(kept)) kept)
}

# A class may have arithmetic of its own, as dates have. These have that of their numbers, as have aligned series.
number_classes <- c("integer64", "haven_labelled")

has_own_arithmetic <- function(classes) {
  methods <- outer(c("Ops", "Math", "+", "-", "*", "=="), classes, paste, sep = ".")
  any(methods %in% names(baseenv()$.__S3MethodsTable__.) | rlang::env_has(globalenv(), methods, TRUE))
}

require_plain_class <- function(x) {
  classes <- if (is_lifted(x)) attributes_of(x)[["class"]] else if (!isS4(x)) oldClass(x)
  if (length(classes) && !any(classes %in% c(number_classes, "ts")) && has_own_arithmetic(classes)) {
    not_covered(sprintf("values of class `%s`", classes[[1L]]))
  }
}

times_of <- function(x) attributes_of(x)[["tsp"]]

# R's own method decides which times and columns of two series meet.
aligned <- function(operands) {
  if (is.null(times_of(operands[[1L]])) || is.null(times_of(operands[[2L]]))) {
    return(operands)
  }
  where <- lapply(operands, positions_of)
  Map(function(x, where) taken(where, list(x), length(x)), lapply(operands, as_lifted),
      list(where[[1L]] + 0L * where[[2L]], 0L * where[[1L]] + where[[2L]]))
}

common_size <- function(operands) {
  sizes <- lengths(operands)
  if (any(sizes == 0L)) 0L else max(sizes)
}

as_operand <- function(x) if (isS4(x) || is.data.frame(x)) as_lifted(x) else x

unary <- function(name, x, type = "double", flags = list()) {
  elementwise(name, list(x), attributes_of(x), type, flags)
}

whole_unless_double <- function(...) widest_type(c("integer", vapply(list(...), type_of, "")))

operator_rule <- function(symbol) {
  rule(function(e1, e2) {
    if (missing(e2)) {
      return(if (symbol == "-") unary("negative", e1, whole_unless_double(e1)) else e1)
    }
    if (is.data.frame(e1) || is.data.frame(e2)) not_covered("a data frame, which `as.matrix()` would make numbers")
    if (!is_numbers(e1) || !is_numbers(e2)) not_covered("arguments that are not numbers")
    operands <- aligned(list(as_operand(e1), as_operand(e2)))
    type <- switch(symbol,
      `/` = ,
      `^` = "double",
      `+` = ,
      `-` = ,
      `*` = ,
      `%%` = ,
      `%/%` = whole_unless_double(operands[[1L]], operands[[2L]]),
      "logical"
    )
    elementwise(symbol, operands, joined_attributes(operands[[1L]], operands[[2L]], type == "logical"), type)
  })
}

# As ?Arithmetic describes.
joined_attributes <- function(x, y, keeps_only_shape) {
  size <- common_size(list(x, y))
  if (size %% max(min(length(x), length(y)), 1L) != 0L) {
    warning(simpleWarning("longer object length is not a multiple of shorter object length", the$run$call))
  }
  arrays <- Filter(function(each) !is.null(dim(each)), list(x, y))
  fits <- length(arrays) < 2L || identical(as.vector(dim(x)), as.vector(dim(y)))
  if (!fits || (length(arrays) == 1L && !length(arrays[[1L]]) %in% c(1L, size) && size > 0L)) {
    shown <- vapply(list(x, y), function(each) paste(dim(each) %||% length(each), collapse = " x "), "")
    message <- sprintf("The arrays are non-conformable: %s and %s.", shown[[1L]], shown[[2L]])
    abort_retorch("shape", message, "Compare the shapes with `dim()`.", call = the$run$call)
  }
  kept <- c(if (length(x) == size) attributes_of(x), if (length(y) == size) attributes_of(y))
  kept <- kept[!duplicated(names(kept))]
  if (!is.null(kept[["dim"]])) kept[["names"]] <- NULL
  is_shape <- names(kept) %in% c("dim", "dimnames", "names")
  if (keeps_only_shape && is.null(kept[["tsp"]])) kept[is_shape] else kept
}

math_rule <- function(name) {
  rule(function(x, ...) {
    keeps_type <- name %in% c("abs", "cumsum", "cummax", "cummin")
    type <- if (keeps_type && type_of(x) != "complex") whole_unless_double(x) else "double"
    if (!startsWith(name, "cum")) {
      return(unary(name, x, type))
    }
    with_attributes(compute("arrays.elementwise.math_function", x, name, type = type), list(names = names(x)))
  })
}

rounding_rule <- function(name, default) {
  rule(data = "x", function(x, digits = default, ...) {
    if (length(digits) != 1L || !is_lifted(x)) not_covered("several `digits`")
    unary(name, x, whole_unless_double(x), list(trunc(as.double(digits))))
  })
}

# The densities and their kin. Python has R's defaults, and gets the arguments that were given.
keyword_rule <- function(name) {
  original <- r_function(name)
  rule(function(...) {
    args <- given(...)
    places <- as.list(match.call(original, as.call(c(quote(f), `names<-`(as.list(seq_along(args)), names(args))))))[-1L]
    args <- without_gaps(lapply(places, function(place) rlang::maybe_missing(args[[place]])))
    ncp <- args[["ncp"]] %||% 0
    if (length(ncp) != 1L || (is_lifted(ncp) && needs_gradient(ncp)) || !isTRUE(read_values(ncp) == 0)) {
      not_covered("`ncp`")
    }
    args[["ncp"]] <- NULL
    is_flag <- names(args) %in% c("log", "lower.tail", "log.p", "expon.scaled")
    operands <- lapply(args[!is_flag], as_operand)
    flags <- lapply(read_values(args[is_flag]), function(flag) isTRUE(as.logical(flag[[1L]])))
    leader <- Find(function(x) length(x) == common_size(operands), operands)
    elementwise(name, operands, attributes_of(leader), flags = flags)
  })
}

parallel_rule <- function(name) {
  rule(data = "...", function(..., na.rm = FALSE) {
    parts <- lapply(list(...), as_operand)
    if (!all(vapply(parts, is_numbers, TRUE))) not_covered("arguments that are not numbers")
    if (sum(lengths(unique(lapply(parts, times_of))) > 0L) > 1L) not_covered("series of different times")
    kept <- if (!endsWith(name, "int") && length(parts[[1L]]) == common_size(parts)) attributes_of(parts[[1L]])
    Reduce(x = parts, function(x, y) {
      size <- common_size(parts)
      elementwise(substr(name, 1L, 4L), list(x, y), kept, whole_unless_double(x, y), list(isTRUE(na.rm)), size)
    })
  })
}

# R evaluates a branch only if the test asks for it, on which recursion relies.
lazy_ifelse <- function(eager) {
  function(test, yes, no) {
    if (is_lifted(test) && length(test) == 1L) test <- read_values(test)
    asks <- function(truth) is_on_device(test) || is_stand_in(test) || any(as.logical(test) == truth, na.rm = TRUE)
    eager(test, if (asks(TRUE)) yes else NA, if (asks(FALSE)) no else NA)
  }
}

ifelse_rule <- function() {
  rule(wrap = lazy_ifelse, function(test, yes, no) {
    if (!is_numbers(yes) || !is_numbers(no) || !length(yes) || !length(no)) not_covered("values that are not numbers")
    operands <- lapply(list(test, yes, no), as_operand)
    type <- widest_type(vapply(operands[-1L], type_of, ""))
    elementwise("ifelse", operands, attributes_of(test), type, size = length(test))
  })
}

elementwise_rules <- function() {
  operators <- c("+", "-", "*", "/", "^", "%%", "%/%", "==", "!=", "<", "<=", ">", ">=", "&", "|")
  tests <- c("is.na", "is.nan", "is.finite", "is.infinite", "!")
  several <- c(
    rules_for(helper("lifting.elementwise.names_by_keyword", call = NULL), keyword_rule),
    rules_for(c("pmin", "pmax", "pmin.int", "pmax.int"), parallel_rule), list(ifelse = ifelse_rule())
  )
  c(
    rules_for(operators, operator_rule), lapply(several, c, list(is_elementwise = TRUE)),
    rules_for(setdiff(math_functions, c("round", "signif", "log")), math_rule),
    rules_for(tests, function(name) rule(function(x) unary(name, x, "logical"))),
    list(
      round = rounding_rule("round", 0), signif = rounding_rule("signif", 6), xor = rule(borrowed(xor)),
      log = rule(function(x, base) {
        natural <- if (is_lifted(x)) unary("log", x) else log(x)
        if (missing(base)) natural else natural / log(base)
      })
    )
  )
}

# nolint end
