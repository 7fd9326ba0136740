# Training further: what an earlier fit, or a module that one has trained, hands on.

handed_on <- c("frame", "codings", "targets", "scalings", "outcomes", "seen", "settings")

# NULL if `model` has no past.
recalled <- function(model) {
  if (inherits(model, "retorch_fit")) {
    fit <- as_current(model)
    more <- list(response = fit$frame, recipe = fit$recipe, is_solved = isTRUE(fit$is_solved), is_fit = TRUE)
    return(c(unclass(fit)[handed_on], more))
  }
  records <- if (is_module(model)) fit_helper("training.lineage.recall", model)
  records <- lapply(records, function(raw) if (length(raw)) unserialize(raw))
  if (!any(lengths(records))) {
    return(NULL)
  }
  # A module with a new head has the one record and not the other.
  c(
    records[[1L]][c("frame", "codings", "scalings", "seen")], records[[2L]][c("targets", "outcomes", "settings")],
    list(response = records[[2L]]$frame, is_fit = FALSE)
  )
}

is_module <- function(x) inherits(x, "torch.nn.modules.module.Module")

# The module carries its preprocessing from now on, for a later pt_fit() that is given it without its fit.
remember_in <- function(model, fit) {
  fit <- unclass(as_current(fit))
  # A loss that has a name decides the link, so it is a part of what the weights mean.
  is_named <- all(rapply(list(fit$settings$loss), is.character))
  fit$settings <- fit$settings[intersect(c(if (is_named) c("loss", "quantiles"), "standardise"), names(fit$settings))]
  record <- serialize(fit[intersect(handed_on, names(fit))], NULL)
  pipeline <- fit[c("scalings", "outcomes")]
  fit_helper("training.lineage.remember", model, pipeline, coding_text(fit), record, as.list(scaled_columns(fit)))
}

# The names that go with the scaling of the first input, for a file of weights. An error here must not cost the fit.
scaled_columns <- function(fit) {
  count <- length(fit$scalings[[1L]]$center)
  columns <- if (count) tryCatch(as_utf8(matrix_columns(fit, NULL)), error = function(error) NULL)
  columns <- setdiff(columns, "(offset)")
  if (length(columns) == count && !anyNA(columns) && all(validUTF8(as.character(columns)))) columns
}

# All that decides which number stands where in the inputs.
coding_text <- function(blueprint) {
  frame <- blueprint$frame
  described <- lapply(c(frame$types, frame$term_types, blueprint$codings), `[`, c("levels", "columns"))
  text <- c(frame$labels, if (!is.null(frame$terms)) deparse(attr(frame$terms, "predvars")), unlist(described))
  iconv(paste(enc2utf8(as.character(text)), collapse = " "), "UTF-8", "ASCII", sub = "byte")
}

# The earlier frame, provided that `frame` asks for the same predictors. Its outcome is taken from `frame`.
like_frame <- function(frame, earlier) {
  kept <- earlier$frame
  if (is.null(frame)) {
    if (!has_own_outcome(kept)) abort_argument("y", "given, as it was for the earlier fit")
    return(kept)
  }
  key <- function(frame) {
    labels <- gsub("`", "", frame$labels, fixed = TRUE)
    is_product <- grepl(":", labels, fixed = TRUE)
    labels[is_product] <- vapply(strsplit(labels[is_product], ":"), function(parts) toString(sort(parts)), "")
    c(labels, if (!is.null(frame$offset)) deparse1(frame$offset[[2L]]))
  }
  extra <- setdiff(key(frame), c(key(kept), if (frame$has_dot) frame$labels[frame$is_plain]))
  # Without a formula there is no way to name the terms, so the earlier ones hold.
  changed <- if (!is.null(frame$response) || !earlier$is_fit) c(extra, setdiff(key(kept), key(frame)))
  is_same <- is_same_response(frame, kept)
  if (length(changed) || (earlier$is_fit && !is_same)) {
    changed <- c(changed, if (!is_same) frame$outcomes)
    message <- sprintf("The formula differs from the fit's in %s.", quoted(changed, "`"))
    abort_retorch("argument", message, "Leave it out to train further: `pt_fit(fit, data = )`. Or start a new fit.")
  }
  parts <- c("response", "response_columns", "strata", "outcomes")
  has_same_calls <- !is.null(frame$response) && identical(frame$outcomes, kept$outcomes) && !is.null(kept$response)
  parts <- if (has_same_calls) c("response_columns", "strata") else parts
  kept[parts] <- lapply(parts, function(part) frame[[part]])
  kept
}

# An outcome that came as `y` has no name to go by.
is_same_response <- function(frame, kept) {
  is.null(frame$response) || is.null(kept$response) || setequal(frame$outcomes, kept$outcomes)
}

# `given`, with the fit's own share for validation and its weights, unless the user gave others.
with_earlier_rows <- function(given, is_missing, earlier) {
  if (is_missing[["validation"]]) given$validation <- earlier$seen$share
  if (is_missing[["weights"]]) {
    given$weights <- earlier$seen$weights_column
    given$reuses_weights <- !is.null(earlier$seen$weights)
  }
  given
}

inherited_settings <- c(
  "loss", "quantiles", "class_weights", "optimizer", "lr", "batch_size", "accumulate", "shuffle", "clip", "precision",
  "metrics"
)

# `settings`, with the earlier fit's in place of those that the user left out. NA stands for what could not be kept.
# `left_out` names those that nobody chose, which leaves the way of training to Python.
with_earlier_settings <- function(settings, is_missing, earlier) {
  names <- if (isTRUE(earlier$is_fit)) inherited_settings else c("loss", "quantiles")
  names <- intersect(names[is_missing[names]], names(Filter(Negate(is.null), earlier$settings)))
  # A solved fit used none of these, and one that was trained in steps goes on so.
  unused <- if (isTRUE(earlier$is_solved)) c("optimizer", "lr", "batch_size", "accumulate", "clip")
  names <- setdiff(names, unused)
  chosen <- c(names(which(!is_missing)), setdiff(names, intersect("batch_size", earlier$settings$left_out)))
  settings$left_out <- setdiff(c("optimizer", "epochs", "batch_size"), chosen)
  if (!is_missing[["optimizer"]]) names <- setdiff(names, "lr")
  if (!is_missing[["loss"]] && !identical(settings$loss, "quantile")) names <- setdiff(names, "quantiles")
  settings[names] <- earlier$settings[names]
  if (identical(settings$optimizer, NA)) {
    inform_retorch("A fit does not keep an optimizer of your own, so \"adam\" is used unless you give `optimizer`.")
    settings$optimizer <- "adam"
  }
  if ("loss" %in% names) settings$loss <- revived_loss(settings$loss)
  settings
}

kept_settings <- function(settings, model) {
  kept <- settings[c(inherited_settings, "standardise", "left_out")]
  kept["loss"] <- list(kept_loss(settings$loss, model))
  kept["metrics"] <- list(Filter(is.character, settings$metrics))
  if (!is.character(kept$optimizer)) kept[c("optimizer", "lr")] <- list(NA, NULL)
  kept
}

# Bytes, so that a fit holds neither a function's surroundings nor a reference that saveRDS() would lose.
kept_loss <- function(loss, model) {
  if (is.null(loss) || is.character(loss)) {
    return(loss)
  }
  if (is.list(loss)) {
    return(lapply(loss, kept_loss, model))
  }
  is_small <- utils::object.size(values_of(outside_variables(loss))) < 1e6
  value <- if (reticulate::is_py_object(loss)) loss else boxed(loss)
  (if (is_small) helper("storage.objects.loss_to_bytes", value, model, flatten_for_python, call = NULL)) %||% NA
}

revived_loss <- function(kept) {
  if (identical(kept, NA)) {
    hint <- "A fit does not keep one that is large, or that uses the model's weights. Give it again."
    abort_retorch("argument", "The fit does not have the loss that it was trained with.", hint, argument = "loss")
  }
  if (is.list(kept)) {
    return(lapply(kept, revived_loss))
  }
  if (!is.raw(kept)) {
    return(kept)
  }
  helper("storage.objects.model_from_bytes", kept, "cpu", unflatten_for_python, call = user_call())
}

# Whether `standardise` lets the earlier scaling stand.
keeps_scaling <- function(standardise, earlier) {
  is_scaled <- function(outcome) !is.null(outcome$scaling) && outcome$kind != "survival"
  is_on_own_scale <- function(outcome) outcome$link == "identity" && outcome$kind != "survival"
  was <- c(predictors = any(lengths(earlier$scalings)), outcome = any(vapply(earlier$outcomes, is_scaled, TRUE)))
  has_numbers <- any(vapply(earlier$outcomes, is_on_own_scale, TRUE))
  agrees <- is.null(standardise) || identical(standardise, earlier$settings$standardise) ||
    all((what_to_standardise(standardise) == was)[c(TRUE, has_numbers)])
  if (!agrees && earlier$is_fit) {
    abort_argument("standardise", "left out, since a fit keeps its scaling", hints = "To change that, start a new fit.")
  }
  agrees
}

# Whether each of `columns` has another value than its `center`.
are_off_center <- function(columns, center) {
  is_off <- function(values, center) abs(values - center) > 1e-6 * abs(center)
  if (is_sparse_matrix(columns)) {
    counts <- diff(columns@p)
    owners <- rep(seq_along(counts), counts)
    return((counts < nrow(columns) & center != 0) | seq_along(counts) %in% owners[is_off(columns@x, center[owners])])
  }
  values <- as.matrix(columns)
  vapply(seq_along(center), function(j) any(is_off(values[, j], center[[j]]), na.rm = TRUE), TRUE)
}

# A predictor that was constant has the scale Inf, which leaves it without effect for good.
warn_of_lost_columns <- function(inputs, scalings) {
  for (i in which(lengths(scalings) > 0L & vapply(inputs, function(part) length(dim(part)) == 2L, TRUE))) {
    constant <- which(is.infinite(scalings[[i]]$scale))
    center <- scalings[[i]]$center[constant]
    lost <- if (length(constant)) constant[are_off_center(inputs[[i]][, constant, drop = FALSE], center)]
    if (length(lost)) {
      names <- unique(colnames(inputs[[i]])[lost] %||% paste("column", lost))
      text <- sprintf("An input from %s was constant in the first fit, so it has no effect.", quoted(names, "`"))
      cure <- "To learn it, start a new fit on all the rows: `data` may be a function that gives one chunk at a time."
      warn_retorch(paste(text, cure), "preprocessing")
    }
  }
}
