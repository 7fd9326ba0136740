# A fit's model is a reference, which dies with the process. The environment `stored` has the bytes to revive it, and
# they are written anew whenever R serialises the fit, so they cannot differ from the model that predicts.
#
# | In `stored` | Holds |
# |---|---|
# | `own`, `times`, `code` | The module that was trained, and what shows that it is still this fit's |
# | `model` | The module that was made from the bytes, once `own` is gone or is another fit's |
# | `bytes`, `device` | The model as it was last written, and where it was |
# | `session` | What is not to be saved: the first bytes, the fields that have passed the checksum, and large_values() |

with_stored_model <- function(fit) {
  fit <- with_checksum(unclass(fit))
  packed <- packed_model(fit$model)
  stored <- list(own = fit$model, times = times_trained(fit$model), bytes = packed$bytes, device = packed$device)
  code <- if (!nzchar(packed$problem)) r_code_of(fit$model)
  stored$code <- r_code_digest(code)
  fit$stored <- list2env(stored, parent = emptyenv())
  session <- session_of(fit)
  session$checked <- checked_fields(fit)
  session$values <- large_values(code)
  remember_in(fit$model, fit)
  check_serialise_hook()
  structure(fit, class = "retorch_fit")
}

packed_model <- function(model, only_observes = NULL) {
  packed <- helper("storage.objects.model_to_bytes", model, flatten_for_python, only_observes, call = user_call())
  if (nzchar(packed[[2L]])) {
    message <- sprintf("This fit will not survive `saveRDS()`, since %s. `pt_save()` keeps its weights.", packed[[2L]])
    sparing_the_fit(warn_retorch(message, "fit"))
  }
  rlang::set_names(packed, c("bytes", "problem", "device"))
}

# A weak reference is saved empty, so this also takes up a fit that has just been read.
session_of <- function(fit) {
  stored <- .subset2(fit, "stored")
  session <- if (is.environment(stored) && rlang::is_weakref(stored$session)) wref_value(stored$session)
  if (is.null(session)) {
    if (!is.environment(stored) || !is.raw(stored$bytes)) abort_damaged_fit("it has lost its weights")
    stored$own <- stored$own %||% .subset2(fit, "model")
    models <- c(stored$own, stored$model)
    tryCatch(lapply(models, is_live_object), error = function(error) abort_damaged_fit("it is malformed"))
    # The scaling's modules are made again.
    stored$record <- NULL
    stored$device <- stored$device %||% .subset2(fit, "device")
    session <- list2env(mget(c("bytes", "device"), stored), parent = emptyenv())
    # Not `stored` itself, since R frees a key one collection late.
    stored$key <- new.env(FALSE, emptyenv())
    stored$session <- rlang::new_weakref(stored$key, session)
    watch_serialising(stored)
    if (!is.null(stored$failure)) warn_of_earlier_model(stored$failure)
  }
  session
}

watch_serialising <- function(stored) {
  body <- quote(if (isNamespaceLoaded("retorch")) asNamespace("retorch")$before_serialising(stored))
  set_serialise_hook(stored, rlang::new_function(NULL, body, rlang::env(baseenv(), stored = stored)))
}

# Stored fits name this function. It starts no Python, since only a live module can have changed.
before_serialising <- function(stored) {
  # R marks a function that has run, which would change the bytes of the fit.
  watch_serialising(stored)
  # These ask the same question, and write nothing.
  asker <- if (sys.nframe() > 2L) sys.function(sys.nframe() - 2L)
  if (any(vapply(c(isNamespace, environmentName, topenv, print.default, prettyNum), identical, TRUE, asker))) {
    return(NULL)
  }
  earlier <- wref_value(stored$session)
  tryCatch(
    {
      # A packed module may have been unpacked, and changed, through another reference to it.
      lapply(Filter(is_unpacked, c(stored$own, stored$model)), revive_module)
      model <- live_model(stored)
      now <- if (is.null(model)) earlier else packed_model(model, only_observes)
      if (!is.null(now)) {
        stored$bytes <- if (identical(now$bytes, earlier$bytes)) earlier$bytes else now$bytes
        stored$device <- now$device
      }
      if (!is.null(model) && !is.null(stored$failure)) rm("failure", envir = stored)
    },
    # As after a fault on the GPU. An error would cost the user the whole file.
    retorch_error = function(error) {
      stored$failure <- conditionMessage(error)
      sparing_the_fit(warn_of_earlier_model(stored$failure))
    }
  )
  NULL
}

warn_of_earlier_model <- function(failure) {
  text <- "The fit's model could not be read for saving, so it is saved as it was when it was trained or last saved."
  warn_retorch(paste(text, failure), "fit", NULL)
}

# Whether a hook surely leaves the model's results alone: it gives no value, and changes none of its arguments.
only_observes <- function(hook) {
  last <- body(hook)
  while (rlang::is_call(last, "{") && length(last) > 1L) last <- last[[length(last)]]
  is_silent <- is.null(last) || rlang::is_call(last, c("<-", "<<-", "=", "invisible", "cat", "message", "print"))
  sets_a_part <- function(code) rlang::is_call(code, c("<-", "=")) && is.call(code[[2L]])
  # What a function of the user's own does with a tensor is not known.
  is_base <- function(name) identical(get0(name, environment(hook), "function"), get0(name, baseenv(), "function"))
  is_silent && !any(endsWith(all.names(body(hook)), "_")) && !length(find_in_code(body(hook), sets_a_part)) &&
    all(vapply(names_read(hook)$functions, is_base, TRUE))
}

times_trained <- function(model) fit_helper("training.lineage.times_trained", model)

is_own_model <- function(model, times) is_live_object(model) && times_trained(model) <= times

revive_module <- function(model) {
  if (reticulate::is_py_object(model) && !is_live_reference(model)) revive(references_of(model))
}

is_unpacked <- function(model) {
  reticulate::is_py_object(model) && !is.null(.subset2(reference_of(model), "cached")$bundle$objects)
}

holds_own_model <- function(fit) {
  session_of(fit)
  stored <- .subset2(fit, "stored")
  revive_module(stored$own)
  is_own_model(stored$own, stored$times)
}

# The module that predicts, or NULL if one has to be made from the bytes.
live_model <- function(stored) {
  if (is_own_model(stored$own, stored$times) && (is.null(stored$code) || reads_the_same(stored))) {
    stored$own
  } else if (is_own_model(stored$model, 0L)) {
    stored$model
  }
}

reads_the_same <- function(stored) {
  code <- r_code_of(stored$own)
  then <- wref_value(stored$session)$values
  identical(r_code_digest(code), stored$code) && (is.null(then) || are_same_values(large_values(code), then))
}

fit_model <- function(fit) {
  session <- session_of(fit)
  stored <- .subset2(fit, "stored")
  revive_module(stored$own)
  revive_module(stored$model)
  model <- live_model(stored)
  if (is.null(model)) {
    if (is.null(stored$model) && is_own_model(stored$own, stored$times)) {
      inform_retorch("A variable that the model reads has changed, so the fit uses its value from training.")
    }
    model <- fit_helper("storage.objects.model_from_bytes", session$bytes, session$device, unflatten_for_python)
    remember_in(model, fit)
    stored$model <- model
  }
  model
}

# `new` is `fit` after an assignment, which is no damage. Another module gets bytes of its own.
after_assignment <- function(fit, new) {
  model <- .subset2(new, "model")
  if (!identical(checked_fields(new), checked_fields(fit))) {
    check_undamaged(fit)
    new <- with_checksum(new)
  }
  if (is_module(model) && !identical(reference_of(model), reference_of(.subset2(fit, "model")))) {
    if (!helper("storage.objects.is_same", model, fit_model(fit), call = NULL)) {
      return(`oldClass<-`(with_stored_model(new), oldClass(fit)))
    }
    new$model <- .subset2(fit, "model")
  }
  `oldClass<-`(new, oldClass(fit))
}

#' @export
`$<-.retorch_fit` <- function(x, name, value) after_assignment(x, `[[<-`(unclass(x), name, value = value))

#' @export
`[[<-.retorch_fit` <- function(x, ..., value) after_assignment(x, `[[<-`(unclass(x), ..., value = value))

#' @export
`[<-.retorch_fit` <- function(x, ..., value) after_assignment(x, `[<-`(unclass(x), ..., value = value))
