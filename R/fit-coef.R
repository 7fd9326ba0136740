# The coefficients of a linear model, named and coded as lm() has them.

#' @rdname fit_verbs
#' @exportS3Method stats::coef
coef.retorch_fit <- function(object, ...) {
  hints <- c("For what each predictor adds, see `?fit_verbs`.", "`fit$model$state_dict()` has the weights.")
  coefficients_of(as_current(object)) %||% abort_lacking("coefficients", "its model is not one linear layer", hints)
}

# NULL unless the model is linear.
coefficients_of <- function(fit) {
  outcome <- fit$outcomes[[1L]]
  table <- if (nzchar(outcome$kind)) fit_helper("training.description.coefficients", fit_model(fit), stages_of(fit))
  if (is.null(table)) {
    return(NULL)
  }
  frame <- fit$frame
  names <- if (is.null(frame)) {
    unlist(if (length(fit$codings)) fit$codings[[1L]]$columns)
  } else {
    frame_columns(frame, frame$labels[fit$cases$terms])
  }
  if (length(names) != nrow(table) - 1L) names <- paste0("x", seq_len(nrow(table) - 1L))
  rownames(table) <- c("(Intercept)", names)
  constant <- names[is.infinite(fit$scalings[[1L]]$scale %||% 1)]
  first <- first_factor(frame, names)
  if (!is.null(first)) table <- with_contrasts(table, first, frame)
  has_no_intercept <- isTRUE(frame$drops_intercept) && all(table[1L, ] == 0)
  table[rownames(table) %in% setdiff(constant, if (length(first$levels) > 1L) first$columns), ] <- NA
  if (has_no_intercept || outcome$kind == "survival") table <- table[-1L, , drop = FALSE]
  by_output(table, outcome, fit$targets[[1L]])
}

# The type of the factor that has a column for each level, with its `label` and those `columns`.
first_factor <- function(frame, names) {
  classes <- attr(frame$terms, "dataClasses")
  logicals <- rlang::rep_named(as.character(names(classes)[classes == "logical"]), list(list(levels = c(FALSE, TRUE))))
  types <- c(frame$term_types, frame$types, logicals)
  for (label in frame$labels[!as.logical(frame$is_plain)]) {
    # A label has backticks around an odd name, and a type has none.
    type <- types[[label]] %||% types[[gsub("^`|`$", "", label)]]
    if (!length(type$levels)) next
    for (spelling in c(label, deparse(as.name(label), backtick = TRUE))) {
      columns <- paste0(spelling, levels(stand_in_factor(type)))
      if (all(columns %in% names)) {
        return(c(type, list(label = spelling, columns = columns)))
      }
    }
  }
}

# The intercept and the indicators of that factor say one thing twice, so they are written as lm() writes them.
with_contrasts <- function(table, first, frame) {
  places <- match(first$columns, rownames(table))
  means <- sweep(table[places, , drop = FALSE], 2L, table[1L, ], `+`)
  if (isTRUE(frame$drops_intercept)) {
    table[c(1L, places), ] <- rbind(0, means)
    return(table)
  }
  withr::local_options(contrasts = frame$contrasts %||% getOption("contrasts"))
  contrasts <- stats::contrasts(stand_in_factor(first))
  table[c(1L, places[-1L]), ] <- solve(cbind(1, contrasts), means)
  rownames(table)[places[-1L]] <- paste0(first$label, colnames(contrasts) %||% seq_len(ncol(contrasts)))
  table[-places[[1L]], , drop = FALSE]
}
