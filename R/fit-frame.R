# From a data frame to a matrix of predictors. A `frame` is a formula as read_formula() reads it, with what the
# training data showed: the `types` of the columns, the `terms` with their bases, and the `width`.

# The rows of `data`, and the `frame`, which learns from them if it has not yet. `given` holds `outcomes` and `weights`
# that came apart from the data. `label` names the data in errors, and "new_data" need not hold the outcome.
frame_rows <- function(frame, data, label, given = list(), unseen = "error") {
  has_response <- label != "new_data" && is.null(given$outcomes) && !isTRUE(frame$is_reconstruction)
  columns <- pick_columns(data, unique(c(frame$predictors, if (has_response) frame$response_columns)), label)
  rows <- c(given, list(columns = columns, numbers = seq_len(nrow(data)), total = nrow(data)))
  is_coded <- !is.null(frame$mlp)
  if (is_coded) rows$needed <- as.character(if (has_response) frame$response_columns)
  rows <- complete_rows(rows, label)
  if (!length(rows$numbers)) {
    return(no_rows(rows, frame))
  }
  is_new <- is.null(frame$width)
  if (is_new) frame <- with_types(frame, rows$columns[frame$predictors])
  given_columns <- rows$columns[frame$predictors]
  rows$columns[frame$predictors] <- code_columns(given_columns, frame$types, unseen, is_coded)
  if (is_coded && unseen == "na") rows <- without_unseen(rows, given_columns, rows$columns[frame$predictors])
  rows <- complete_rows(rows, label)
  count <- length(rows$numbers)
  if (!count) {
    return(no_rows(rows, frame))
  }
  variables <- if (is_new || !has_lone_factor(frame)) term_variables(frame$terms, rows$columns, count)
  if (is_new && !is.null(variables)) frame <- with_bases(frame, variables, rows$columns)
  if (length(frame$term_types)) frame$term_types <- as_deparsed_here(frame$term_types, frame$terms, names(variables))
  given_variables <- as.list(variables)[names(frame$term_types)]
  for (name in names(frame$term_types)) {
    variables[[name]] <- code_levels(variables[[name]], frame$term_types[[name]], name, unseen, is_coded)
  }
  if (has_response) {
    values <- evaluated(frame$response, rows$columns, count)
    if (is_new) frame$response[[2L]][-1L] <- Map(stats::makepredictcall, values, as.list(frame$response[[2L]])[-1L])
    strata <- evaluated(frame$strata, rows$columns, count)
    rows$outcomes <- frame_outcomes(stats::setNames(values, frame$outcomes), are_heads = FALSE, strata)
  } else if (!is.null(rows$outcomes)) {
    rows$outcomes <- frame_outcomes(rows$outcomes, are_heads = rlang::is_named(rows$outcomes))
  }
  rows$offset <- summed_offset(frame$offset, rows$columns, count)
  if (label != "new_data") {
    rows$factors <- Filter(is.factor, c(rows$columns[frame$predictors], as.list(variables)[names(frame$term_types)]))
  }
  rows$inputs <- list(design_matrix(frame, rows$columns, variables, count))
  if (is_coded) frame$mlp$levels <- level_counts(frame, colnames(rows$inputs[[1L]]))
  if (is_coded && unseen == "na") rows <- without_unseen(rows, given_variables, variables[names(given_variables)])
  if (isTRUE(frame$is_reconstruction)) rows$outcomes <- list(reconstructed(frame, rows$inputs[[1L]]))
  frame$width <- ncol(rows$inputs[[1L]])
  rows$columns <- NULL
  # A transformation such as log() can make NaN, which counts as NA.
  c(complete_rows(rows, label), list(frame = frame))
}

# The outcome of a formula that names none.
reconstructed <- function(frame, inputs) {
  frame$width <- ncol(inputs)
  labels <- make.unique(frame_columns(frame, colnames(inputs)))
  structure(inputs, dimnames = list(NULL, labels), labels = labels)
}

# Whether `terms` holds nothing but the first factor, whose indicators need no model.matrix().
has_lone_factor <- function(frame) {
  label <- frame$labels[!frame$is_plain]
  variables <- attr(frame$terms, "variables")
  is.null(frame$mlp) && length(label) == 1L && length(variables) == 2L && is.name(variables[[2L]]) &&
    identical(attr(frame$terms, "intercept"), 0L) && identical(frame$types[[label]]$kind, "levels")
}

# A term with an accent has another name in the C locale than in others.
as_deparsed_here <- function(types, terms, variables) {
  is_renamed <- !names(types) %in% variables
  if (any(is_renamed)) {
    names(types)[is_renamed] <- variables[match(names(types)[is_renamed], rownames(attr(terms, "factors")))]
  }
  types
}

no_rows <- function(rows, frame) {
  list(inputs = list(matrix(0, 0L, frame$width)), numbers = integer(), total = rows$total)
}

with_types <- function(frame, columns) {
  terms <- if (!all(frame$is_plain)) stats::terms(stats::reformulate(frame$labels[!frame$is_plain]))
  bare <- c(frame$labels[frame$is_plain], bare_names(as.list(attr(terms, "variables"))[-1L]))
  is_coded <- !is.null(frame$mlp)
  if (is_coded) columns <- lapply(columns, function(column) column[!is.na(column)])
  types <- Map(column_type, columns, names(columns), names(columns) %in% bare, is_coded)
  frame$types <- Filter(Negate(is.null), types)
  frame$contrasts <- getOption("contrasts")
  # With no intercept, the first factor has a column for each level. model.matrix() has to see it to know which that is.
  factors <- names(Filter(function(type) type$kind == "levels", frame$types))
  first <- utils::head(which(frame$is_plain & frame$labels %in% factors & !is_coded), 1L)
  calls <- lapply(frame$labels[!frame$is_plain], str2lang)
  calls <- append(calls, lapply(frame$labels[first], as.name), sum(!frame$is_plain[seq_len(max(first, 0L))]))
  frame$is_plain[first] <- FALSE
  if (length(calls)) {
    sum <- Reduce(function(sum, term) call("+", sum, term), calls, 0)
    frame$terms <- stats::terms(rlang::new_formula(NULL, sum, environment(frame$home)))
  }
  frame$home <- NULL
  frame
}

term_variables <- function(terms, columns, count) {
  if (!is.null(terms)) {
    used <- intersect(all.vars(attr(terms, "predvars") %||% terms), names(columns))
    data <- as_frame(as_native(columns[used]), count)
    variables <- within_formula(stats::model.frame(terms, data, na.action = stats::na.pass))
    check_one_each(variables, count)
  }
}

check_one_each <- function(values, count) {
  for (name in names(values)[vapply(values, NROW, 0L) != count]) {
    abort_column(name, "does not have one value for each row", "Compute it before the call.", "shape")
  }
  values
}

# Keeps what poly() and its kin computed from the training rows, and the levels of terms such as `factor(x)`.
with_bases <- function(frame, variables, columns) {
  frame$terms <- attr(variables, "terms")
  calls <- as.list(attr(frame$terms, "predvars"))[-1L]
  for (name in names(Filter(function(x) inherits(x, "coxph.penalty"), as.list(variables)))) {
    abort_column(name, "has a penalty, which a fit cannot apply", "Use the column itself, or `ns()`.", "argument")
  }
  is_made <- vapply(calls, is.call, TRUE)
  has_levels <- is_made & vapply(variables, function(x) is.factor(x) || is.character(x), TRUE)
  frame$term_types <- lapply(as.list(variables)[has_levels], levels_type)
  for (i in which(is_made)) warn_if_relative(calls[[i]], variables[i], columns, environment(frame$terms))
  frame
}

# `x - mean(x)` and `cut(x, 3)` would be computed afresh from whatever rows are predicted together.
warn_if_relative <- function(call, variable, columns, home) {
  differs <- function(rows) {
    few <- lapply(columns[intersect(all.vars(call), names(columns))], some_rows, rows)
    again <- tryCatch(suppressWarnings(eval(call, few, home)), error = function(error) NULL)
    !is.null(again) && !isTRUE(all.equal(as.vector(again), as.vector(some_rows(variable[[1L]], rows))))
  }
  # Half of the rows may have all the levels and both extremes, which one row twice does not.
  count <- nrow(variable)
  if (count > 1L && any(vapply(list(seq_len(min(count %/% 2L, 100L)), c(1L, 1L), c(count, count)), differs, TRUE))) {
    text <- "`%s` depends on the other rows of the data, so predictions will too. Compute it before the call."
    warn_retorch(sprintf(text, names(variable)), "formula")
  }
}

# `formula` is `~list(...)`, or NULL.
evaluated <- function(formula, columns, count) {
  if (!is.null(formula)) {
    used <- intersect(all.vars(formula), names(columns))
    in_calls <- intersect(used, variables_of(Filter(is.call, as.list(formula[[2L]]))))
    columns[in_calls] <- as_native(columns[in_calls])
    values <- within_formula(eval(formula[[2L]], columns[used], environment(formula)))
    unname(check_one_each(stats::setNames(values, vapply(as.list(formula[[2L]])[-1L], label_of, "")), count))
  }
}

summed_offset <- function(formula, columns, count) {
  if (is.null(formula)) {
    return(NULL)
  }
  values <- evaluated(formula, columns, count)
  if (!all(vapply(values, function(x) is.numeric(x) && length(x) == count, TRUE))) {
    abort_retorch("dtype", "An offset must be one column of numbers.")
  }
  check_finite(as.double(Reduce(`+`, values)), "offset()")
}

check_finite <- function(values, name) {
  if (is.double(values) && !is.finite(sum(unclass(values), na.rm = TRUE)) && any(is.infinite(values))) {
    abort_column(name, "has an infinite value", "Set it to NA to drop the row.", "argument")
  }
  values
}

design_matrix <- function(frame, columns, variables, count) {
  if (!is.null(frame$contrasts)) {
    before <- options(contrasts = frame$contrasts)
    on.exit(options(before))
  }
  blocks <- vector("list", length(frame$labels))
  blocks[frame$is_plain] <- columns[frame$labels[frame$is_plain]]
  if (!is.null(frame$mlp)) {
    blocks <- lapply(blocks, unclass)
    for (name in coded_variables(frame)) variables[[name]] <- as.integer(variables[[name]])
  }
  for (i in which(vapply(blocks, is.object, TRUE))) {
    column <- blocks[[i]]
    blocks[[i]] <- unclass(column)
    if (is.factor(column)) blocks[[i]] <- within_formula(stats::contrasts(with_two_levels(column)))[blocks[[i]], ]
  }
  if (!is.null(variables)) {
    for (i in which(vapply(variables, is.factor, TRUE))) variables[[i]] <- with_two_levels(variables[[i]])
    matrix <- within_formula(stats::model.matrix(frame$terms, variables))
    blocks[!frame$is_plain] <- lapply(seq_len(sum(!frame$is_plain)), function(i) matrix[, attr(matrix, "assign") == i])
  } else if (!all(frame$is_plain)) {
    column <- columns[[frame$labels[!frame$is_plain]]]
    indicators <- numeric(count * max(nlevels(column), 2))
    blocks[[which(!frame$is_plain)]] <- replace(indicators, seq_len(count) + count * (as.integer(column) - 1), 1)
  }
  values <- as.double(unlist(blocks, use.names = FALSE))
  if (!is.finite(sum(values))) Map(check_finite, blocks, frame$labels)
  if (!is.null(frame$mlp)) values[is.na(values)] <- NaN
  dim(values) <- c(count, length(values) %/% count)
  dimnames(values) <- list(NULL, rep(frame$labels, lengths(blocks) %/% count))
  values
}
