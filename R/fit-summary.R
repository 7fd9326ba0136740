# What a fit's model consists of, and the fit as tables. R/fit-verbs.R has the help page.

#' @rdname fit_verbs
#' @export
summary.retorch_fit <- function(object, ...) {
  parts <- list(
    call = object$call, description = utils::capture.output(print(object)), layers = layers_of(object),
    coefficients = coefficients_of(as_current(object)), nobs = object$cases$count
  )
  structure(parts, class = "summary.retorch_fit")
}

#' @export
print.summary.retorch_fit <- function(x, digits = 4L, ...) {
  layers <- x$layers
  number <- with_commas
  column <- function(title, values, side = "left") format(c(title, values), justify = side)
  frozen <- sum(layers$parameters - layers$trainable)
  table <- paste(
    column("Layer", ifelse(nzchar(layers$layer), layers$layer, "(model)")), column("Type", layers$type),
    column("Parameters", number(layers$parameters), "right"), cli::ansi_strtrim(c("Settings", layers$settings), 50L),
    sep = "  "
  )
  writeLines(c(
    x$description, if (!is.null(x$nobs)) paste("Trained on", count_of(x$nobs, "row")), "", trimws(table, "right"),
    paste0("Parameters: ", number(sum(layers$parameters)), if (frozen) sprintf(", of which %s frozen", number(frozen)))
  ))
  if (!is.null(x$coefficients)) {
    writeLines(c("", "Coefficients:"))
    print(x$coefficients, digits = digits)
  }
  invisible(x)
}

layers_of <- function(fit) {
  layers <- as_record(fit_helper("training.description.layers", fit_model(fit)))
  kinds <- list(layer = "", type = "", settings = "", parameters = 0, trainable = 0)
  as_frame(Map(function(name, kind) vapply(layers, `[[`, kind, name), names(kinds), kinds), length(layers))
}

# Shaped as lm(), glm() and nnet::multinom() shape them. A softmax tells only the differences between its scores.
by_output <- function(table, outcome, target) {
  if (has_several_quantiles(outcome)) {
    return(lapply(by_quantile_column(table, outcome, target), by_output, replace(outcome, "columns", 1L), target))
  }
  if (outcome$kind == "classes" && ncol(table) > 1L) {
    levels <- as.character(unlist(outcome$levels))
    colnames(table) <- if (length(levels)) levels[seq_len(ncol(table))] else seq_len(ncol(table)) - 1L
    base <- if (ncol(table) == 2L) 3L - success_column(outcome) else 1L
    table <- table[, -base, drop = FALSE] - table[, base]
    if (ncol(table) > 1L) {
      return(t(table))
    }
  }
  if (ncol(table) == 1L) {
    return(stats::setNames(table[, 1L], rownames(table)))
  }
  labels <- if (outcome$kind == "quantiles") percentages(outcome$quantiles) else target$columns
  `colnames<-`(table, if (length(labels) == ncol(table)) labels else paste0("y", seq_len(ncol(table))))
}

#' @rdname fit_verbs
#' @exportS3Method ggplot2::autoplot
autoplot.retorch_fit <- function(object, ...) { # nolint: object_name_linter.
  # plot() draws as well, which autoplot() must not.
  curves <- withr::with_pdf(NULL, plot(object))
  curves
}

# broom's tables are tibbles. Without that package, this is a plain data frame to every function.
as_tidy_table <- function(columns, rows = NROW(columns[[1L]])) {
  `oldClass<-`(as_frame(as.list(columns), rows), c("tbl_df", "tbl", "data.frame"))
}

#' @rdname fit_verbs
#' @exportS3Method generics::tidy
tidy.retorch_fit <- function(x, type = NULL, ...) { # nolint: object_name_linter.
  fit <- as_current(x)
  type <- type %||% if (is.null(coefficients_of(fit))) "layers" else "coefficients"
  check_choice(type, c("coefficients", "layers", "history"))
  if (type != "coefficients") {
    return(as_tidy_table(if (type == "layers") layers_of(fit) else fit$history))
  }
  table <- stats::coef(fit)
  if (is.list(table)) {
    each <- NROW(table[[1L]])
    quantiles <- as.double(unlist(fit$outcomes[[1L]]$quantiles))
    return(as_tidy_table(list(
      response = rep(names(table), lengths(table)), quantile = rep(quantiles, length(table), each = each),
      term = rep_len(rownames(as.matrix(table[[1L]])), sum(lengths(table))), estimate = unname(unlist(table))
    )))
  }
  if (!is.matrix(table)) {
    return(as_tidy_table(list(term = names(table), estimate = unname(table))))
  }
  are_classes <- fit$outcomes[[1L]]$kind == "classes"
  if (are_classes) table <- t(table)
  columns <- list(colnames(table)[col(table)], term = rownames(table)[row(table)], estimate = as.vector(table))
  names(columns)[[1L]] <- if (are_classes) "y.level" else "response"
  as_tidy_table(columns)
}

#' @rdname fit_verbs
#' @exportS3Method generics::glance
glance.retorch_fit <- function(x, ...) { # nolint: object_name_linter.
  history <- x$history
  kept <- match(x$best_epoch %||% nrow(history), history$epoch)
  as_tidy_table(c(
    list(nobs = x$cases$count %||% NA_integer_, parameters = sum(layers_of(x)$parameters), epochs = nrow(history)),
    lapply(history, `[`, kept), r_squared(x)
  ))
}

# On the training rows, for one outcome that is one column of numbers.
r_squared <- function(fit) {
  cases <- fit$cases
  is_single <- length(cases$values) == 1L && ncol(cases$values[[1L]]) == 1L && ncol(cases$outcomes[[1L]]) == 1L
  if (is_single && fit$outcomes[[1L]]$kind == "numbers" && !length(fit$targets[[1L]]$levels)) {
    weights <- (cases$weights %||% 1) * !cases$is_held
    observed <- cases$outcomes[[1L]][, 1L]
    # As in summary.lm(), a fit through the origin is compared with 0.
    baseline <- if (isTRUE(fit$frame$is_through_origin)) 0 else stats::weighted.mean(observed, weights)
    spread <- sum(weights * (observed - baseline)^2)
    list(r.squared = 1 - sum(weights * (observed - cases$values[[1L]])^2) / spread)
  }
}

#' @rdname fit_verbs
#' @exportS3Method generics::augment
augment.retorch_fit <- function(x, new_data = NULL, ...) { # nolint: object_name_linter.
  fit <- as_current(x)
  options <- list(...)
  if (!all(rlang::names2(options) %in% c("data", "newdata", "unseen", "batch_size"))) {
    abort_argument("...", "no more than `unseen` and `batch_size`")
  }
  data <- new_data %||% options[["newdata"]] %||% options[["data"]] %||% data_of_call(fit, parent.frame(), "new_data")
  if (is_in_chunks(data)) data <- all_chunks(as_source(data, "new_data"), "new_data")
  if (!is.data.frame(data) && !is.matrix(data)) abort_argument("new_data", "a data frame or a matrix", data)
  options <- options[names(options) %in% c("unseen", "batch_size")]
  type <- if (any(vapply(fit$outcomes, has_classes, TRUE))) "prob"
  predictions <- do.call(function(...) stats::predict(fit, data, type, ...), options)
  if (!has_heads(fit)) predictions <- list(predictions)
  observed <- observed_in(fit, data)
  added <- lapply(seq_along(predictions), function(i) {
    augmented_columns(predictions[[i]], observed[[i]], fit$outcomes[[i]], fit$targets[[i]])
  })
  data <- as.data.frame(data)
  columns <- c(if (is.character(attr(data, "row.names"))) list(.rownames = rownames(data)), data, unlist(added, FALSE))
  as_tidy_table(columns[!duplicated(names(columns), fromLast = TRUE)], nrow(data))
}

# An outcome_table() for each outcome, with a row for each of `data`; or NULL if that does not hold them.
observed_in <- function(fit, data) {
  if (is.data.frame(data) && has_own_outcome(fit$frame)) {
    tryCatch(
      {
        rows <- suppressWarnings(like_training(data_frame_rows(fit, data, "data", unseen = "na"), fit$targets))
        places <- match(seq_len(nrow(data)), rows$numbers)
        lapply(rows$outcomes, function(part) outcome_table(part)[places, , drop = FALSE])
      },
      retorch_error = function(error) NULL
    )
  }
}

augmented_columns <- function(values, observed, outcome, target) {
  if (has_several_quantiles(outcome)) {
    return(unlist(recursive = FALSE, lapply(seq_along(values), function(i) {
      own <- replace(outcome, c("name", "columns"), list(names(values)[[i]], 1L))
      augmented_columns(values[[i]], if (!is.null(observed)) observed[, i, drop = FALSE], own, target)
    })))
  }
  if (!is.numeric(values) || length(dim(values)) > 2L) {
    abort_lacking("columns to add", "its model gives more than a row of numbers for each row", "Use `predict()`.")
  }
  named <- function(prefix, values) {
    prefix <- paste(c(prefix, if (nzchar(outcome$name)) outcome$name), collapse = "_")
    if (!is.matrix(values)) {
      return(stats::setNames(list(values), prefix))
    }
    places <- seq_len(ncol(values))
    stats::setNames(lapply(places, function(j) unname(values[, j])), paste0(prefix, "_", colnames(values) %||% places))
  }
  if (has_classes(outcome) && !is.null(colnames(values))) {
    levels <- colnames(values)
    classes <- factor(levels[max.col(values, "first")], levels, ordered = isTRUE(target$is_ordered))
    return(c(named(".pred_class", classes), named(".pred", values)))
  }
  observed <- if (!is.null(observed)) observed_like(values, observed, outcome, target)
  c(named(".fitted", values), if (!is.null(observed)) named(".resid", observed - values))
}
