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
  is_constant <- c(FALSE, rep_len(is.infinite(fit$scalings[[1L]]$scale %||% 1), nrow(table) - 1L))
  frame <- fit$frame
  is_survival <- outcome$kind == "survival"
  has_intercept <- !isTRUE(frame$drops_intercept) || is_survival
  table <- if (is.null(frame)) {
    with_row_names(table, is_constant, unlist(if (length(fit$codings)) fit$codings[[1L]]$columns))
  } else {
    as_in_lm(table, is_constant, frame, frame$labels[fit$cases$terms], has_intercept)
  }
  is_idle <- is_survival || (!has_intercept && isTRUE(all(table[1L, ] == 0)))
  by_output(if (is_idle) table[-1L, , drop = FALSE] else table, outcome, fit$targets[[1L]])
}

with_row_names <- function(table, is_constant, names) {
  if (length(names) != nrow(table) - 1L) names <- paste0("x", seq_len(nrow(table) - 1L))
  rownames(table) <- c("(Intercept)", names)
  table[is_constant, ] <- NA
  table
}

# `table` has a row for the constant, and one for each column of the matrix. `labels` has their terms.
as_in_lm <- function(table, is_constant, frame, labels, has_intercept) {
  spelt <- ifelse(make.names(frame$labels) == frame$labels, frame$labels, paste0("`", frame$labels, "`"))
  by_term <- columns_by_term(frame, labels, paste0(spelt, ifelse(frame$labels %in% frame$logicals, "TRUE", "")))
  owners <- c(0L, rep(seq_along(by_term), lengths(by_term)))
  if (is.null(frame$terms) || length(owners) != nrow(table)) {
    return(with_row_names(table, is_constant, unlist(by_term)))
  }
  with_columns_of_lm(with_row_names(table, FALSE, unlist(by_term)), is_constant, frame, owners, has_intercept)
}

# The constant and a column for each level say one thing twice. So the terms concerned are written as lm() writes them,
# by solving for its coefficients on a row for each cell. `owners` has the term of each row of `table`, and 0 at first.
with_columns_of_lm <- function(table, is_constant, frame, owners, has_intercept) {
  withr::local_options(contrasts = frame$contrasts %||% getOption("contrasts"))
  terms <- frame$terms
  pattern <- attr(terms, "factors")
  first <- first_contrasts(pattern, are_factors(terms))[, 2L]
  holding <- constant_terms(terms, has_intercept)
  varied <- rowSums(pattern[, c(if (has_intercept) first, utils::head(holding, 1L)), drop = FALSE]) > 0L
  variables <- stand_ins(frame)
  own <- stand_in_matrix(terms, variables, varied)
  is_number <- names(variables) %in% frame$logicals & !are_factors(terms)
  variables[is_number] <- list(stats::C(factor(c(FALSE, TRUE)), "contr.treatment"))
  theirs <- stand_in_matrix(structure(terms, intercept = as.integer(has_intercept)), variables, varied)
  places <- c(0L, which(!frame$is_plain))
  solved <- places[c(TRUE, colSums(pattern[!varied, , drop = FALSE]) == 0L)]
  own_terms <- places[attr(own, "assign") + 1L]
  their_terms <- places[attr(theirs, "assign") + 1L]
  # Every other term has the same columns on both sides.
  rownames(table)[owners %in% setdiff(places, solved)] <- colnames(theirs)[!their_terms %in% solved]
  is_solved <- owners %in% solved
  means <- cbind(1, own[, own_terms %in% solved[-1L], drop = FALSE]) %*% table[is_solved, , drop = FALSE]
  absent <- rownames(table)[is_constant]
  table[is_constant, ] <- NA
  decomposed <- qr(theirs[, their_terms %in% solved, drop = FALSE])
  if (!any(varied) || max(abs(qr.resid(decomposed, means))) > 1e-8 * max(abs(means))) {
    return(table)
  }
  rewritten <- qr.coef(decomposed, means)
  # The first holds the constant, even if it is the indicator of the only level.
  rewritten[rownames(rewritten) %in% absent & seq_len(nrow(rewritten)) > 1L, ] <- NA
  if (!has_intercept) rewritten <- rbind(`(Intercept)` = 0, rewritten)
  owners <- c(owners[!is_solved], if (!has_intercept) 0L, their_terms[their_terms %in% solved])
  rbind(table[!is_solved, , drop = FALSE], rewritten)[order(owners), , drop = FALSE]
}
