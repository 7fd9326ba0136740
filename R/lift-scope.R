# A lifted function is the same code in a scope: two environments between it and its own, whose bindings look each name
# up outside and give what stands for it. One is for calls and one for variables, since R looks for those differently.
#
# The mode is "lift" under pt_lift(), and "method" in a module's methods and in losses.

is_scope <- function(frame) !is.null(attr(frame, "retorch_scope"))

outside_scope <- function(frame) {
  while (is_scope(frame)) frame <- parent.env(frame)
  frame
}

is_in_scope <- function(f, mode) {
  frame <- environment(f)
  while (!nzchar(environmentName(frame)) && !is_scope(frame)) frame <- parent.env(frame)
  identical(attr(frame, "retorch_scope")$mode, mode)
}

# `home` names the package whose functions count as the user's own.
in_scope <- function(f, mode, home = package_of(f)) {
  address <- paste(mode, rlang::obj_address(f))
  if (!is.null(known <- the$scoped[[address]]) && !is.null(known <- rlang::wref_value(known))) {
    return(known$scoped)
  }
  if (is_in_scope(f, mode)) {
    return(f)
  }
  used <- names_used(f, mode)
  outside <- environment(f)
  scope <- list(mode = mode, home = home)
  calls <- fill_scope(new.env(FALSE, outside), c(scope, used["calls"]))
  variables <- fill_scope(new.env(FALSE, calls), c(scope, used[c("as_is", "lifted")]))
  # From the code, since byte code has R's own `if` and `c` built in.
  scoped <- `attributes<-`(as.function(c(formals(f), list(body(f))), variables), attributes(f))
  # In an environment, since a weak reference would copy a list, and the address of `f` could then be used again.
  known <- list2env(list(f = f, scoped = scoped), parent = emptyenv())
  if (utils::numhash(the$scoped) > 2000L) utils::clrhash(the$scoped)
  if (used$are_defined) the$scoped[[address]] <- rlang::new_weakref(outside, known)
  scoped
}

package_of <- function(f) {
  top <- topenv(environment(f) %||% baseenv(), NULL)
  if (isNamespace(top)) environmentName(top) else if (is.primitive(f)) "base" else ""
}

fill_scope <- function(frame, scope) {
  attr(frame, "retorch_scope") <- scope
  for (name in scope$calls) {
    # These two do not dispatch, and are called too often to be looked up each time.
    if (name %in% c("if", "for")) frame[[name]] <- control_flow[[name]] else
      makeActiveBinding(name, call_binding(frame, name), frame)
  }
  for (name in scope$as_is) makeActiveBinding(name, variable_binding(frame, name, FALSE), frame)
  for (name in scope$lifted) makeActiveBinding(name, variable_binding(frame, name, TRUE), frame)
  frame
}

# The bindings hold their scope alone, whose parent R/memory-frames.R may change.
call_binding <- function(frame, name) {
  force(frame)
  force(name)
  seen <- stand_in <- NULL
  function() {
    f <- get0(name, outside_scope(frame), "function")
    if (identical(f, seen)) {
      return(stand_in)
    }
    found <- if (!is.null(f)) scoped_function(f, attr(frame, "retorch_scope"), name)
    if (is.primitive(f) || isNamespace(environment(f))) {
      seen <<- f
      stand_in <<- found
    }
    found
  }
}

variable_binding <- function(frame, name, is_lifted) {
  force(frame)
  force(name)
  force(is_lifted)
  function(value) {
    outside <- outside_scope(frame)
    if (!missing(value)) {
      return(assign(name, value, outside, inherits = TRUE))
    }
    value <- get(name, outside)
    scope <- attr(frame, "retorch_scope")
    # No watcher looks into a package's own state.
    if (is.environment(value) && isNamespace(top <- topenv(outside, NULL)) && identical(top[[name]], value)) {
      stop_recording()
    }
    if (!is_lifted || !is_collection(value) || scope$mode == "method") {
      return(if (is_lifted) scoped_value(value, scope, name) else value)
    }
    # A loop may read a long list at each pass.
    lists <- the$run$lists %||% utils::hashtab("address")
    (lists[[value]] <- lists[[value]] %||% with_scoped_functions(value, scope))
  }
}

scoped_value <- function(x, scope, name = NULL) {
  if (is.atomic(x)) {
    return(x)
  }
  if (inherits(x, c("python.builtin.object", "retorch_module"))) stop_recording()
  if (is.function(x)) scoped_function(x, scope, name) else x
}

with_scoped_functions <- function(x, scope) map_values(x, function(f) scoped_function(f, scope), is.function)

scoped_function <- function(f, scope, name = NULL) {
  if (inherits(f, "refMethodDef")) f <- as.function(c(formals(f), list(body(f))), environment(f))
  if (is.object(f) && !isS4(f)) {
    if (inherits(f, "retorch_lifted_function") || inherits(f, "retorch_covering")) {
      return(f)
    }
    if (!is_r_method(f) || inherits(f, "retorch_compiled")) {
      stop_recording()
      return(f)
    }
  }
  package <- package_of(f)
  is_named <- is.primitive(f) || isNamespace(environment(f)) || isS4(f)
  # Vectorize() and a family of glm() make functions of plain R.
  is_own <- if (package %in% r_packages) !is_named else !isS4(f) && package %in% c("", scope$home)
  is_own <- is_own && !identical(topenv(environment(f), NULL), topenv())
  if (is_own) in_scope(f, scope$mode, scope$home) else covering(f, scope$mode, name, package)
}

r_packages <- c("base", "stats", "utils")

takes_functions <- c(
  "lapply", "sapply", "vapply", "mapply", "Map", "Reduce", "do.call", "apply", "outer", "sweep", "tapply", "kronecker"
)

# The names to bind. A method hands on functions as they are, except to those that call them at once.
names_used <- function(f, mode) {
  calls <- variables <- handed_on <- character()
  qualified <- 0L # as in `stats::sd`, and not called on the spot
  walk <- function(code, is_target = FALSE) {
    if (is.symbol(code)) variables <<- c(variables, as.character(code))
    if (rlang::is_string(code)) variables <<- c(variables, code)
    if (!is.call(code) && !is.pairlist(code)) {
      return()
    }
    parts <- without_gaps(as.list(code))
    if (rlang::is_call(code, "::") && as.character(code[[2L]]) %in% r_packages) qualified <<- qualified + 1L
    if (is.call(code) && rlang::is_call(code[[1L]], "::") && as.character(code[[1L]][[2L]]) %in% r_packages) {
      qualified <<- qualified - 1L
    }
    if (is.call(code) && is.symbol(code[[1L]])) {
      callee <- as.character(code[[1L]])
      parts <- parts[-1L]
      calls <<- c(calls, callee, if (is_target) paste0(callee, "<-"))
      if (callee %in% takes_functions) {
        handed_on <<- c(handed_on, as.character(Filter(function(x) is.symbol(x) || rlang::is_string(x), parts)))
      }
      is_target <- is_target || callee %in% c("<-", "<<-", "=")
    }
    for (i in seq_along(parts)) walk(parts[[i]], is_target && i == 1L)
  }
  walk(formals(f))
  walk(body(f))
  outside <- outside_scope(environment(f))
  is_defined <- function(name, mode) nchar(name, "bytes") %in% 1:200 && exists(name, outside, mode = mode)
  calls <- unique(calls)
  undefined <- calls[!vapply(calls, is_defined, TRUE, "function")]
  calls <- c(setdiff(calls, undefined), user_methods(outside, calls))
  calls <- Filter(function(name) is_replaced(get(name, outside, mode = "function"), mode, name), calls)
  # These have to be called straight from the function.
  if (any(c("UseMethod", "NextMethod") %in% all.names(body(f)))) calls <- setdiff(calls, "if")
  # Indexing is common, and needs replacing only beside the functions that give R data outside a method.
  gives_r_data <- c("apply", "sd", "dist", "outer", "matrix", "ifelse", "svd", "eigen", "diag")
  if (mode == "method" && !any(calls %in% gives_r_data)) calls <- setdiff(calls, "[")
  if (mode == "method" && qualified) calls <- setdiff(calls, "::")
  if (!any(c("if", "for", "while") %in% calls)) calls <- setdiff(calls, c("stop", "warning"))
  variables <- setdiff(variables, c("...", "self", "super"))
  lifted <- if (mode == "lift") variables else intersect(variables, handed_on)
  lifted <- Filter(function(name) is_defined(name, "any"), lifted)
  list(
    calls = calls, lifted = lifted, as_is = setdiff(intersect(variables, calls), lifted),
    are_defined = !any(undefined %in% names_read(f)$functions)
  )
}

syntax <- c(
  "{", "(", "<-", "=", "<<-", "function", "return", "repeat", "break", "next", "~", "quote", "substitute", "missing",
  "on.exit", "nargs", "UseMethod", "forceAndCall", ".Internal"
)

# The user may yet redefine what is not a primitive.
is_replaced <- function(f, mode, name) {
  !is.primitive(f) || if (mode == "lift") !name %in% syntax else !identical(covering(f, mode, name, "base"), f)
}

# S3 methods, which no code names.
user_methods <- function(frame, generics) {
  found <- character()
  while (!isNamespace(frame) && !identical(frame, emptyenv()) && !is_attached(frame)) {
    dotted <- grep(".", names(frame), fixed = TRUE, value = TRUE)
    dotted <- Filter(function(name) any(startsWith(name, paste0(generics, "."))), dotted)
    found <- c(found, Filter(function(name) exists(name, frame, mode = "function", inherits = FALSE), dotted))
    frame <- parent.env(frame)
  }
  found
}
