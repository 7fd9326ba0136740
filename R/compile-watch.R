# What a trace has assumed of R: the variables that its functions read, the content of the environments and data tables
# among them, and options. A watcher holds frames weakly, since Python may hold the watcher.

new_watcher <- function() {
  fields <- list(parts = list(), settings = list(), seen = utils::hashtab("address"), frames_lost = the$frames_lost)
  list2env(fields, parent = emptyenv())
}

# For inst/python/retorch/tracing/guards.py.
watch_for_python <- function(action, watcher, box) {
  switch(action,
    add = {
      watcher <- watcher %||% new_watcher()
      if (holds_table(box$value)) watch_part(watcher, box, "value") else watch(watcher, box$value)
      watcher
    },
    settle = if (length(settle(watcher)$parts) || length(watcher$settings)) watcher,
    check = is_unchanged(watcher)
  )
}

# Notes what `x` leads to, as it is before the trace.
watch <- function(watcher, x, depth = 0L) {
  if (missing(x) || depth > deepest_list || reticulate::is_py_object(x)) {
    return()
  }
  if (is_collection(x)) lapply(unclass(x), watch, watcher = watcher, depth + 1L)
  if (inherits(x, "formula") && is.environment(environment(x))) {
    sides <- as.list(`attributes<-`(x, NULL))[-1L]
    watch(watcher, rlang::new_function(NULL, as.call(c(quote(list), sides)), environment(x)))
  } else if (is.atomic(x) || is.list(x)) {
    lapply(Filter(is.environment, attributes(x)), watch, watcher = watcher, depth + 1L)
  }
  # Text may name a function, for do.call().
  for (name in if (is.character(x) && length(x) <= 100L) intersect(x, names(globalenv()))) {
    if (rlang::is_closure(f <- globalenv()[[name]]) && is.null(watcher$seen[[f]])) {
      watch_part(watcher, globalenv(), name)
    }
  }
  if (isS4(x) && inherits(x, "genericFunction") && identical(x@package, ".GlobalEnv")) {
    return(watch(watcher, lapply(methods::findMethods(x), function(method) method@.Data)))
  }
  if (!(is.environment(x) || rlang::is_closure(x)) || !is.null(watcher$seen[[x]])) {
    return()
  }
  watcher$seen[[x]] <- TRUE
  if (is.environment(x)) {
    if (!nzchar(environmentName(x))) watch_part(watcher, as.environment(x), NULL)
  } else if (inherits(x, "retorch_lifted_function")) {
    watch(watcher, environment(x)$.state$f)
  } else if (identical(topenv(environment(x), NULL), topenv())) {
    own <- environment(x)
    if (is.environment(spec <- own$spec)) watch(watcher, list(`[[<-`(spec$members, "initialize", NULL), spec$inherit))
    if (inherits(x, "retorch_compiled")) watch(watcher, own$state$f)
  } else {
    uses <- uses_of_names(x)
    watcher$written <- c(watcher$written, uses$written)
    watcher$read <- c(watcher$read, uses$read)
    for (setting in uses$settings) watcher$settings[[deparse1(setting)]] <- list(setting, eval(setting, baseenv()))
    read <- names_read(x)
    # Text may name a function, and data.table writes `..name`.
    read$functions <- c(read$functions, setdiff(uses$text, ""), "Ops", "Math", "Summary", "as.double")
    read$variables <- c(read$variables, uses$in_formulas)
    read$variables <- c(read$variables, read$effects, sub("^[.][.](?=[[:alpha:]])", "", read$variables, perl = TRUE))
    if ("..." %in% all.names(body(x)) && !"..." %in% names(formals(x)) && exists("...", environment(x))) {
      watch(watcher, eval(quote(list(...)), environment(x)))
    }
    for (each in frames_read_by(x, read)) watch_part(watcher, each$frame, each$names)
    if (any(c(".GlobalEnv", "globalenv") %in% uses$read)) watch_part(watcher, globalenv(), setdiff(uses$read, ""))
    frame <- environment(x)
    while (uses$computes_names && !isNamespace(frame) && !identical(frame, emptyenv()) && !is_attached(frame)) {
      watch_part(watcher, frame, NULL)
      frame <- parent.env(frame)
    }
  }
}

# `names` is NULL for all that the environment holds, and will hold.
watch_part <- function(watcher, frame, names) {
  if (is_scope(frame) || is_frame_of_trace(frame)) {
    return()
  }
  part <- list2env(list(names = names, ignored = NULL), parent = emptyenv())
  values <- part_values(part, frame)
  part$values <- with_own_tables(values)
  watcher$parts <- c(watcher$parts, list(rlang::new_weakref(frame, part)))
  watch(watcher, values)
}

# The local variables of the traced code are made again by each call.
is_frame_of_trace <- function(frame) {
  running <- sys.frames()
  start <- Position(function(i) identical(sys.function(i), run_callback) && running[[i]]$is_traced, seq_along(running))
  !is.na(start) && any(vapply(running[-seq_len(start)], identical, TRUE, frame))
}

part_values <- function(part, frame) {
  names <- part$names
  if (is.null(names)) {
    names <- setdiff(ls(frame, all.names = TRUE), c("...", part$ignored))
    names <- names[!rlang::env_binding_are_lazy(frame, names)]
  }
  if (length(names)) mget(names, frame, ifnotfound = list(NULL)) else list()
}

# What the functions only write, such as a counter or a log, is an effect and not an input. What they change and also
# read keeps its value from before, so that the trace is not used again.
settle <- function(watcher) {
  effects <- setdiff(watcher$written, watcher$read)
  for (reference in watcher$parts) {
    part <- rlang::wref_value(reference)
    if (!is.null(part)) {
      now <- part_values(part, rlang::wref_key(reference))
      # A tensor that a hook keeps has to be that of the latest call.
      keeps_tensor <- vapply(now[names(now) %in% effects], holds_python, TRUE, NULL, 0L, "torch.Tensor")
      part$ignored <- setdiff(effects, names(which(keeps_tensor)))
      if (!is.null(part$names)) part$names <- setdiff(part$names, part$ignored)
      part$values <- part$values[!names(part$values) %in% part$ignored]
      if (!length(part$values)) part$values <- list()
    }
  }
  watcher$seen <- NULL
  watcher
}

is_unchanged <- function(watcher) {
  for (reference in watcher$parts) {
    part <- rlang::wref_value(reference)
    # A frame that is gone cannot change, unless its functions have gone on with a copy of it.
    if (is.null(part) && watcher$frames_lost != the$frames_lost) {
      return(FALSE)
    }
    if (!is.null(part) && !identical(part_values(part, rlang::wref_key(reference)), part$values)) {
      return(FALSE)
    }
  }
  for (setting in watcher$settings) {
    if (!identical(eval(setting[[1L]], baseenv()), setting[[2L]])) {
      return(FALSE)
    }
  }
  TRUE
}

holds_table <- function(x, depth = 0L) {
  if (missing(x) || depth > deepest_list) {
    return(FALSE)
  }
  if (is_collection(x)) any(vapply(unclass(x), holds_table, TRUE, depth + 1L)) else inherits(x, "data.table")
}

# A data.table changes in place, so only a deep copy keeps what it held.
with_own_tables <- function(x) {
  if (missing(x) || !holds_table(x)) {
    return(rlang::maybe_missing(x))
  }
  if (is_collection(x)) `attributes<-`(lapply(unclass(x), with_own_tables), attributes(x)) else rlang::duplicate(x)
}

# The names that `f` assigns to, those that it uses in any other way, and its calls that read a setting.
uses_of_names <- function(f) {
  found <- list(written = character(), read = character(), settings = list(), computes_names = FALSE)
  walk <- function(code, own, is_value) {
    if (is.symbol(code) || is.character(code)) found$read <<- c(found$read, setdiff(as.character(code), own))
    if (rlang::is_string(code)) found$text <<- c(found$text, code)
    if (!is.call(code) && !is.pairlist(code)) {
      return()
    }
    parts <- without_gaps(as.list(code))
    if (rlang::is_call(code, c("getOption", "Sys.getenv")) && rlang::is_string(parts[2L][[1L]])) {
      found$settings <<- c(found$settings, call(rlang::call_name(code), parts[[2L]]))
    }
    if (rlang::is_call(code, c("Sys.time", "Sys.Date", "proc.time"))) found$settings <<- c(found$settings, code)
    if (rlang::is_call(code, "~")) {
      found$in_formulas <<- c(found$in_formulas, all.names(code))
      found$settings <<- c(found$settings, quote(getOption("contrasts")), quote(getOption("na.action")))
    }
    found$computes_names <<- found$computes_names || computes_a_name(code)
    if (rlang::is_call(code, c("<-", "=", "<<-"))) {
      written <- target_names(code[[2L]])
      found$written <<- c(found$written, written)
      walk(code[[2L]], c(own, written), TRUE)
      return(walk(code[[3L]], c(own, if (!is_value) written), TRUE))
    }
    # The value of a statement in a block or a loop is not used, so `n <<- n + 1` there reads n for itself alone.
    is_used <- if (rlang::is_call(code, "{")) is_value & seq_along(parts) == length(parts) else TRUE
    if (rlang::is_call(code, c("if", "for", "while"))) is_used <- c(TRUE, TRUE, rep(is_value, length(parts) - 2L))
    Map(walk, parts, list(own), rep_len(is_used, length(parts)))
  }
  walk(formals(f), character(), TRUE)
  walk(body(f), character(), TRUE)
  found
}

computes_a_name <- function(code) {
  first <- if (is.call(code)) without_gaps(as.list(code))[2L][[1L]]
  rlang::is_call(code, c("eval", "eval_tidy", "exists", "as.formula", "formula", "reformulate")) ||
    (rlang::is_call(code, c("get", "get0", "mget"), n = 1L) && !is.character(first)) ||
    (rlang::is_call(code, c("do.call", "match.fun")) && rlang::is_call(first, c("paste", "paste0", "sprintf"))) ||
    (rlang::is_call(code, "[[") && any(c(".GlobalEnv", "globalenv") %in% all.names(first)) && !is.character(code[[3L]]))
}

target_names <- function(target) {
  if (!is.call(target)) {
    return(as.character(target))
  }
  is_field <- rlang::is_call(target, "$") || (rlang::is_call(target, "[[") && is.character(target[[3L]]))
  c(target_names(target[[2L]]), if (is_field) as.character(target[[3L]]))
}
