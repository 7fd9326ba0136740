#' Predict from a fit
#'
#' Gives one result for each row of `new_data`, and `NA` where the row has one. A data frame may have its columns in
#' any order, and others beside them.
#'
#' @param object A result of [pt_fit()].
#' @param new_data Data in the form that the fit was trained on. It need not hold the outcome.
#' @param type `"class"` for a factor, `"prob"` for a matrix with a column for each class, `"numeric"` for numbers in
#'   the outcome's units, or `"raw"` for the model's own output. By default, `"class"` or `"numeric"`.
#' @param batch_size The rows that go through the model at once. It is halved on out-of-memory.
#' @param ... Not used, except that `newdata` is taken for `new_data`.
#' @return A factor, a numeric vector, or a matrix or array with a row for each row of `new_data`.
#' @examplesIf retorch:::can_run_examples()
#' x <- scale(iris[1:4])
#' fit <- pt_fit(nn$Linear, x, iris$Species, lr = 0.1, verbose = FALSE)
#' predict(fit, x[c(1, 51, 101), ], type = "prob")
#' @export
predict.retorch_fit <- function(object, new_data, type = NULL, batch_size = max(object$batch_size, 256), ...) {
  call <- generic_call("predict")
  if (!all(rlang::names2(list(...)) == "newdata")) abort_argument("...", "empty", call)
  if (missing(new_data)) new_data <- list(...)$newdata %||% abort_argument("new_data", "the data to predict for", call)
  check_count(batch_size, call)
  if (!nzchar(object$outcome)) abort_argument("object", "a fit that has seen at least one batch", call)
  types <- c(if (object$outcome != "numbers") c("class", "prob") else "numeric", "raw")
  type <- type %||% types[[1L]]
  if (!rlang::is_string(type, types)) {
    abort_argument("type", paste("one of", toString(dQuote(types, FALSE)), "for this outcome"), call)
  }
  model <- fit_model(object, call)
  rows <- prediction_rows(object, new_data, model, call)
  values <- helper(
    "training.predict.predict",
    model, rows$data, object$inputs, as.integer(batch_size), if (type == "raw") "identity" else object$link,
    object$predictor_scaling, if (type != "raw") object$outcome_scaling, object$codings,
    call = call
  )
  values[is.nan(values)] <- NA
  if (!all(rows$is_complete)) values <- some_rows(values, replace(cumsum(rows$is_complete), !rows$is_complete, NA))
  switch(type,
    raw = values,
    numeric = as_numbers(values, object$frame$outcomes),
    as_classes(values, object, type)
  )
}

prediction_rows <- function(fit, new_data, model, call) {
  if (!is.null(fit$frame)) {
    forged <- forge_frame(fit$frame, new_data, call)
    return(list(data = array_dataset(list(forged$predictors), TRUE, call), is_complete = forged$is_complete))
  }
  if (is_dataset(new_data)) {
    return(list(data = new_data, is_complete = TRUE))
  }
  paired <- pair_data(new_data, NULL, holds_doubles(model, call), call)
  list(data = paired$data, is_complete = paired$is_kept)
}

as_numbers <- function(values, outcomes) {
  if (length(dim(values)) < 2L || identical(dim(values)[-1L], 1L)) {
    return(as.vector(values))
  }
  if (length(outcomes) == ncol(values)) colnames(values) <- sub("^[.]y", "y", outcomes)
  values
}

as_classes <- function(chances, fit, type) {
  if (fit$outcome == "two_classes") {
    # Several labels at once are each true or false.
    if (prod(dim(chances)[-1L]) > 1) {
      return(if (type == "prob") chances else chances > 0.5)
    }
    chances <- cbind(1 - as.vector(chances), as.vector(chances))
  }
  levels <- fit$frame$levels %||% fit$levels
  if (!length(levels)) levels <- as.character(seq_len(ncol(chances)) - 1L)
  if (length(dim(chances)) > 2L) {
    best <- function(scores) c(which.max(scores), NA)[[1L]] - 1L
    return(if (type == "prob") chances else apply(chances, seq_along(dim(chances))[-2L], best))
  }
  # A level that the data never had may have no output.
  chances <- cbind(chances, outer(chances[, 1L], rep(0, length(levels) - ncol(chances))))
  colnames(chances) <- levels
  if (type == "prob") chances else factor(levels[max.col(chances, "first")], levels)
}
