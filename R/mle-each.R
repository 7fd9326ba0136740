# Many fits of one likelihood. Those whose data differs only in its numbers share a recording.

checked_each <- function(each, f, given) {
  if (is.null(each)) {
    return(NULL)
  }
  is_values <- function(x) (is.list(x) || is.atomic(x)) && length(dim(x)) < 2L
  if (!is.list(each) || !length(each) || !rlang::is_dictionaryish(each) || !all(vapply(each, is_values, TRUE))) {
    hint <- "`asplit(m, 2)` makes a list of the columns of a matrix, and `as.list(d)` of those of a data frame."
    abort_argument("each", "a named list of arguments, each a list with one value for every fit", hints = hint)
  }
  if (length(unique(lengths(each))) > 1L || !length(each[[1L]])) {
    abort_argument("each", "made of lists of one length, which is at least 1")
  }
  known <- names(formals(f))[-1L]
  if (any(names(each) %in% given) || !("..." %in% known || all(names(each) %in% known))) {
    abort_argument("each", "named after further arguments of `nll`, which `...` does not give too", names(each))
  }
  as.list(each)
}

fit_each <- function(model) {
  count <- length(model$each[[1L]])
  progress <- local_progress("Fitting", count)
  fits <- list()
  is_done <- is_retried <- logical(count)
  keep <- function(found) {
    fits[[length(fits) + 1L]] <<- found
    # nlminb() may do better.
    is_retried[found$members] <<- rowSums(found$status == "unconverged") > 0L
    is_done[found$members] <<- TRUE
    progress(set = sum(is_done))
  }
  is_interrupted({
    for (group in groups_of(model, count)) fit_together(model, group, keep)
    if (sum(!is_done) > 1L) {
      inform_retorch(paste(
        sprintf("%s of the %s run one at a time, which is slower.", with_commas(sum(!is_done)), count_of(count, "fit")),
        "Fits run together where their data differs only in numbers, on which `nll` does not branch."
      ))
    }
    errors <- list()
    for (member in which(!is_done | is_retried)) {
      found <- tryCatch(quiet_lifting(fit_alone(model, member, function(...) NULL)), error = function(error) {
        if (inherits(error, "retorch_error_device")) stop(error)
        errors[[length(errors) + 1L]] <<- error
        status <- if (inherits(error, "retorch_error_not_finite")) "not finite" else "error"
        text <- if (status == "error") paste("The first was:", conditionMessage(error))
        c(failed_fits(model$parameters, status, 1L), list(members = member, error = text))
      })
      if (length(errors) == count) stop(errors[[1L]])
      keep(found)
      if (found$status[[1L]] == "interrupted") break
    }
  })
  fits
}

# Each fit would say again that the function runs in R.
quiet_lifting <- function(code) suppressMessages(code, classes = "retorch_message_replay")

groups_of <- function(model, count) {
  seen <- utils::hashtab()
  first_like <- function(key, member) seen[[key]] %||% utils::sethash(seen, key, member)
  firsts <- vapply(seq_len(count), function(i) first_like(data_shape(without_row_names(data_of(model, i))), i), 1L)
  Filter(function(members) length(members) > 1L, unname(split(seq_len(count), firsts)))
}

fit_together <- function(model, members, keep) {
  labels <- function(i) map_data(data_of(model, i), attributes)
  drops_names <- length(unique(lapply(members, labels))) > 1L
  # One of the first few has to start well.
  for (attempt in seq_len(min(length(members) - 1L, 10L))) {
    objective <- tryCatch(new_objective(model, members, drops_names), error = function(error) NULL)
    if (!is.null(objective)) break
    members <- members[-1L]
  }
  load <- function(places) {
    numbers <- lapply(members[places], function(i) unlist(data_leaves(data_of(model, i)), use.names = FALSE))
    helper(
      "inference.objective.load", objective$python, matrix(as.double(unlist(numbers)), ncol = length(places)), I(places)
    )
    helper("inference.mle.batch_of", objective$python, I(objective$start), call = user_call())
  }
  if (is.null(objective) || !(batch <- load(1L))$is_alike) {
    return()
  }
  start <- I(objective$start[!model$parameters$is_random])
  for (places in split(seq_along(members), (seq_along(members) - 1L) %/% batch$size)) {
    is_alike <- as.vector(load(places)$is_alike)
    if (!all(is_alike) && sum(is_alike) > 1L) load(places[is_alike])
    if (sum(is_alike) > 1L || all(is_alike)) {
      likelihood <- new_likelihood(objective, model$parameters)
      found <- helper("inference.mle.fit", likelihood, start, start, call = user_call())
      keep(c(found, list(members = members[places[is_alike]])))
    }
  }
  tell_if_apart(objective, "nll", "fits")
}

tell_if_apart <- function(objective, name, things) {
  if (!helper("inference.objective.is_batched", objective$python)) {
    text <- "`%s` branches on its parameters or cannot be batched, so %s ran apart or one at a time, which is slower."
    inform_retorch(paste(sprintf(text, name, things), "`ifelse()` and bounds need no branch."))
  }
}
