# Covariances, distances, ranks and principal components in lifted code.
# nolint start: object_name_linter.

# By R's partial matching.
one_of <- function(value, choices, name = deparse(substitute(value))) {
  place <- if (identical(value, choices)) 1L else if (rlang::is_string(value)) pmatch(value, choices) else NA
  if (is.na(place)) {
    shown <- paste0("\"", choices, "\"", collapse = ", ")
    abort_in_rule("argument", sprintf("`%s` must be one of %s, not %s.", name, shown, shown_value(value)))
  }
  choices[[place]]
}

covariance <- function(x, y, use, method, correlate) {
  use <- one_of(use, c("everything", "all.obs", "complete.obs", "na.or.complete", "pairwise.complete.obs"))
  method <- one_of(method, c("pearson", "kendall", "spearman"))
  if (!correlate && method != "pearson" && use == "pairwise.complete.obs") {
    abort_in_rule("argument", "A covariance of ranks cannot handle `use = \"pairwise.complete.obs\"`.")
  }
  require_real(x, y)
  sides <- lapply(Filter(Negate(is.null), list(x, y)), function(side) {
    side <- as_lifted(side)
    if (is.matrix(side)) side else with_attributes(side, list(dim = NULL))
  })
  parts <- compute("arrays.multivariate.covariance", sides[[1L]], sides[2L][[1L]], use, method, correlate)
  if (correlate && read_values(parts[[2L]])) warning(simpleWarning("the standard deviation is zero", the$run$call))
  if (any(vapply(sides, is.matrix, TRUE))) {
    with_labels(parts[[1L]], rep_len(lapply(sides, colnames), 2L))
  } else {
    with_attributes(parts[[1L]], list(dim = NULL))
  }
}

covariance_rule <- function(correlate) {
  f <- function(x, y = NULL, use = "everything", method = "pearson") {
    if (is.null(y) && length(dim(x)) != 2L) abort_in_rule("shape", "Supply both `x` and `y`, or a matrix as `x`.")
    covariance(x, y, use, method, correlate)
  }
  rule(f, c("x", "y"), heavy = TRUE, reading = "transposed", gives_number = TRUE)
}

lifted_var <- function(x, y = NULL, na.rm = FALSE, use = if (as_flag(na.rm)) "na.or.complete" else "everything") {
  covariance(x, y, use, "pearson", FALSE)
}

lifted_dist <- function(x, method = "euclidean", diag = FALSE, upper = FALSE, p = 2) {
  methods <- c("euclidean", "maximum", "manhattan", "canberra", "binary", "minkowski")
  method <- if (identical(method, "euclidian")) "euclidean" else one_of(method, methods)
  x <- as_lifted_matrix(x)
  require_real(x)
  call <- the$run$call
  with_attributes(compute("arrays.multivariate.distances", x, method, as_number(p)), list(
    Size = nrow(x), Labels = rownames(x), Diag = diag, Upper = upper, method = method, p = if (method == "minkowski") p,
    call = tryCatch(match.call(stats::dist, call), error = function(error) call), class = "dist"
  ))
}

lifted_rank <- function(x, na.last = TRUE, ties.method = "average") {
  choices <- c("average", "first", "last", "random", "max", "min")
  ties <- one_of(ties.method, choices)
  # R's own generator has to break the ties.
  if (ties == "random" || !is_lifted(x) || type_of(x) == "complex") {
    return(rank(read_values(x), na.last, ties))
  }
  is_dropped <- identical(is.na(na.last), TRUE)
  if (is_dropped && anyNA(x)) x <- x[!read_values(is.na(x))]
  if (!length(x)) {
    return(rank(read_values(x), na.last, ties))
  }
  missing <- if (is_dropped || identical(na.last, "keep")) "keep" else if (as_flag(na.last)) "last" else "first"
  type <- if (ties == "average") "double" else "integer"
  ranks <- compute("arrays.multivariate.rank", with_attributes(x, list(dim = NULL)), ties, missing, type = type)
  with_attributes(ranks, list(names = names(x)))
}

multivariate_rules <- function() {
  components <- borrowed(utils::getS3method("prcomp", "default", envir = asNamespace("stats")))
  list(
    var = rule(lifted_var, c("x", "y"), heavy = TRUE, reading = "transposed", gives_number = TRUE),
    sd = borrowing("sd", gives_number = TRUE),
    cov = covariance_rule(FALSE),
    cor = covariance_rule(TRUE),
    cov2cor = borrowing("cov2cor", reading = "transposed"),
    dist = rule(lifted_dist, "x", heavy = TRUE),
    mahalanobis = borrowing("mahalanobis", heavy = TRUE),
    rank = rule(lifted_rank, "x"),
    prcomp = rule(heavy = TRUE, function(x, ...) {
      if (missing(x) || !is_numbers(x)) not_covered("a formula")
      components(x, ...)
    })
  )
}

# nolint end
