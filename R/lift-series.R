# filter() and approx() in lifted code. R's own functions run on stand-ins first, for their errors and attributes.
# nolint start: object_name_linter.

as_plain_vector <- function(x) with_attributes(as_lifted(x), list(dim = NULL))

lifted_filter <- function(x, filter, method = c("convolution", "recursive"), sides = 2L, circular = FALSE, init) {
  method <- match.arg(method)
  x <- as_lifted(x)
  require_real(x, filter)
  blank <- rep(if (anyNA(filter)) NA else 0, length(filter))
  shown <- list(positions_of(x), blank, method, sides, circular)
  kept <- attributes(do.call(stats::filter, c(shown, if (!missing(init)) list(positions_of(init)))))
  if (!length(filter)) not_covered("an empty `filter`")
  as_columns <- function(x) with_attributes(as_lifted(x), list(dim = c(NROW(x), NCOL(x))))
  result <- if (method == "convolution") {
    compute("arrays.series.convolution", as_columns(x), as_plain_vector(filter), sides >= 2, as_flag(circular))
  } else {
    if (missing(init)) init <- blank
    compute("arrays.series.recursion", as_columns(x), as_plain_vector(filter), as_columns(init))
  }
  with_attributes(result, c(list(dim = kept[["dim"]]), kept[names(kept) != "dim"]))
}

# R's own function, with the knots in its frame replaced. Only their order and their gaps are read.
lifted_approxfun <- function(x, y = NULL, method = "linear", yleft, yright, rule = 1, f = 0, ties = mean,
                             na.rm = TRUE) {
  if (!is_numbers(x) || is.list(x) || (is.null(y) && NCOL(x) > 1L)) not_covered("points that are not two vectors")
  if (is.null(y)) {
    y <- x
    x <- if (is.null(times_of(y))) seq_along(y) else as.vector(stats::time(positions_of(y)))
  }
  if (needs_gradient(f)) not_covered("`f`")
  x <- as_plain_vector(x)
  y <- as_plain_vector(y)
  ranks <- read_values(lifted_rank(x, "keep", "min"))
  places <- replace(seq_along(y), read_values(is.na(y)), NA)
  rule <- read_values(rule)
  settings <- list(method = method, rule = rule, f = read_values(f), na.rm = na.rm)
  is_ordered <- identical(ties, "ordered")
  if (!missing(ties)) settings$ties <- if (is_ordered) ties else min
  made <- do.call(stats::approxfun, c(list(ranks, places), settings))
  used <- which(!is.na(ranks) & !(na.rm & is.na(places)))
  groups <- if (is_ordered) as.list(used) else unname(split(used, ranks[used]))
  first <- vapply(groups, `[[`, 0L, 1L)
  if (is.list(ties)) ties <- ties[[2L]]
  join <- function(group) overrides$match.fun(ties)(y[group])
  knots <- environment(made)
  # Older versions of R leave some ties beside a missing value.
  if (length(knots$x) != length(first)) not_covered("ties beside missing values")
  knots$x <- x[first]
  knots$y <- if (length(first) == length(used)) y[first] else rearranged(lapply(groups, join), unlist)
  knots$yleft <- if (!missing(yleft)) yleft else if (rule[[1L]] == 1) NA else knots$y[1L]
  knots$yright <- if (!missing(yright)) yright else if (rule[[length(rule)]] == 1) NA else knots$y[length(first)]
  made
}

# For stats' `.approxfun()`, which a function from approxfun() calls wherever it was made.
interpolated <- function(x, y, v, method, yleft, yright, f, na.rm) {
  if (!length(v)) {
    return(numeric())
  }
  parts <- lapply(list(x, y, v, yleft, yright), as_plain_vector)
  do.call(compute, c("arrays.series.interpolation", parts, list(if (method == 2L) as.double(f))))
}

lifted_approx <- function(x, y = NULL, xout, method = "linear", n = 50, ...) {
  knots <- environment(lifted_approxfun(x, y, method, ...))
  if (missing(xout)) {
    share <- seq(0, 1, length.out = as_number(n))
    if (!knots$na.rm && anyNA(knots$y)) not_covered("missing values without `xout`")
    xout <- knots$x[1L] * (1 - share) + knots$x[length(knots$x)] * share
  }
  list(x = xout, y = interpolated(knots$x, knots$y, xout, knots$method, knots$yleft, knots$yright, knots$f))
}

series_rules <- function() {
  list(
    filter = rule(lifted_filter, c("x", "filter", "init")),
    approx = rule(lifted_approx, c("x", "y", "xout")),
    approxfun = rule(lifted_approxfun, c("x", "y", "yleft", "yright", "f", "ties")),
    .approxfun = rule(interpolated, c("x", "y", "v", "yleft", "yright"))
  )
}

# nolint end
