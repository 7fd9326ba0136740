# The outcomes of a fit, as a list of one part, or of several with names for a model of several heads.
# Each has a `target`, which is what Python is told of it and what later data is coded by.

# From `y`, for `count` rows.
given_outcomes <- function(y, count) {
  if (is.data.frame(y)) {
    is_table <- length(y) > 1L && (all(vapply(y, is.numeric, TRUE)) || all(vapply(y, is.logical, TRUE)))
    is_table <- is_table && !any(vapply(y, inherits, TRUE, "Surv"))
    y <- if (length(y) == 1L) y[[1L]] else if (is_table) y else as.list(y)
  }
  are_heads <- is_collection(y) && (length(y) != count || (rlang::is_named(y) && all(vapply(y, NROW, 0) == count)))
  if (are_heads && (!rlang::is_named(y) || anyDuplicated(names(y)))) {
    abort_argument("y", "one outcome, or a list of outcomes that each have a name of their own")
  }
  # Any other list has an element for each row.
  outcomes <- if (are_heads) plain_list(y) else list(if (is_collection(y)) pt_tensor(y, device = "cpu") else y)
  outcomes <- lapply(outcomes, as_r_or_tensor)
  for (i in which(vapply(outcomes, NROW, 0) != count)) {
    label <- paste0("y", if (are_heads) paste0("$", names(outcomes)[[i]]))
    message <- sprintf("`%s` has %s, but `x` has %d.", label, count_of(NROW(outcomes[[i]]), "row"), count)
    abort_retorch("shape", message, "The first dimension of every part counts its rows.")
  }
  outcomes
}

as_r_or_tensor <- function(part) {
  if (isS4(part) && inherits(part, "Matrix")) part <- as.matrix(part)
  if (inherits(part, "numpy.ndarray")) pt_tensor(part, device = "cpu") else part
}

as_classes_if_labels <- function(part) {
  if (is.character(part) && !is.array(part)) part <- as_factor(plain_column(part))
  if (is.logical(part) && !is.array(part)) factor(part, c(FALSE, TRUE)) else part
}

# In a data frame, numbers are doubles, and several columns of them are one outcome. Unnamed `values` came as `y`.
# They may stand for more `rows`.
frame_outcomes <- function(values, are_heads, strata = NULL, rows = NULL) {
  labels <- names(values) %||% "y"
  values <- Map(checked_outcome, values, labels, list(rows))
  is_table <- function(test) all(vapply(values, function(x) test(x) && !inherits(x, "Surv"), TRUE))
  if (!are_heads && (is_table(is.numeric) || (length(values) > 1L && is_table(is.logical)))) {
    values <- list(as_table_outcome(values))
  } else if (!are_heads && length(values) == 1L) {
    values <- unname(values)
  }
  values <- lapply(values, as_classes_if_labels)
  is_survival <- vapply(values, inherits, TRUE, "Surv")
  if (length(strata) && !any(is_survival)) abort_argument("x", "a formula with `Surv()` on the left, to use `strata()`")
  values[is_survival] <- lapply(values[is_survival], as_survival, strata)
  values
}

checked_outcome <- function(values, name, rows) {
  values <- plain_values(values, user_call())
  if (is.data.frame(values)) values <- do.call(cbind, lapply(values, plain_column))
  values <- plain_column(values)
  if (is.character(values)) {
    classes <- as_utf8(check_encoding(levels_type(values)$levels, name))
    refuse_column(name, text_problem(classes, rows %||% length(values)))
  } else if (!is_r_numbers(values) && !inherits(values, c("factor", "Surv"))) {
    abort_column(name, "is the outcome, and is neither classes nor numbers", "Convert it with `as.numeric()`.")
  }
  check_finite(if (is.integer(values) && !is.factor(values)) values + 0 else values, name)
}

# `colnames` are the data's own. `labels` are those that predictions have: the same, where each column has its own.
as_table_outcome <- function(values) {
  tables <- lapply(values, function(x) if (is.matrix(x)) x else matrix(x, NROW(x)))
  widths <- vapply(tables, ncol, 0L, USE.NAMES = FALSE)
  own <- unlist(Map(function(table, width) colnames(table) %||% rep("", width), tables, widths), use.names = FALSE)
  is_named <- nzchar(own) & !is.na(own)
  inner <- ifelse(is_named, own, sequence(widths))
  outer <- rep(names(values), widths)
  table <- do.call(cbind, unname(tables))
  if (is.null(outer)) {
    return(structure(table, labels = ifelse(is_named & !anyDuplicated(inner), own, paste0("y", seq_along(own)))))
  }
  is_alone <- rep(widths == 1L, widths)
  names <- ifelse(is_alone, outer, inner)
  is_clear <- !anyDuplicated(names)
  labels <- if (is_clear) ifelse(is_alone | is_named, names, unlist(Map(bound_labels, names(values), widths)))
  labels <- labels %||% ifelse(is_alone, outer, paste0(outer, ".", inner))
  structure(table, dimnames = list(NULL, if (is_clear) names else labels), labels = labels)
}

# For the columns of an outcome that have no name, as `log(a)` in `cbind(log(a), b)`.
bound_labels <- function(label, width) {
  code <- tryCatch(str2lang(label), error = function(error) NULL)
  is_bound <- rlang::is_call(code, "cbind", n = width)
  if (is_bound) vapply(as.list(code)[-1L], label_of, "") else paste0(label, ".", seq_len(width))
}

# A plain matrix of the times, the status and any stratum.
as_survival <- function(outcome, strata = NULL) {
  if (!attr(outcome, "type") %in% c("right", "counting")) {
    message <- sprintf("The outcome is survival data of the type \"%s\".", attr(outcome, "type"))
    abort_retorch("argument", message, "A Cox model takes `Surv(time, status)` or `Surv(start, stop, status)`.")
  }
  table <- unclass(outcome)[, , drop = FALSE]
  # As in coxph(), times that differ by a rounding error are tied.
  table[, -ncol(table)] <- signif(table[, -ncol(table)], 12L)
  if (length(strata)) table <- cbind(table, strata = as.integer(interaction(strata, drop = TRUE)) - 1)
  structure(table, is_survival = TRUE)
}

is_survival_part <- function(part) isTRUE(attr(part, "is_survival", TRUE))

target_of <- function(part, name) {
  columns <- column_names(part)
  labels <- attr(part, "labels", TRUE) %||% if (length(columns) && !is_survival_part(part)) columns
  list(
    name = name, levels = as.character(if (is.factor(part)) levels(part)), is_ordered = is.ordered(part),
    columns = columns, labels = labels, is_survival = is_survival_part(part)
  )
}

# `outcomes`, coded as those of `targets` were.
like_targets <- function(outcomes, targets) {
  wanted <- record_names(targets)
  if (!setequal(rlang::names2(outcomes), wanted)) {
    what <- if (all(nzchar(wanted))) paste("the outcomes", quoted(wanted, "`")) else "one outcome"
    abort_retorch("argument", sprintf("The model was trained on %s, and the data has others.", what))
  }
  Map(like_target, outcomes[match(wanted, rlang::names2(outcomes))], targets)
}

like_target <- function(part, target) {
  name <- if (nzchar(target$name)) target$name else "y"
  if (isTRUE(target$is_survival) != is_survival_part(part) || (is.factor(part) && !length(target$levels))) {
    abort_column(name, "is another kind of outcome than in training", "Give it as it was given then.")
  }
  if (!length(target$levels) || inherits(part, "torch.Tensor")) {
    return(if (isTRUE(target$is_survival)) part else like_columns(part, target$columns, name))
  }
  distinct <- distinct_values(if (is.factor(part)) part else as.vector(plain_column(part)))
  codes <- match_levels(distinct$values, target$levels, name)
  if (anyNA(codes)) {
    abort_unseen(name, level_text(distinct$values[is.na(codes)]), target$levels, "It has no output for another class.")
  }
  typed_factor(codes[distinct$rows], target)
}
