# Shows a fit, and all that was decided for it.

#' @export
print.retorch_fit <- function(x, ...) {
  fit <- as_current(x)
  history <- fit$history
  endings <- c(
    epochs = if (isTRUE(fit$is_solved)) ", not converged" else "", converged = ", solved to convergence",
    patience = ", stopped early", callback = ", stopped by a callback", interrupt = ", interrupted"
  )
  ending <- endings[[fit$ending]]
  titles <- vapply(fit$outcomes, function(each) paste0(outcome_title(each), ", loss ", each$loss), "")
  details <- vapply(fit$outcomes, outcome_details, "")
  names <- record_names(fit$outcomes)
  best <- if (!is.null(fit$best_epoch)) {
    paste0(", with the weights of epoch ", fit$best_epoch, sprintf(" (best %s)", fit$monitor))
  }
  writeLines(c(
    if (any(nzchar(names))) {
      c(sprintf("<fit of %s>", count_of(length(names), "outcome")), paste0("Outcome ", names, ": ", titles, details))
    } else {
      c(sprintf("<fit of %s>", titles), paste0("Outcome: ", sub("_", " ", fit$outcomes[[1L]]$kind), details))
    },
    if (is.null(mlp_in(fit))) {
      paste0("Predictors: ", if (any(lengths(fit$scalings))) "standardised" else "not standardised")
    } else {
      mlp_lines(fit)
    },
    if (!is.null(fit$recipe)) paste("Recipe:", count_of(length(fit$recipe$steps), "step")),
    weighting_line(fit),
    paste0(count_of(nrow(history), "epoch"), if (isTRUE(fit$is_solved)) " of L-BFGS", " on ", fit$device, ending, best),
    if (isTRUE(fit$captured)) "Each step ran as one graph.",
    if (isFALSE(fit$captured)) paste0("The step was not captured as one graph, since ", fit$capture_problem, "."),
    if (isFALSE(fit$beats_constant)) "This fit is worse than a constant prediction."
  ))
  if (nrow(history)) print(history[unique(c(1L, fit$best_epoch, nrow(history))), ], digits = 4L, row.names = FALSE)
  invisible(x)
}

outcome_title <- function(outcome) {
  levels <- as.character(unlist(outcome$levels))
  if (length(levels)) {
    what <- paste0(if (isTRUE(outcome$is_counts)) "counts of ", count_of(length(levels), "level"))
    sprintf("%s (%s)", what, toString(levels, width = 50))
  } else if (outcome$kind == "quantiles") {
    paste0("quantiles (", toString(percentages(outcome$quantiles), width = 50), ")")
  } else {
    sub("_", " ", outcome$kind)
  }
}

percentages <- function(shares) sprintf("%g%%", 100 * shares)

outcome_details <- function(outcome) {
  shown <- function(values) toString(signif(values, 4L), width = 40)
  link <- paste0("link ", link_of(outcome), if (outcome$output != "scores") " (the model ends in probabilities)")
  scale <- if (outcome$kind == "survival") {
    "on the scale of the log hazard"
  } else if (is.null(outcome$scaling)) {
    "not standardised"
  } else {
    sprintf("standardised (center %s; scale %s)", shown(outcome$scaling$center), shown(outcome$scaling$scale))
  }
  paste0(", ", link, ", ", scale)
}

weighting_line <- function(fit) {
  by_class <- fit$settings$class_weights
  parts <- c(
    if (!is.null(fit$seen$weights)) "by row",
    sprintf("by `%s`", fit$seen$weights_column),
    if (length(by_class)) paste0("by class (", toString(paste(names(by_class), signif(by_class, 3L)), width = 50), ")")
  )
  offsets <- vapply(listed_code(fit$frame$offset), label_of, "")
  c(if (length(parts)) paste("Weights:", toString(parts)), if (length(offsets)) paste("Offset:", toString(offsets)))
}

#' @exportS3Method utils::str
str.retorch_fit <- function(object, ...) {
  utils::str(unclass(object)[c("history", "loss", "device", "ending", "best_epoch", "levels")], ...)
}

#' @export
plot.retorch_fit <- function(x, ...) {
  check_installed("ggplot2", "plot")
  history <- x$history
  columns <- setdiff(names(history), c("epoch", "lr"))
  measures <- sub("^valid_", "", columns)
  each <- function(values) rep(values, each = nrow(history))
  long <- data.frame(
    epoch = rep(history$epoch, length(columns)), value = as.double(unlist(history[columns])),
    measure = factor(each(measures), unique(measures)), rows = each(
      ifelse(columns == measures, "training", "validation")
    )
  )
  show_plot(
    ggplot2::ggplot(long, ggplot2::aes(.data$epoch, .data$value, colour = .data$rows)) +
      (if (!is.null(x$best_epoch)) ggplot2::geom_vline(xintercept = x$best_epoch, linetype = "dotted")) +
      (if (nrow(history) > 1L) ggplot2::geom_line(linewidth = 0.7) else ggplot2::geom_point()) +
      (if (nrow(history)) ggplot2::facet_wrap("measure", ncol = 1, scales = "free_y")) +
      ggplot2::scale_x_continuous(breaks = function(limits) unique(round(pretty(limits)))) +
      ggplot2::labs(
        x = "Epoch", y = NULL, colour = NULL,
        caption = if (!is.null(x$best_epoch)) "Dotted: the epoch whose weights were kept"
      )
  )
}
