# The functions and interactions of a formula: what they learn from the training rows, and how their factors are coded.

# The variables of the terms that are not plain, as code.
term_code <- function(frame) {
  terms <- frame$terms %||% if (!all(frame$is_plain)) stats::terms(stats::reformulate(frame$labels[!frame$is_plain]))
  variable_code(terms)
}

variable_code <- function(terms, which = "variables") as.list(attr(terms, which))[-1L]

listed_code <- function(formula) as.list(formula[[2L]])[-1L]

code_list <- function(calls) as.call(c(quote(list), calls))

code_sum <- function(calls) Reduce(function(sum, term) call("+", sum, term), calls)

# The predictors that stand as they are, and not only in a function.
bare_predictors <- function(frame) c(frame$labels[frame$is_plain], bare_names(term_code(frame)))

# The value of `code` for `columns`, or NULL if it has none.
tried <- function(code, columns, home) {
  withr::local_preserve_seed()
  tryCatch(suppressWarnings(eval(code, as_native(columns), home)), error = function(error) NULL)
}

columns_in <- function(code, columns) columns[intersect(all.vars(code), names(columns))]

# As in lm(), a function gets the `texts` as text, and not as factors. And it gets the NA of the `optional` columns,
# if it makes a value of them as `is.na(x)` does.
with_function_inputs <- function(frame, columns) {
  calls <- c(Filter(is.call, term_code(frame)), listed_code(frame$offset))
  holds_for <- function(name, test) all(vapply(Filter(function(code) name %in% all.vars(code), calls), test, TRUE))
  value_of <- function(code, change = identity) {
    own <- columns_in(code, columns)
    rows <- seq_len(min(NROW(own[[1L]]), 1000L))
    tried(code, change(lapply(own, some_rows, c(rows, rows))), environment(frame$home))
  }
  takes_na <- function(name) {
    half <- seq_len(min(NROW(columns[[name]]), 1000L))
    with_gaps <- function(own) `[[<-`(own, name, value = replace(own[[name]], half, NA))
    holds_for(name, function(code) {
      value <- value_of(code, with_gaps)
      is.atomic(value) && NROW(value) == 2L * length(half) && !all(has_missing(list(value), NROW(value))[half])
    })
  }
  takes_text <- function(name) is.character(columns[[name]]) && holds_for(name, function(code) !is.null(value_of(code)))
  used <- intersect(variables_of(calls), names(columns))
  frame$texts <- Filter(takes_text, used)
  frame$optional <- Filter(takes_na, setdiff(used, c(bare_predictors(frame), frame$response_columns)))
  frame
}

# With no intercept, the first factor has a column for each level. model.matrix() has to see it to know which that is.
with_terms <- function(frame) {
  factors <- names(Filter(function(type) type$kind == "levels", frame$types))
  if (frame$drops_intercept) factors <- c(factors, frame$logicals)
  first <- utils::head(which(frame$is_plain & frame$labels %in% factors & is.null(frame$mlp)), 1L)
  calls <- lapply(frame$labels[!frame$is_plain], str2lang)
  calls <- append(calls, lapply(frame$labels[first], as.name), sum(!frame$is_plain[seq_len(max(first, 0L))]))
  frame$is_plain[first] <- FALSE
  if (length(calls)) {
    # The formula as it was written decides the order within an interaction, and which of its factors get contrasts.
    pattern <- if (is.null(frame$mlp)) frame$pattern
    sum <- Reduce(function(sum, name) call("-", sum, str2lang(name)), rownames(pattern), 0)
    frame$terms <- stats::terms(rlang::new_formula(NULL, code_sum(c(sum, calls)), environment(frame$home)))
    if (length(pattern)) attr(frame$terms, "factors")[rownames(pattern), colnames(pattern)] <- pattern
  }
  frame[c("home", "pattern")] <- NULL
  frame
}

# What the functions in a formula get.
function_inputs <- function(frame, columns) {
  texts <- intersect(frame$texts, names(columns))
  replace(columns, texts, lapply(columns[texts], as.character))
}

# Keeps what the terms, the offsets and the outcome compute from the training rows, as lm() does for poly().
# `whole` has the rows with NA too, since lm() drops those afterwards.
with_predvars <- function(frame, columns, whole) {
  columns <- function_inputs(frame, columns)
  learnt <- function(code, home, is_checked = TRUE) {
    own <- if (is.call(code)) columns_in(code, columns)
    if (!length(own)) {
      return(code)
    }
    if (all(vapply(whole[names(own)], is.numeric, TRUE))) own <- lapply(whole[names(own)], `+`, 0)
    is_complete <- !has_missing(own[setdiff(names(own), frame$optional)], NROW(own[[1L]]))
    if (!all(is_complete)) own <- lapply(own, some_rows, is_complete)
    fixed <- frozen(code, own, home)
    if (is_checked && depends_on_rows(fixed, own, home)) {
      message <- sprintf("`%s` depends on the other rows of the data, so a prediction would too.", deparse1(code))
      abort_retorch("argument", message, "Compute it as a column before the call, or use a recipe.")
    }
    fixed
  }
  each <- function(calls, ...) code_list(lapply(calls, learnt, ...))
  if (!is.null(frame$terms)) attr(frame$terms, "predvars") <- each(term_code(frame), environment(frame$terms))
  if (!is.null(frame$offset)) {
    attr(frame$offset, "predvars") <- each(listed_code(frame$offset), environment(frame$offset))
  }
  # An outcome such as `rank(y)` is never computed for a prediction, but it would be for each chunk.
  if (!is.null(frame$response)) {
    frame$response[[2L]] <- each(listed_code(frame$response), environment(frame$response), !is.null(frame$count))
  }
  frame
}

# `code`, with each summary of the columns, such as `mean(x)`, replaced by its value.
frozen <- function(code, columns, home, is_inner = FALSE) {
  if (!is.call(code) || rlang::is_call(code, c("function", "~", "quote")) || !length(columns_in(code, columns))) {
    return(code)
  }
  value <- tried(code, columns, home)
  count <- NROW(columns[[1L]])
  # A few rows may be as many as the values of a summary.
  keeps_length <- function() NROW(tried(code, lapply(columns, some_rows, rep(seq_len(count), 2L)), home)) == count
  if (is_inner && is.atomic(value) && length(value) && (NROW(value) != count || (count <= 100L && keeps_length()))) {
    return(value)
  }
  for (i in which(vapply(as.list(code), is.call, TRUE))) code[[i]] <- frozen(code[[i]], columns, home, i > 1L)
  if (is.null(value)) {
    return(code)
  }
  if (rlang::is_call(code, "cut")) with_breaks(code, columns, home) else stats::makepredictcall(value, code)
}

# The breaks that cut() takes for a number of intervals.
with_breaks <- function(code, columns, home) {
  named <- match.call(cut.default, code)
  x <- tried(named$x, columns, home)
  count <- tried(named$breaks, columns, home)
  if (!is.numeric(x) || !is.numeric(count) || length(count) != 1L) {
    return(code)
  }
  ends <- range(x, na.rm = TRUE)
  breaks <- seq.int(ends[[1L]], ends[[2L]], length.out = as.integer(count + 1))
  named$breaks <- replace(breaks, c(1L, length(breaks)), ends + c(-1, 1) * diff(ends) / 1000)
  named
}

# Whether some rows get other values on their own than among all.
depends_on_rows <- function(code, columns, home) {
  # strata() pads its labels to the longest.
  plain <- function(x) if (is.factor(x)) gsub(" ", "", x, fixed = TRUE, useBytes = TRUE) else as.vector(unclass(x))
  whole <- tried(code, columns, home)
  count <- NROW(columns[[1L]])
  if (!is.atomic(whole) || NROW(whole) != count || inherits(whole, c("Surv", "coxph.penalty"))) {
    return(FALSE)
  }
  differs <- function(rows) {
    again <- tried(code, lapply(columns, some_rows, rows), home)
    !is.null(again) && !isTRUE(all.equal(plain(again), plain(some_rows(whole, rows))))
  }
  # Half of the rows may have all the levels and both extremes, which one row twice does not.
  numbers <- Filter(function(x) is.double(x) && !is.array(x), columns)
  extremes <- c(lapply(numbers, which.min), lapply(numbers, which.max))
  alone <- lapply(unique(c(1L, count, unlist(extremes))), rep, 2L)
  count > 0L && any(vapply(c(list(rev(seq_len(min(count %/% 2L + 1L, 100L)))), alone), differs, TRUE))
}

# Keeps the levels of terms such as `factor(x)`, and decides how the factors among the `variables` are coded.
with_bases <- function(frame, variables) {
  frame$terms <- attr(variables, "terms")
  for (name in names(Filter(function(x) inherits(x, "coxph.penalty"), as.list(variables)))) {
    abort_column(name, "has a penalty, which a fit cannot apply", "Use the column itself, or `ns()`.", "argument")
  }
  has_levels <- vapply(variables, function(x) is.factor(x) || is.character(x), TRUE)
  is_made <- vapply(term_code(frame), is.call, TRUE)
  frame$term_types <- lapply(as.list(variables)[is_made & has_levels], levels_type)
  frame$matrix_columns <- c(frame$matrix_columns, matrix_names(as.list(variables)[is_made]))
  if (!frame$is_checked) {
    frame$term_types <- lapply(frame$term_types, `[[<-`, "contrasts", NULL)
  } else if (is.null(frame$mlp)) {
    frame <- with_span_of_lm(frame)
  }
  frame
}

matrix_names <- function(columns) Filter(length, lapply(Filter(is.matrix, columns), colnames))

are_factors <- function(terms) attr(terms, "dataClasses") %in% c("factor", "ordered", "character", "logical")

# In the `factors` of terms, 1 is for contrasts and 2 for a column for each level. With no intercept, model.matrix()
# gives that to the first factor that had contrasts. This is its row and its column, or nothing.
first_contrasts <- function(pattern, is_factor) utils::head(which(pattern == 1L & is_factor, arr.ind = TRUE), 1L)

# The terms that have a column for each cell of their factors, and so hold the constant.
constant_terms <- function(terms, has_intercept) {
  pattern <- attr(terms, "factors")
  is_factor <- are_factors(terms)
  if (!has_intercept) pattern[first_contrasts(pattern, is_factor)] <- 2L
  which(colSums(pattern == 1L | (pattern == 2L & !is_factor)) == 0L)
}

# The columns and the constant have to span what lm()'s do.
with_span_of_lm <- function(frame) {
  pattern <- attr(frame$terms, "factors")
  names <- names(attr(frame$terms, "dataClasses"))
  # A logical is one column, unless lm() has one for FALSE too.
  is_logical <- names %in% frame$logicals
  of_lm <- pattern
  if (frame$drops_intercept) of_lm[first_contrasts(pattern, are_factors(frame$terms) | is_logical)] <- 2L
  attr(frame$terms, "dataClasses")[is_logical & rowSums(of_lm == 2L) > 0L] <- "logical"
  first <- first_contrasts(pattern, are_factors(frame$terms))
  if (length(first) && !frame$drops_intercept) {
    # A column for each level adds the term without that factor, which the model may not have.
    margin <- replace(pattern[, first[[2L]]] > 0L, first[[1L]], FALSE)
    has_margin <- !any(margin) || any(colSums((pattern > 0L) != margin) == 0L)
    contrasts <- c(frame$term_types, frame$types)[[names[[first[[1L]]]]]]$contrasts
    is_reduced <- is.matrix(contrasts) && ncol(contrasts) < nrow(contrasts) - 1L
    if (!has_margin || is_reduced) attr(frame$terms, "intercept") <- 1L
  }
  frame
}

is_through_origin <- function(frame) {
  has_plain_factor <- any(lengths(lapply(frame$types[frame$labels[frame$is_plain]], `[[`, "levels")) > 0L)
  frame$drops_intercept && !has_plain_factor && (is.null(frame$terms) || !length(constant_terms(frame$terms, FALSE)))
}
