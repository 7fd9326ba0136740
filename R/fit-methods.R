# A fit is a list. Its model is a reference, which dies with the process, so `stored` keeps the bytes to revive it.
new_fit <- function(result, prepared, settings) {
  result$history <- as_history(result$history)
  result$outcomes <- Map(with_own_spelling, result$outcomes, prepared$blueprint$targets[seq_along(result$outcomes)])
  first <- result$outcomes[[1L]]
  is_single <- !nzchar(first$name)
  each <- function(field) vapply(rlang::set_names(result$outcomes, if (!is_single) outcome_names(result)), field, "")
  result$notes <- NULL
  with_stored_model(c(result, prepared$blueprint[c("frame", "codings", "targets")], list(
    validation_rows = prepared$validation_rows, seen = prepared$seen, settings = settings, version = 2L,
    is_from_c_locale = is_c_locale(), recipe = prepared$blueprint$recipe,
    outcome = each(function(outcome) outcome$kind), loss = each(function(outcome) outcome$loss), link = each(link_of),
    levels = as.character(if (is_single) unlist(first$levels)), predictor_scaling = result$scalings[[1L]],
    outcome_scaling = if (is_single) first$scaling
  )))
}

# What the data says of itself, beside its values.
origin_of <- function(given) {
  data <- given$data %||% given[["x"]]
  names <- if (is.data.frame(data)) {
    if (.row_names_info(data) > 0L) attr(data, "row.names")
  } else if (is.matrix(data) || is_sparse_matrix(data)) {
    rownames(data)
  }
  list(call = given$call, formula = given$formula, row_names = names)
}

# The call of pt_fit() whose `frame` this is, with the arguments `names`, also where they came through `...`.
written_call <- function(names, frame) {
  written <- function(name) eval(call("substitute", as.name(name)), frame)
  as.call(c(quote(pt_fit), lapply(rlang::set_names(names), written)))
}

with_own_spelling <- function(outcome, target) {
  outcome$name <- spelled_as(outcome$name, target$name)
  if (is.character(outcome$levels)) outcome$levels <- spelled_as(outcome$levels, target$levels)
  outcome
}

outcome_names <- function(fit) vapply(fit$outcomes, `[[`, "", "name")

# What turns the model's own output into a prediction.
link_of <- function(outcome) switch(outcome$output, probs = "identity", log_probs = "exp", outcome$link)

with_stored_model <- function(fit) {
  packed <- helper("storage.objects.model_to_bytes", fit$model, flatten_for_python, call = user_call())
  if (nzchar(packed[[2L]])) {
    message <- sprintf("This fit will not survive `saveRDS()`, since %s. `pt_save()` keeps its weights.", packed[[2L]])
    sparing_the_fit(warn_retorch(message, "fit"))
  }
  remember_in(fit$model, fit)
  stored <- list(bytes = packed[[1L]], times = times_trained(fit$model))
  if (!nzchar(packed[[2L]])) stored$code <- r_code_digest(fit$model)
  fit$stored <- list2env(stored, parent = emptyenv())
  structure(fit, class = "retorch_fit")
}

times_trained <- function(model) fit_helper("training.lineage.times_trained", model)

is_own_model <- function(model, times) {
  if (!is.null(model) && !is_live_reference(model)) revive(references_of(model))
  !is.null(model) && is_live_reference(model) && times_trained(model) <= times
}

holds_own_model <- function(fit) is_own_model(.subset2(fit, "model"), .subset2(fit, "stored")$times)

fit_model <- function(fit) {
  stored <- .subset2(fit, "stored")
  if (holds_own_model(fit)) {
    if (is.null(stored$code) || identical(r_code_digest(.subset2(fit, "model")), stored$code)) {
      return(.subset2(fit, "model"))
    }
    if (is.null(stored$model)) {
      inform_retorch("A variable that the model reads has changed, so the fit uses its value from training.")
    }
  }
  if (!is_own_model(stored$model, 0L)) {
    stored$model <- helper(
      "storage.objects.model_from_bytes", stored$bytes, fit$device, unflatten_for_python,
      call = user_call()
    )
    remember_in(stored$model, fit)
  }
  stored$model
}

#' @export
`$.retorch_fit` <- function(x, name) {
  switch(name,
    model = fit_model(x),
    loss_module = loss_module(x),
    .subset2(x, name)
  )
}

loss_module <- function(fit) {
  kept <- .subset2(fit, "settings")$loss
  modules <- Filter(is_module, lapply(Filter(is.raw, if (is.list(kept)) kept else list(kept)), revived_loss))
  if (length(modules)) if (is.list(kept)) modules else modules[[1L]]
}

#' @export
`[[.retorch_fit` <- function(x, i, ...) {
  if (rlang::is_string(i, c("model", "loss_module"))) `$.retorch_fit`(x, i) else NextMethod()
}
