# qr(), its family and least squares in lifted code. The rank and the pivot are R data, since they decide layouts.
# nolint start: object_name_linter.

lifted_qr <- function(x, tol = 1e-07, LAPACK = FALSE, ...) {
  if (as_flag(LAPACK)) not_covered("`LAPACK = TRUE`")
  x <- as_lifted_matrix(x)
  require_real(x)
  parts <- compute("arrays.qr.decompose", x, as_number(tol))
  pivot <- as.integer(read_values(parts[[4L]]))
  factor <- with_attributes(parts[[1L]], attributes_of(x))
  if (is.unsorted(pivot) && !is.null(colnames(x))) colnames(factor) <- colnames(x)[pivot]
  rank <- as.integer(read_values(parts[[2L]]))
  structure(list(qr = factor, rank = rank, qraux = parts[[3L]], pivot = pivot), class = "qr")
}

# Calls an entry point that takes a decomposition, which may be R's own, and `y`.
with_decomposition <- function(path, qr, y, ..., rank = qr$rank) {
  if (!is.qr(qr)) abort_in_rule("argument", "`qr` is not a QR decomposition.", "`qr()` makes one.")
  if (isTRUE(attr(qr, "useLAPACK"))) not_covered("`LAPACK = TRUE`")
  require_real(qr$qr, y)
  if (rank > qr$rank) abort_in_rule("argument", sprintf("`k` is too large: the rank is %d.", qr$rank))
  compute(path, as_lifted(qr$qr), as_lifted(qr$qraux), rank, as_lifted(y), ...)
}

least_squares <- function(qr, y, rank = qr$rank) {
  y <- as_lifted(y)
  parts <- with_decomposition("arrays.qr.least_squares", qr, y, rank = rank)
  unpivot <- order(qr$pivot)
  estimates <- if (is.unsorted(unpivot)) parts[[1L]][unpivot, , drop = FALSE] else parts[[1L]]
  labels <- colnames(qr$qr)[unpivot]
  c(
    list(coefficients = if (is.matrix(y)) {
      with_labels(estimates, list(labels, colnames(y)))
    } else {
      with_attributes(estimates, list(dim = NULL, names = labels))
    }),
    lapply(rlang::set_names(parts[-1L], c("effects", "fitted", "residuals")), with_attributes, attributes_of(y))
  )
}

rotation_rule <- function(transpose) {
  rule(deep = TRUE, function(qr, y) {
    y <- as_lifted(y)
    with_attributes(with_decomposition("arrays.qr.rotate", qr, y, transpose), attributes_of(y))
  })
}

# lm.fit(), and with `w` lm.wfit(). Base R has the cases in which there is nothing to fit.
linear_fit <- function(x, y, w, offset, method, tol, singular.ok, ...) {
  require_matrix(x)
  if (!length(x)) not_covered("an empty model")
  if (!identical(method, "qr")) warn_retorch("The only `method` is \"qr\".", "argument", the$run$call)
  chkDots(..., which.call = -2L)
  x <- as_lifted(x)
  y <- as_lifted(y)
  if (is.matrix(y) && ncol(y) == 1L) y <- rearranged(y, drop)
  if (NROW(y) != nrow(x) || (!is.null(w) && length(w) != nrow(x))) {
    abort_in_rule("shape", sprintf("The dimensions are incompatible: `x` has %d rows.", nrow(x)))
  }
  target <- if (is.null(offset)) y else y - offset
  fit <- if (is.null(w)) unweighted_fit(x, target, tol) else weighted_fit(x, target, w, tol)
  if (!singular.ok && fit$rank < ncol(x)) {
    abort_in_rule("argument", sprintf("The fit is singular: `x` has rank %d and %d columns.", fit$rank, ncol(x)))
  }
  c(fit, list(fitted.values = y - fit$residuals, weights = w, assign = attributes_of(x)$assign))
}

unweighted_fit <- function(x, y, tol) {
  if (!all(is.finite(y))) abort_in_rule("argument", "There are infinite or missing values in `y`.")
  qr <- lifted_qr(x, tol)
  fit <- least_squares(qr, y)
  terms <- colnames(x) %||% paste0("x", seq_len(ncol(x)))
  effects <- replace(character(nrow(x)), seq_len(qr$rank), terms[qr$pivot[seq_len(qr$rank)]])
  labelled <- function(part, rows) {
    if (is.matrix(y)) `dimnames<-`(part, list(rows, colnames(y))) else `names<-`(part, rows)
  }
  list(
    coefficients = labelled(fit$coefficients, terms), residuals = fit$residuals,
    effects = labelled(fit$effects, effects), rank = qr$rank, df.residual = nrow(x) - qr$rank,
    qr = structure(list(qr = qr$qr, qraux = qr$qraux, pivot = qr$pivot, tol = tol, rank = qr$rank), class = "qr")
  )
}

weighted_fit <- function(x, y, w, tol) {
  if (isTRUE(all(w > 0))) {
    root <- sqrt(w)
    fit <- unweighted_fit(x * root, y * root, tol)
    fit$residuals <- fit$residuals / root
    return(fit)
  }
  if (!isTRUE(all(w >= 0))) abort_in_rule("argument", "Missing or negative weights are not allowed.")
  # Rows without weight are left out, and only predicted.
  used <- read_values(w > 0)
  if (!any(used)) not_covered("weights that are all zero")
  fit <- weighted_fit(x[used, , drop = FALSE], if (is.matrix(y)) y[used, , drop = FALSE] else y[used], w[used], tol)
  kept <- fit$qr$pivot[seq_len(fit$rank)]
  predicted <- x[, kept, drop = FALSE] %*% as.matrix(fit$coefficients)[kept, , drop = FALSE]
  fit$residuals <- y - with_attributes(predicted, list(dim = dim(y)))
  fit
}

lifted_lm_fit <- function(x, y, offset = NULL, method = "qr", tol = 1e-07, singular.ok = TRUE, ...) {
  fit <- linear_fit(x, y, NULL, offset, method, tol, singular.ok, ...)
  fit[c("coefficients", "residuals", "effects", "rank", "fitted.values", "assign", "qr", "df.residual")]
}

lifted_lm_wfit <- function(x, y, w, offset = NULL, method = "qr", tol = 1e-07, singular.ok = TRUE, ...) {
  fit <- linear_fit(x, y, w %||% numeric(), offset, method, tol, singular.ok, ...)
  fit[c("coefficients", "residuals", "fitted.values", "effects", "weights", "rank", "assign", "qr", "df.residual")]
}

qr_rules <- function() {
  c(
    rules_for(c("qr", "qr.default"), function(name) rule(lifted_qr, "x", heavy = TRUE)),
    rules_for(c("qr.Q", "qr.R", "qr.X", "solve.qr"), borrowing, deep = TRUE),
    list(
      qr.solve = rule(borrowed(qr.solve), heavy = TRUE, deep = TRUE),
      is.qr = rule(function(x) inherits(x, "qr"), always = TRUE, tensors = "code"),
      qr.qy = rotation_rule(FALSE),
      qr.qty = rotation_rule(TRUE),
      qr.coef = rule(function(qr, y) least_squares(qr, y)$coefficients, deep = TRUE),
      qr.resid = rule(function(qr, y) least_squares(qr, y)$residuals, deep = TRUE),
      qr.fitted = rule(data = c("qr", "y"), deep = TRUE, function(qr, y, k = qr$rank) {
        least_squares(qr, y, as_number(k))$fitted
      }),
      lm.fit = rule(lifted_lm_fit, c("x", "y", "offset"), heavy = TRUE),
      lm.wfit = rule(lifted_lm_wfit, c("x", "y", "w", "offset"), heavy = TRUE)
    )
  )
}

# nolint end
