# When a recording may be replayed. While it is made, the scope notes in a record what each name resolved to, and the
# first thing that R/scope-lists.R does not list. Before a replay the names are resolved again.

# Makes the record that is open. `has_tape` says that it is of lifted code, whose tape sees no call of PyTorch.
open_record <- function(has_tape = FALSE) {
  the$record <- list2env(parent = emptyenv(), list(
    has_tape = has_tape, depth = sys.parent(), seed = globalenv()$.Random.seed, settings = ambient_settings(),
    frames_lost = the$frames_lost, by_frame = utils::hashtab("address"), scopes = utils::hashtab("address")
  ))
}

# It then holds frames weakly, since Python may hold the record.
close_record <- function(record) {
  if (identical(the$record, record)) {
    if (!identical(record$seed, globalenv()$.Random.seed)) stop_recording("it draws random numbers")
    utils::maphash(record$scopes, function(scope, ...) {
      made <- Filter(function(name) exists(name, outside_scope(scope)), attr(scope, "unbound")$variables)
      if (length(made)) stop_recording(sprintf("it assigns `%s <<- ...`", made[[1L]]))
    })
    the$record <- NULL
  }
  if (is.null(record$cause) && !is.null(record$by_frame)) {
    utils::maphash(record$by_frame, function(frame, part) {
      record$parts <- c(record$parts, list(rlang::new_weakref(frame, part)))
    })
  }
  record$by_frame <- record$scopes <- record$seed <- record$give_up <- NULL
  record
}

# `cause` completes "It runs in R at every call, since".
stop_recording <- function(cause = "it takes a derivative within") {
  record <- the$record
  if (!is.null(record)) {
    the$record <- NULL
    record$cause <- cause
    if (!is.null(record$give_up)) record$give_up()
  }
}

off_the_tape <- function() if (isTRUE(the$record$has_tape)) stop_recording("it uses tensors or PyTorch directly")

note_warning <- function(warning) {
  stop_recording(sprintf("it gives the warning \"%s\"", sub("\n.*", "", conditionMessage(warning))))
}

# What the listed functions read besides their arguments.
ambient_settings <- function() {
  list(.Options$digits, .Options$scipen, .Options$OutDec, Sys.getenv("TZ"), Sys.getlocale(), may_change_in_place())
}

# data.table writes into vectors, also into those that another variable shares. So only a copy shows a change.
may_change_in_place <- function(x = NULL) !is.array(x) && isNamespaceLoaded("data.table")

as_recorded <- function(x) if ((is.atomic(x) || is.list(x)) && may_change_in_place(x)) rlang::duplicate(x) else x

# `renew` is asked about each variable that has changed, and says whether the recording has taken its new value.
is_current <- function(record, renew = NULL) {
  is_same <- TRUE
  for (reference in record$parts) {
    part <- wref_value(reference)
    # A frame that is gone cannot change, unless its functions have gone on with a copy of it.
    is_same <- is_same &
      if (is.null(part)) record$frames_lost == the$frames_lost else resolves_alike(part, wref_key(reference), renew)
  }
  is_same && identical(record$settings, ambient_settings())
}

resolves_alike <- function(part, frame, renew) {
  now <- `names<-`(mget(part$names, frame, part$modes, list(not_found), inherits = TRUE), NULL)
  if (!identical(now, part$values, num.eq = FALSE)) {
    changed <- which(!mapply(identical, now, part$values, num.eq = FALSE))
    renewed <- function(i) renew(part, part$names[[i]], now[[i]], part$values[[i]])
    if (is.null(renew) || !all(vapply(changed, renewed, TRUE))) {
      return(FALSE)
    }
    part$values[changed] <- lapply(now[changed], as_recorded)
  }
  defined <- user_names(frame)
  is_same <- identical(defined, part$defined) || is.null(method_for_plain_data(frame, defined))
  if (is_same) part$defined <- defined
  is_same
}

not_found <- quote(`<not found>`)

note_lookup <- function(scope, name, mode, value) {
  frame <- outside_scope(scope)
  if (is.null(the$record) || environmentName(frame) %in% r_packages) {
    return()
  }
  part <- part_for(frame)
  if (!any(part$names == name & part$modes == mode)) {
    part$names <- c(part$names, name)
    part$modes <- c(part$modes, mode)
    part$values <- c(part$values, list(if (is.null(value) && mode == "function") not_found else as_recorded(value)))
    home <- home_of(frame, name)
    is_active <- is.null(attr(home, "name")) && isTRUE(rlang::env_has(home, name)) && bindingIsActive(name, home)
    if (is_active) stop_recording(sprintf("`%s` is an active binding", name))
  }
}

part_for <- function(frame) {
  parts <- the$record$by_frame
  if (is.null(parts[[frame]])) {
    defined <- user_names(frame)
    fields <- list(names = character(), modes = character(), values = list(), defined = defined)
    parts[[frame]] <- list2env(fields, parent = emptyenv())
    method <- method_for_plain_data(frame, defined)
    if (!is.null(method)) stop_recording(sprintf("R's own functions may call your method `%s()`", method))
  }
  parts[[frame]]
}

method_for_plain_data <- function(frame, names) {
  classes <- c(plain_classes, "default", "numeric", "double", "integer", "logical", "character", "torch.Tensor")
  endings <- paste0(".", classes)
  for (name in grep(".", names, fixed = TRUE, value = TRUE)) {
    generics <- vapply(endings[endsWith(name, endings)], sub, "", "", name, fixed = TRUE)
    is_generic <- generics %in% c(group_generics, names(baseenv()), names(asNamespace("stats")))
    if (any(is_generic) && exists(name, frame, mode = "function")) {
      return(name)
    }
  }
}

# For the names that the scope does not look up: R's primitives, and what was not defined when the scope was made.
note_scope <- function(scope) {
  scopes <- the$record$scopes
  if (!is.null(scopes[[scope]])) {
    return()
  }
  scopes[[scope]] <- TRUE
  outside <- outside_scope(scope)
  unbound <- attr(scope, "unbound")
  if (is.null(unbound)) {
    return(stop_recording("it calls a function that was loaded from a file"))
  }
  if (isTRUE(unbound$objects)) stop_recording("its code holds a function or another object, in place of a name")
  for (name in unbound$calls) {
    f <- get0(name, outside, "function")
    note_lookup(scope, name, "function", f)
    if (!is_plain_primitive(f)) bind(rlang::env_unbind(parent.env(scope), name), name, call_binding)
  }
  bind_new_variables(scope)
  if (unbound$dots && exists("...", outside) && !is_plain_data(eval(quote(list(...)), outside))) {
    stop_recording("it uses the `...` of a function around it")
  }
}

bind_new_variables <- function(scope) {
  names <- as.character(attr(scope, "unbound")$variables)
  is_defined <- rlang::env_has(outside_scope(scope), names, inherit = TRUE)
  bind(scope, names[is_defined], variable_binding)
  if (any(is_defined)) attr(scope, "unbound")$variables <- names[!is_defined]
}

# The local variables of the recorded code are made again by each call.
is_frame_of_record <- function(frame) any(vapply(sys.frames()[-seq_len(the$record$depth)], identical, TRUE, frame))

note_value <- function(x, name = NULL) {
  label <- function() if (is.null(name)) "it uses" else sprintf("`%s` is", name)
  if (inherits(x, c("python.builtin.object", "retorch_module", "retorch_method"))) {
    off_the_tape()
    note_state(x)
  } else if (is.environment(x)) {
    note_store(as.environment(x))
    stop_recording(paste(label(), "an environment"))
  } else if (is.object(x) && !all(oldClass(x) %in% plain_classes) && !identical(attr(class(x), "package"), "Matrix")) {
    stop_recording(sprintf("%s an object of class %s", label(), class(x)[[1L]]))
  }
}

note_bridge_function <- function(f, name) {
  is_exported <- !is.object(f) && isNamespace(environment(f))
  name <- if (is_exported) own_name(f, name, "retorch")
  if (is_exported && !name %in% pure_in_retorch) stop_recording(paste("it calls", shown_call(name))) else off_the_tape()
}

# The first call of `name` in the user's functions that are running, from the innermost.
shown_call <- function(name) {
  is_it <- function(code) is.call(code) && name %in% all.names(code[[1L]])[max(length(all.names(code[[1L]])), 1L)]
  running <- Filter(function(f) !is.null(scope_around(environment(f) %||% baseenv())), running_functions())
  found <- unlist(lapply(rev(running), function(f) find_in_code(body(f), is_it)))[[1L]] %||% call(name)
  sprintf("`%s`", cli::ansi_strtrim(deparse(without_values(found), nlines = 1L), 60L))
}

running_functions <- function() lapply(seq_len(sys.nframe()), sys.function)

# What a lifted or compiled function remembers. R writes a weak reference as an empty one, so none of it is serialised.
cache_of <- function(state) {
  cache <- if (!is.null(state$cache)) wref_value(state$cache)
  if (is.null(cache)) state$cache <- rlang::new_weakref(state, cache <- new.env(parent = emptyenv()))
  cache
}

show_cause <- function(cause) if (!is.null(cause)) cat("It runs in R at every call, since ", cause, ".\n", sep = "")

# For inst/python/retorch/graphs/guards.py.
record_for_python <- function(action, record) {
  switch(action,
    open = {
      off_the_tape()
      open_record()
    },
    close = close_record(record)$cause %||% (length(record$parts) > 0L),
    check = is_current(record)
  )
}
