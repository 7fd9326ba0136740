# A fit is a list. Its model is a reference, which dies with the process, so `stored` keeps the bytes to revive it.
new_fit <- function(result, frame, call) {
  result <- plain_list(result)
  result$history <- as_history(result$history)
  result$levels <- as.character(unlist(result$levels))
  with_stored_model(c(result, list(frame = frame)), call)
}

with_stored_model <- function(fit, call) {
  packed <- helper("storage.objects.model_to_bytes", fit$model, flatten_for_python, call = call)
  if (nzchar(packed[[2L]])) {
    message <- sprintf("This fit will not survive `saveRDS()`, since %s. `pt_save()` keeps its weights.", packed[[2L]])
    warn_retorch(message, "fit", call)
  }
  fit$stored <- list2env(list(bytes = packed[[1L]], times = times_trained(fit$model, call)), parent = emptyenv())
  structure(fit, class = "retorch_fit")
}

times_trained <- function(model, call) helper("training.fit.times_trained", model, call = call)

is_own_model <- function(model, times, call = NULL) {
  if (!is.null(model)) revive(references_of(model))
  !is.null(model) && is_live_reference(model) && times_trained(model, call) <= times
}

holds_own_model <- function(fit) is_own_model(.subset2(fit, "model"), .subset2(fit, "stored")$times)

fit_model <- function(fit, call) {
  if (holds_own_model(fit)) {
    return(.subset2(fit, "model"))
  }
  stored <- .subset2(fit, "stored")
  if (!is_own_model(stored$model, 0L, call)) {
    stored$model <- helper(
      "storage.objects.model_from_bytes", stored$bytes, fit$device, unflatten_for_python, call = call
    )
  }
  stored$model
}

#' @export
`$.retorch_fit` <- function(x, name) if (name == "model") fit_model(x, generic_call("$")) else .subset2(x, name)

#' @export
`[[.retorch_fit` <- function(x, i, ...) if (identical(i, "model")) fit_model(x, generic_call("[[")) else NextMethod()

#' @export
print.retorch_fit <- function(x, ...) {
  history <- x$history
  endings <- c(
    epochs = "", patience = ", stopped early", callback = ", stopped by a callback", interrupt = ", interrupted"
  )
  what <- if (length(x$levels)) paste0(count_of(length(x$levels), "level"), " (", toString(x$levels, width = 50), ")")
  cat(
    "<fit of ", what %||% sub("_", " ", x$outcome), ", loss ", x$loss, ">\n",
    count_of(nrow(history), "epoch"), " on ", x$device, endings[[x$ending]],
    if (!is.null(x$best_epoch)) paste(", with the weights of epoch", x$best_epoch), "\n",
    sep = ""
  )
  if (nrow(history)) print(history[unique(c(1L, x$best_epoch, nrow(history))), ], digits = 4L, row.names = FALSE)
  invisible(x)
}

#' @exportS3Method utils::str
str.retorch_fit <- function(object, ...) {
  utils::str(unclass(object)[c("history", "loss", "device", "ending", "best_epoch", "levels")], ...)
}

#' @export
plot.retorch_fit <- function(x, ...) {
  check_installed("ggplot2", "plot", generic_call("plot"))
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
