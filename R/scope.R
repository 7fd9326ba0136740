# All code that retorch runs is the user's own code in a scope: two environments between a function and its own, whose
# bindings look each name up outside and give what stands for it. One is for calls and one for variables, since R looks
# for those differently.

is_scope <- function(frame) !is.null(attr(frame, "retorch_scope"))

outside_scope <- function(frame) {
  while (is_scope(frame)) frame <- parent.env(frame)
  frame
}

# NULL if there is none.
scope_around <- function(frame) {
  while (!is_scope(frame) && !nzchar(environmentName(frame))) frame <- parent.env(frame)
  if (is_scope(frame)) frame
}

settings_of <- function(frame) attr(scope_around(frame), "retorch_scope")

r_packages <- c("base", "stats", "utils")

package_of <- function(f) {
  top <- topenv(environment(f) %||% baseenv(), NULL)
  if (isNamespace(top)) environmentName(top) else if (is.primitive(f)) "base" else ""
}

is_of_retorch <- function(frame) identical(topenv(frame, NULL), topenv())

# `home` names the package whose functions count as the user's own.
in_scope <- function(f, home = package_of(f)) {
  outside <- environment(f)
  known <- the$scoped[[rlang::obj_address(f)]]
  if (!is.null(known)) known <- wref_value(known)
  # A function that an earlier call has made reads that call's variables, which a record has to see too.
  is_ready <- is.null(known) && !is.null(scope_around(outside)) &&
    (is.null(the$record) || is_scope(outside) || is_frame_of_record(outside))
  scoped <- if (is_ready) f else known$scoped %||% with_new_scope(f, home)
  if (!is.null(the$record)) note_scope(scope_around(environment(scoped)))
  if (!is.null(the$stores$undo)) bind_new_variables(scope_around(environment(scoped)))
  scoped
}

with_new_scope <- function(f, home) {
  outside <- environment(f)
  code <- in_plain_r(f)
  used <- names_in(code)
  is_direct <- vapply(used$calls, function(name) is_plain_primitive(get0(name, outside, "function")), TRUE)
  is_defined <- rlang::env_has(outside, used$variables, inherit = TRUE)
  # These have to be called straight from the function.
  direct <- c(used$calls[is_direct], if (any(c("UseMethod", "NextMethod") %in% used$calls)) "if")
  scope <- list(home = home, package = package_of(f), conversions = intersect(conversions, unlist(used)))
  calls <- c(setdiff(c(used$calls, "[["), direct), user_methods(outside, used$calls))
  frame <- fill_scope(new.env(FALSE, outside), c(scope, list(calls = calls)))
  frame <- fill_scope(new.env(FALSE, frame), c(scope, list(variables = used$variables[is_defined])))
  attr(frame, "unbound") <- list(
    calls = c(used$calls[is_direct], setdiff(intersect(used$calls, fixed_syntax), direct)),
    variables = used$variables[!is_defined], dots = used$dots, objects = used$objects
  )
  # From the code, since byte code has R's own `if` and `c` built in.
  scoped <- `attributes<-`(as.function(c(formals(f), list(body(code))), frame), attributes(f))
  if (utils::numhash(the$scoped) > 2000L) utils::clrhash(the$scoped)
  # In an environment, since a weak reference would copy a list, and the address of `f` could then be used again.
  known <- list2env(list(f = f, scoped = scoped), parent = emptyenv())
  the$scoped[[rlang::obj_address(f)]] <- rlang::new_weakref(outside, known)
  scoped
}

# Every name in the code, whether or not it turns out to be local.
names_in <- function(f) {
  calls <- variables <- character()
  has_objects <- FALSE
  walk <- function(code, is_target = FALSE) {
    if (is.symbol(code)) variables <<- c(variables, as.character(code))
    # Code that a program has built, as purrr::partial() does, may hold a function itself in place of its name.
    if (if (is.language(code)) is.object(code) else !is.pairlist(code) && !is_plain_data(code)) {
      has_objects <<- has_objects || !inherits(code, "srcref")
    }
    parts <- if (is.call(code) || is.pairlist(code)) without_gaps(as.list(code))
    if (is.call(code) && is.symbol(code[[1L]])) {
      callee <- as.character(code[[1L]])
      calls <<- c(calls, callee, if (is_target) paste0(callee, "<-"))
      parts <- if (callee %in% c("$", "@")) parts[2L] else parts[-1L]
      is_target <- is_target || callee %in% c("<-", "<<-", "=")
    }
    for (i in seq_along(parts)) walk(parts[[i]], is_target && i == 1L)
  }
  walk(formals(f))
  walk(body(f))
  is_dots <- grepl("^[.][.]([.]|[0-9]+)$", variables, useBytes = TRUE)
  has_dots <- any(is_dots) && !"..." %in% names(formals(f))
  list(calls = unique(calls), variables = unique(variables[!is_dots]), dots = has_dots, objects = has_objects)
}

# The names that the user's own frames define, from `frame` outwards.
user_names <- function(frame) {
  if (identical(frame, globalenv())) {
    return(names(frame))
  }
  is_users <- !isNamespace(frame) && !identical(frame, emptyenv()) && !is_attached(frame)
  if (is_users) c(if (!is_scope(frame)) names(frame), user_names(parent.env(frame)))
}

# S3 methods, which no code names.
user_methods <- function(frame, generics) {
  names <- methods_among(as.character(user_names(frame)), c(generics, group_generics))
  Filter(function(name) exists(name, frame, mode = "function"), names)
}

group_generics <- c("Ops", "Math", "Summary", "Complex", "matrixOps")

fill_scope <- function(frame, scope) {
  attr(frame, "retorch_scope") <- scope
  bind(frame, scope$calls, call_binding)
  # Files of version 2 have the variables in two groups.
  bind(frame, c(scope$variables, scope$as_is, scope$lifted), variable_binding)
  frame
}

# These are called too often to be looked up each time. A record looks them up once.
fixed_syntax <- c("if", "for", "$", "[", "[[")

bind <- function(frame, names, binding) {
  for (name in setdiff(names, names(frame))) {
    found <- if (name %in% fixed_syntax) get(name, outside_scope(frame))
    is_fixed <- !is.null(found) && (is.primitive(found) || identical(found, overrides[[name]]))
    if (is_fixed) frame[[name]] <- overrides[[name]] else makeActiveBinding(name, binding(frame, name), frame)
  }
}

# For names that are known only as the code runs.
bind_functions <- function(frame, names) {
  scope <- scope_around(frame)
  is_function <- function(name) nzchar(name) && !name %in% syntax && exists(name, frame, mode = "function")
  if (!is.null(scope)) bind(parent.env(scope), Filter(is_function, unique(names)), call_binding)
}

# The bindings hold their scope alone, whose parent R/memory-frames.R may change.
call_binding <- function(frame, name) {
  force(frame)
  force(name)
  seen <- stand_in <- NULL
  function() {
    f <- get0(name, parent.env(frame), "function")
    is_idle <- is.null(the$record) && is.null(the$run) && is.null(the$stores)
    if (is_idle && identical(f, seen)) {
      return(stand_in)
    }
    scope <- attr(frame, "retorch_scope")
    note_lookup(frame, name, "function", f)
    found <- if (!is.null(f)) scoped_function(f, scope, name)
    if (is_idle && (is.primitive(f) || isNamespace(environment(f)))) {
      seen <<- f
      stand_in <<- found
    }
    found
  }
}

variable_binding <- function(frame, name) {
  force(frame)
  force(name)
  function(value) {
    outside <- parent.env(parent.env(frame))
    if (!missing(value)) {
      stop_recording(sprintf("it assigns `%s <<- ...`", name))
      note_store(home_of(outside, name), name)
      return(assign(name, original_of(value), outside, inherits = TRUE))
    }
    value <- get(name, outside)
    if (!is.null(the$record)) note_lookup(frame, name, "any", value)
    if (!is.null(the$record$varying)) value <- variable_as_input(value, frame, name)
    scoped_value(value, attr(frame, "retorch_scope"), name)
  }
}

# The frame that defines `name`, or else the global one.
home_of <- function(frame, name) {
  while (!identical(frame, emptyenv()) && (is_scope(frame) || !exists(name, frame, inherits = FALSE))) {
    frame <- parent.env(frame)
  }
  if (identical(frame, emptyenv())) globalenv() else frame
}

# Each value passes here on its way in: from a variable, an argument, a list or a field.
scoped_value <- function(x, scope, name = NULL) {
  if (missing(x)) {
    return(rlang::missing_arg())
  }
  if (is.function(x) && !inherits(x, c("retorch_method", "python.builtin.object"))) {
    return(scoped_function(x, scope, name))
  }
  if (!is.null(the$record) || !is.null(the$stores)) note_value(x, name)
  x
}

scoped_function <- function(f, scope, name = NULL) {
  if (inherits(f, "refMethodDef")) f <- as.function(c(formals(f), list(body(f))), environment(f))
  if (inherits(f, "retorch_lifted_function")) {
    return(f)
  }
  f <- if (inherits(f, "retorch_covering")) attr(f, "original") else f
  if (!is.primitive(f) && (!is_r_method(f) || is_of_retorch(environment(f)))) {
    if (!is.null(the$record)) note_bridge_function(f, name)
    if (!is.null(the$stores)) note_state(f)
    return(f)
  }
  package <- package_of(f)
  is_named <- is.primitive(f) || isNamespace(environment(f)) || isS4(f)
  # Vectorize() and a family of glm() make functions of plain R.
  is_own <- if (package %in% r_packages) !is_named else !isS4(f) && package %in% c("", scope$home)
  if (is_own || (!is_named && !is.null(scope_around(environment(f))))) {
    return(in_scope(f, scope$home %||% package))
  }
  entry <- entry_for(f, name, package)
  if (!entry$is_pure && !is.null(the$record) && !(entry$is_unlisted && is_liftable(f))) {
    # What R's own code calls by name is part of the function that the user has called.
    is_part <- isTRUE(scope$package %in% r_packages) && identical(name, entry$name)
    if (!is_part) note_impure(entry$name)
  }
  if (!is.null(the$stores$undo) && (entry$name %in% c(writers, "plot") || package == "graphics")) {
    return(if (entry$name %in% writers) without_log(entry$stand_in) else function(...) invisible())
  }
  # Where there can be no R array on the device, nothing has to be copied.
  if (entry$is_unlisted && !has_arrays() && !length(scope$conversions)) f else entry$stand_in
}

# For a function that the user has handed to retorch.
scoped_entry <- function(f) scoped_function(f, list(home = c(setdiff(package_of(f), r_packages), "")[[1L]]))

scoped_arguments <- function(args, f) {
  if (is.null(the$record) && is.null(the$stores) && !any_is(args, is_r_method)) {
    return(args)
  }
  names <- lapply(rlang::names2(args), function(name) if (nzchar(name)) name)
  `names<-`(Map(scoped_value, args, list(list(home = package_of(f))), names), names(args))
}

# What leaves the scope is the function that the user wrote.
original_of <- function(f) {
  if (inherits(f, "retorch_covering")) {
    attr(f, "original")
  } else if (rlang::is_closure(f) && is_scope(environment(f))) {
    `environment<-`(f, outside_scope(environment(f)))
  } else {
    f
  }
}
