# Summaries, functions that apply others, and the linear algebra that tensors have as well.
# nolint start: object_name_linter.

group_summaries <- c("sum", "prod", "min", "max", "range")

group_summary_rule <- function(name) {
  rule(data = "...", gives_number = name != "range", function(..., na.rm = FALSE, finite = FALSE) {
    parts <- Filter(Negate(is.null), list(...))
    if (!all(vapply(parts, is_numbers, TRUE))) not_covered("values that are not numbers")
    parts <- lapply(unname(parts), as_lifted)
    type <- if (name == "prod") "double" else do.call(whole_unless_double, parts)
    compute("arrays.summaries.summary", name, parts, isTRUE(na.rm), isTRUE(finite), type = type)
  })
}

# The answer is R's own, since it mostly decides a branch.
logical_summary_rule <- function(name) {
  rule(data = "...", function(..., na.rm = FALSE) {
    decisive <- name == "any"
    each <- lapply(list(...), function(x) {
      if (!is_lifted(x)) {
        return(x)
      }
      found <- read_values(compute("lifting.arrays.any_of", x, decisive, type = "logical"))
      if (found[[1L]]) decisive else if (found[[2L]]) NA else !decisive
    })
    call_on(r_function(name), c(each, list(na.rm = na.rm)))
  })
}

extreme_rule <- function(is_largest) {
  rule(function(x) {
    place <- as.integer(sum(read_values(compute("lifting.arrays.place_of_extreme", x, is_largest)) * c(65536, 1)))
    `names<-`(place[place > 0L], names(x)[place])
  })
}

margin_rule <- function(name) {
  is_by_row <- startsWith(name, "row")
  rule(data = "x", heavy = TRUE, reading = if (is_by_row) "down" else "along", function(x, na.rm = FALSE, dims = 1L) {
    if (length(dim(x)) < 2L || !dims %in% seq_len(length(dim(x)) - 1L)) {
      hint <- "`x[, j, drop = FALSE]` stays a matrix."
      abort_retorch("shape", "`x` must be an array with more dimensions than `dims`.", hint, call = the$run$call)
    }
    margins <- if (is_by_row) seq_len(dims) else -seq_len(dims)
    summarised(as_lifted(x), margins, dims, is_by_row, if (endsWith(name, "Sums")) "sum" else "mean", isTRUE(na.rm))
  })
}

summarised <- function(x, margins, dims, is_by_row, name, na.rm = FALSE) {
  sizes <- as.integer(c(prod(dim(x)[seq_len(dims)]), prod(dim(x)[-seq_len(dims)])))
  result <- compute("lifting.arrays.along", x, sizes[[1L]], sizes[[2L]], is_by_row, name, na.rm)
  labels <- dimnames(x)[margins]
  is_array <- length(dim(x)[margins]) > 1L
  with_attributes(result, if (is_array) list(dim = dim(x)[margins], dimnames = labels) else list(names = labels[[1L]]))
}

lifted_rowsum <- function(x, group, reorder = TRUE, na.rm = FALSE, ...) {
  if (length(group) != NROW(x)) {
    message <- sprintf("`group` has %d values, for %d rows.", length(group), NROW(x))
    abort_retorch("shape", message, call = the$run$call)
  }
  groups <- if (reorder) sort(unique(group), na.last = TRUE) else unique(group)
  index <- device_index(match(group, groups))
  sums <- compute("lifting.arrays.group_sums", as_lifted(x), index, length(groups), isTRUE(na.rm))
  with_attributes(sums, list(dimnames = list(as.character(groups), colnames(x))))
}

lifted_sort <- function(x, decreasing = FALSE, na.last = NA, ...) {
  if (isTRUE(list(...)$index.return)) not_covered("`index.return`")
  if (!is.null(names(x))) {
    return(x[order(read_values(x), decreasing = decreasing, na.last = na.last)])
  }
  compute("arrays.summaries.sort", x, decreasing, na.last, type = type_of(x))
}

lifted_quantile <- function(x, probs = seq(0, 1, 0.25), na.rm = FALSE, names = TRUE, type = 7, ...) {
  if (!is_lifted(x) || needs_gradient(probs)) not_covered("`probs`")
  if (!na.rm && anyNA(x)) not_covered("missing values")
  ordered <- lifted_sort(with_attributes(x, list(dim = NULL)))
  ranks <- stats::quantile(seq_along(ordered), read_values(probs), names = names, type = type, ...)
  with_attributes(compute("arrays.summaries.at_ranks", ordered, I(as.double(ranks))), attributes(ranks))
}

lifted_scale <- function(x, center = TRUE, scale = TRUE) {
  x <- as.matrix(as_lifted(x))
  each <- lapply(list(center, scale), function(by) if (is.logical(by)) by else as_lifted(by))
  parts <- compute("arrays.summaries.scale", x, each[[1L]], each[[2L]])
  used <- Map(parts[-1L], list(center, scale), f = function(part, by) {
    if (isTRUE(by)) with_attributes(part, list(names = colnames(x))) else if (!isFALSE(by)) by
  })
  with_attributes(parts[[1L]], list(dimnames = dimnames(x), `scaled:center` = used[[1L]], `scaled:scale` = used[[2L]]))
}

summary_rules <- function() {
  in_plain_r <- c("prop.table", "proportions", "marginSums", "mad", "IQR", "dmultinom", "cov.wt", "convolve")
  c(
    rules_for(group_summaries, group_summary_rule), rules_for(c("any", "all"), logical_summary_rule),
    rules_for(c("rowSums", "colSums", "rowMeans", "colMeans"), margin_rule),
    rules_for(in_plain_r, borrowing),
    list(
      anyNA = rule(function(x, ...) read_values(compute("lifting.arrays.any_of", x, TRUE, type = "logical")[2L])),
      which.max = extreme_rule(TRUE), which.min = extreme_rule(FALSE),
      which = rule(data = NULL, function(x, arr.ind = FALSE, useNames = TRUE) which(x, arr.ind, useNames)),
      mean = rule(data = "x", gives_number = TRUE, function(x, trim = 0, na.rm = FALSE, ...) {
        compute("arrays.summaries.mean", as_lifted(x), trim, na.rm)
      }),
      median = rule(data = "x", function(x, na.rm = FALSE, ...) compute("arrays.summaries.median", x, na.rm)),
      weighted.mean = rule(borrowed(utils::getS3method("weighted.mean", "default", envir = asNamespace("stats")))),
      rowsum = rule(lifted_rowsum, "x"), sort = rule(lifted_sort, "x"),
      quantile = rule(lifted_quantile, c("x", "probs")), scale = rule(lifted_scale, heavy = TRUE)
    )
  )
}

# One call for each row would be slow, so the common summaries of a matrix take one in all.
lifted_apply <- function(X, MARGIN, FUN, ..., simplify = TRUE) {
  FUN <- overrides$match.fun(FUN)
  name <- the$rule_names[[original_of(FUN)]] %||% ""
  is_common <- name %in% c("sum", "mean", "prod", "min", "max", "sd", "var") && !...length() && isTRUE(simplify)
  if (is_common && is_lifted(X) && is.matrix(X) && length(X) && is.numeric(MARGIN) && isTRUE(MARGIN %in% 1:2)) {
    return(summarised(X, MARGIN, 1L, MARGIN == 1L, name))
  }
  borrowed(apply)(X, read_values(MARGIN), FUN, ..., simplify = simplify)
}

reading_of_apply <- function(args) {
  given <- call_on(function(X, MARGIN, ...) list(dims = length(dim(X)), margins = read_values(MARGIN)), args)
  is_last <- isTRUE(given$margins == given$dims)
  if (all(given$margins == seq_along(given$margins))) "down" else if (is_last) "along" else "either"
}

lifted_vapply <- function(X, FUN, FUN.VALUE, ..., USE.NAMES = TRUE) {
  FUN <- overrides$match.fun(FUN)
  results <- overrides$lapply(X, FUN, ...)
  if (is.character(X) && is.null(names(X))) names(results) <- X
  template <- read_values(FUN.VALUE)
  if (!holds(results, is_on_device) || !is.atomic(template)) {
    return(vapply(results, identity, template, USE.NAMES = USE.NAMES))
  }
  joined <- function(x) rearranged(x, \(parts) vapply(parts, identity, template + 0, USE.NAMES = USE.NAMES))
  if (is.null(the$run) || holds(results, is_tensor)) local_run(values_in(results, is_on_device))
  if (holds(results, is_tensor)) rule_on_tensors(rule(joined), list(results)) else joined(results)
}

# The function may give lifted values where the data is R's, so these always run over the rules.
applying_rules <- function() {
  in_plain_r <- c("sapply", "mapply", "rapply", "replicate", "Reduce", "Filter", "Find", "Position", "Vectorize")
  c(
    rules_for(in_plain_r, borrowing, always = TRUE, tensors = "code"),
    rules_for(c("sweep", "tapply", "ave"), borrowing, always = TRUE),
    list(
      apply = rule(lifted_apply, always = TRUE, reading = reading_of_apply),
      vapply = rule(lifted_vapply, always = TRUE, tensors = "code")
    )
  )
}

product_rule <- function(name) {
  rule(heavy = TRUE, reading = if (name == "crossprod") "transposed" else "either", function(x, y = NULL, ...) {
    sides <- list(x, y %||% x)
    if (!all(vapply(sides, is_numbers, TRUE))) not_covered("values that are not numbers")
    sides <- lapply(sides, as_lifted)
    result <- compute("lifting.arrays.product", name, sides[[1L]], sides[[2L]], isTRUE(the$run$has_strong_zeros))
    labels <- function(side, margin) if (is.matrix(side)) dimnames(side)[margin] %||% list(NULL) else list(NULL)
    rows <- labels(sides[[1L]], if (name == "crossprod") 2L else 1L)
    with_labels(result, c(rows, labels(sides[[2L]], if (name == "tcrossprod") 1L else 2L)))
  })
}

with_labels <- function(x, labels) with_attributes(x, list(dimnames = if (length(unlist(labels))) labels))

lifted_solve <- function(a, b, tol = NULL, ...) {
  if (inherits(a, "qr")) {
    return(the$rules$qr.solve$f(a, b))
  }
  a <- as_lifted(a)
  solution <- compute("arrays.linear_algebra.solve", a, if (!missing(b)) as_lifted(b), tol)
  if (!is.matrix(solution)) {
    return(with_attributes(solution, list(names = colnames(a))))
  }
  with_labels(solution, list(colnames(a), if (missing(b)) rownames(a) else colnames(b)))
}

lifted_determinant <- function(x, logarithm = TRUE, ...) {
  parts <- compute("arrays.linear_algebra.determinant", as_lifted(x), logarithm)
  modulus <- with_attributes(parts[[1L]], list(logarithm = logarithm))
  structure(list(modulus = modulus, sign = with_type(parts[[2L]], "integer")), class = "det")
}

algebra_rules <- function() {
  c(
    rules_for(c("%*%", "crossprod", "tcrossprod"), product_rule),
    list(
      solve = rule(lifted_solve, c("a", "b"), heavy = TRUE, deep = TRUE),
      chol = rule(data = "x", heavy = TRUE, function(x, pivot = FALSE, ...) {
        if (!isFALSE(pivot)) not_covered("`pivot = TRUE`")
        with_attributes(compute("arrays.linear_algebra.cholesky", x), list(dimnames = dimnames(x)))
      }),
      determinant = rule(lifted_determinant, "x", heavy = TRUE),
      det = rule(function(x, ...) compute("arrays.linear_algebra.det", as_lifted(x)), heavy = TRUE),
      isSymmetric = rule(function(object, ...) not_covered()),
      outer = rule(borrowed(outer), always = TRUE), `%o%` = rule(borrowed(`%o%`)),
      kronecker = rule(borrowed(.kronecker)), `%x%` = rule(function(X, Y) borrowed(.kronecker)(X, Y))
    )
  )
}

# nolint end
