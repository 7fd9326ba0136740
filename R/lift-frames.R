# Data frames whose columns are lifted values. R's own methods index and split them, and these rules do the rest.
# nolint start: object_name_linter.

is_lifted_frame <- function(x) is.data.frame(x) && has_arrays() && holds(x)

frame_makers <- c("data.frame", "as.data.frame", "list2DF")
frame_movers <- c("cbind", "rbind", "as.matrix", "t", "[<-", "[[<-")
frame_operators <- c("+", "-", "*", "/", "^", "%%", "%/%")

# For a data frame, R's own function takes `as.matrix()` of it.
of_matrix <- c(
  "sum", "prod", "min", "max", "range", "rowSums", "colSums", "rowMeans", "colMeans", "scale", "cor", "cov", "var",
  "dist", "prcomp", "svd"
)

# A function of the arguments, or NULL where the rule itself will do.
frame_rule <- function(rule, args, written) {
  if (!any_is(args, is.data.frame) || !holds(args)) {
    return(NULL)
  }
  if (rule$name %in% c("[<-", "[[<-")) {
    inner <- -c(1L, length(args))
    if (is.data.frame(args[[1L]])) \(args) in_frame(rule$original, replace(args, inner, read_values(args[inner])))
  } else if (rule$name %in% frame_movers) {
    function(args) in_frame(as_written(rule$original, written), args)
  } else if (rule$name %in% frame_operators) {
    function(args) by_column(rule$original, args)
  }
}

# R runs `f` with each lifted number as an imaginary one, its position. So it can share a column with R's own numbers.
in_frame <- function(f, args) {
  if (holds(args, \(x) type_of(x) == "complex" || is_sparse(x))) not_covered("complex numbers or sparse matrices")
  parts <- list()
  ends <- 0L
  args <- map_values(args, function(x) {
    parts[[length(parts) + 1L]] <<- x
    ends <<- c(ends, max(ends) + length(x))
    positions_of(x, max(ends) - length(x)) * 1i
  })
  # Such as that imaginary parts are discarded.
  result <- tryCatch(call_on(f, args), warning = function(warning) not_covered("arguments that give a warning"))
  is_spelled <- function(x) any(grepl("^ *0[+] *[0-9][0-9.e+]*i$", if (is.character(x)) x else levels(x), perl = TRUE))
  if (holds(list(result, .row_names_info(result, 0L)), is_spelled)) not_covered("numbers that become text")
  map_values(result, is_wanted = is.complex, function(x) {
    where <- Im(unclass(x))
    is_own <- is.na(where) | where == 0
    owner <- findInterval(where[!is_own], ends, left.open = TRUE)
    used <- sort(unique(owner))
    starts <- cumsum(c(0L, lengths(parts[used])))
    where[!is_own] <- where[!is_own] - ends[owner] + starts[match(owner, used)]
    where[is_own] <- max(starts) + seq_len(sum(is_own))
    values <- Re(as.vector(unclass(x)))
    if (!length(used)) {
      return(`attributes<-`(values, attributes(x)))
    }
    sources <- c(parts[used], if (any(is_own)) list(values[is_own]))
    taken(`attributes<-`(where, attributes(x)), sources, max(starts) + sum(is_own))
  })
}

# Arithmetic of a data frame and a lifted value, which is recycled down the columns.
by_column <- function(operator, args) {
  place <- Position(is.data.frame, args)
  frame <- args[[place]]
  other <- args[[3L - place]]
  fits <- if (is.null(dim(other))) length(other) <= prod(dim(frame)) else identical(dim(other), dim(frame))
  if (!fits || any_is(frame, is.array)) not_covered("a data frame and an array of another shape")
  columns <- lapply(seq_along(frame), function(j) {
    beside <- unname(other[((j - 1L) * nrow(frame) + seq_len(nrow(frame)) - 1L) %% length(other) + 1L])
    do.call(operator, list(frame[[j]], beside)[c(place, 3L - place)])
  })
  structure(columns, names = names(frame), row.names = .row_names_info(frame, 0L), class = "data.frame")
}

# R's arithmetic of data frames comes here, from outside the scope.
#' @export
as.data.frame.retorch_lifted <- function(x, ..., nm = deparse1(substitute(x))) {
  if (is.null(the$run)) local_run(list(x))
  force(nm)
  in_frame(function(x) as.data.frame(x, ..., nm = nm), list(x))
}

# The stand-in for a generic whose method runs the user's code. That is done in the scope, and from the user's frame.
over_frames <- function(name) {
  generic <- baseenv()[[name]]
  function(...) {
    at <- list(call = sys.call(), frame = parent.frame())
    is_covered <- has_arrays() && starts_with_first(at$call, generic) && !has_user_method(name, list(..1), at$frame)
    if (is_covered) {
      at <- with_first(at$call, at$frame, ..1)
      is_covered <- if (name == "by") is.data.frame(..1) || !has_class(..1) else identical(oldClass(..1), "data.frame")
    }
    if (is_covered) {
      method <- if (name == "by") lifted_by else borrowed(baseenv()[[paste0(name, ".data.frame")]])
      return(do.call(method, as.list(at$call)[-1L], envir = at$frame))
    }
    stop_recording(paste("it calls", shown_call(name)))
    if (name == "within") do.call(generic, as.list(at$call)[-1L], envir = at$frame) else
      with_copies(generic, name, at$call, at$frame)
  }
}

lifted_by <- function(data, INDICES, FUN, ..., simplify = TRUE) {
  FUN <- overrides$match.fun(FUN)
  if (inherits(INDICES, "formula")) INDICES <- .formula2varlist(INDICES, data)
  if (!is.list(INDICES)) INDICES <- `names<-`(list(INDICES), deparse(substitute(INDICES))[[1L]])
  is_table <- !is.null(dim(data))
  call <- `[[<-`(match.call(), 1L, if (is.data.frame(data)) quote(by.data.frame) else quote(by.default))
  table <- if (is.data.frame(data)) data else as.data.frame(data)
  each <- function(rows) FUN(table[rows, , drop = !is_table], ...)
  result <- borrowed(tapply)(seq_len(nrow(table)), read_values(INDICES, "by"), each, simplify = simplify)
  with_attributes(result, c(attributes_of(result), list(call = call, class = "by")))
}

# nolint end
