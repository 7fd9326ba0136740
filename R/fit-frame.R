# From a data frame to a matrix of predictors. A `frame` is a formula as read_formula() reads it, with what the
# training data showed: the `types` of the columns, the `terms` with their bases, and the `width`.

# The rows of `data`, and the `frame`, which learns from them if it has not yet. `given` holds `outcomes` and `weights`
# that came apart from the data. `label` names the data in errors, and "new_data" need not hold the outcome.
# `frame$count` says that `data` stands for so many rows, and `frame$is_chunk` that it is only some of them.
frame_rows <- function(frame, data, label, given = list(), unseen = "error") {
  has_response <- label != "new_data" && is.null(given$outcomes) && !isTRUE(frame$is_reconstruction)
  if (label == "validation" && unseen == "error") unseen <- "skip"
  wanted <- unique(c(frame$predictors, if (has_response) frame$response_columns))
  columns <- pick_columns(data, wanted, label, frame$types)
  rows <- c(given, list(columns = columns, numbers = seq_len(nrow(data)), total = nrow(data)))
  is_coded <- !is.null(frame$mlp)
  is_new <- is.null(frame$width)
  if (is_new && frame$is_checked) frame <- with_function_inputs(frame, columns)
  if (length(frame$optional)) rows$needed <- setdiff(wanted, frame$optional)
  if (is_coded) rows$needed <- as.character(if (has_response) frame$response_columns)
  rows <- complete_rows(rows, label)
  if (!length(rows$numbers)) {
    return(no_rows(rows, frame))
  }
  if (is_new) frame <- with_terms(with_types(frame, rows$columns[frame$predictors]))
  given_columns <- rows$columns[frame$predictors]
  rows$columns[frame$predictors] <- code_columns(given_columns, frame$types, unseen, is_coded, isTRUE(frame$is_chunk))
  # Where NA is no reason to leave a row out, an unseen level still is.
  drops_unseen <- if (is_coded) unseen == "na" else length(frame$optional) > 0L
  if (drops_unseen) rows <- without_unseen(rows, given_columns, rows$columns[frame$predictors])
  rows <- complete_rows(rows, label)
  count <- length(rows$numbers)
  if (!count) {
    return(no_rows(rows, frame))
  }
  # The labels that cut() and paste() make depend on these.
  if (length(frame$formats)) withr::local_options(frame$formats)
  if (is_new && frame$is_checked) frame <- with_predvars(frame, rows$columns, columns)
  variables <- if (is_new || !has_lone_factor(frame)) term_variables(frame, rows$columns, count)
  if (is_new && !is.null(variables)) frame <- with_bases(frame, variables)
  if (length(frame$term_types)) frame$term_types <- as_deparsed_here(frame$term_types, frame$terms, names(variables))
  given_variables <- as.list(variables)[names(frame$term_types)]
  for (name in names(frame$term_types)) {
    type <- frame$term_types[[name]]
    variables[[name]] <- code_levels(variables[[name]], type, name, unseen, is_coded, isTRUE(frame$is_chunk))
  }
  inputs <- function_inputs(frame, rows$columns)
  if (has_response) {
    values <- evaluated(frame$response, inputs, count)
    if (is_new && !frame$is_checked) frame$response <- as_first_learnt(frame$response, values)
    values <- stats::setNames(values, frame$outcomes)
    rows$outcomes <- frame_outcomes(values, FALSE, evaluated(frame$strata, inputs, count), frame$count)
  } else if (!is.null(rows$outcomes)) {
    rows$outcomes <- frame_outcomes(rows$outcomes, are_heads = rlang::is_named(rows$outcomes), rows = frame$count)
  }
  # A Cox model has no intercept to drop.
  if (is_new) frame$is_through_origin <- is_through_origin(frame) && !any(vapply(rows$outcomes, is_survival_part, TRUE))
  rows$offset <- summed_offset(frame$offset, inputs, count)
  if (label != "new_data") {
    rows$factors <- Filter(is.factor, c(rows$columns[frame$predictors], as.list(variables)[names(frame$term_types)]))
  }
  rows$inputs <- list(design_matrix(frame, rows$columns, variables, count))
  if (is_coded) frame$mlp$levels <- level_counts(frame, colnames(rows$inputs[[1L]]))
  if (is_coded && drops_unseen) rows <- without_unseen(rows, given_variables, variables[names(given_variables)])
  if (isTRUE(frame$is_reconstruction)) rows$outcomes <- list(reconstructed(frame, rows$inputs[[1L]]))
  frame$width <- ncol(rows$inputs[[1L]])
  rows[c("columns", if (!is_coded) "needed")] <- NULL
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
  is_bare <- names(columns) %in% bare_predictors(frame)
  is_coded <- !is.null(frame$mlp)
  if (frame$is_checked && !is_coded) frame$logicals <- names(Filter(rlang::is_bare_logical, columns[is_bare]))
  frame$matrix_columns <- matrix_names(columns[is_bare])
  type_of <- function(column, name, is_bare) {
    if (anyNA(column)) column <- column[!is.na(column)]
    column_type(column, name, is_bare, is_coded, frame$count %||% length(column))
  }
  frame$types <- Filter(Negate(is.null), Map(type_of, columns, names(columns), is_bare))
  frame$contrasts <- getOption("contrasts")
  if (!all(frame$is_plain)) frame$formats <- options("OutDec", "scipen")
  frame
}

term_variables <- function(frame, columns, count) {
  terms <- frame$terms
  if (!is.null(terms)) {
    used <- intersect(all.vars(attr(terms, "predvars") %||% terms), names(columns))
    data <- as_frame(as_native(function_inputs(frame, columns[used])), count)
    variables <- within_formula(stats::model.frame(terms, data, na.action = stats::na.pass))
    for (name in intersect(frame$texts, names(variables))) variables[[name]] <- as_native(columns[[name]])
    for (i in which(vapply(variables, is.factor, TRUE))) variables[[i]] <- plain_column(variables[[i]])
    check_one_each(variables, count)
  }
}

check_one_each <- function(values, count) {
  for (name in names(values)[vapply(values, NROW, 0L) != count]) {
    abort_column(name, "does not have one value for each row", "Compute it before the call.", "shape")
  }
  values
}

# `formula` is `~list(...)`, or NULL.
evaluated <- function(formula, columns, count) {
  if (!is.null(formula)) {
    used <- intersect(all.vars(formula), names(columns))
    in_calls <- intersect(used, variables_of(Filter(is.call, as.list(formula[[2L]]))))
    columns[in_calls] <- as_native(columns[in_calls])
    values <- within_formula(eval(attr(formula, "predvars") %||% formula[[2L]], columns[used], environment(formula)))
    unname(check_one_each(stats::setNames(values, vapply(listed_code(formula), label_of, "")), count))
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
    for (name in intersect(frame$logicals, names(which(attr(frame$terms, "dataClasses") == "logical")))) {
      variables[[name]] <- variables[[name]] != 0
    }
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
