# The variables that a function reads from outside itself, directly or through other functions of the user's.

# A list of `frame` and `names`, for a function or a list that holds some. What a function assigns with `<<-` is left
# out: it is an effect, not an input.
outside_variables <- function(f) {
  found <- list()
  visited <- list()
  visit <- function(f, depth) {
    if (missing(f)) {
      return()
    }
    if (is_collection(f) && depth < deepest_list) {
      return(lapply(unclass(f), visit, depth + 1L))
    }
    if (!is_r_method(f) || any(vapply(visited, identical, TRUE, f))) {
      return()
    }
    if (inherits(f, "retorch_compiled")) {
      return(visit(environment(f)$state$f, 0L))
    }
    if (inherits(f, "retorch_lifted_function")) {
      return(visit(environment(f)$.state$f, 0L))
    }
    visited[[length(visited) + 1L]] <<- f
    read <- names_read(f)
    read$variables <- setdiff(read$variables, read$effects)
    for (each in frames_read_by(f, read)) {
      found[[length(found) + 1L]] <<- each
      lapply(mget(each$names, each$frame), visit, 0L)
    }
  }
  visit(f, 0L)
  unique(found)
}

# The frames around `f` that define any of `read`, with those names.
frames_read_by <- function(f, read) {
  found <- list()
  frame <- environment(f)
  while (!isNamespace(frame) && !identical(frame, emptyenv()) && !is_attached(frame)) {
    own <- if (!is_scope(frame)) defined_in(frame, read)
    if (length(own)) found[[length(found) + 1L]] <- list(frame = frame, names = own)
    read <- lapply(read, setdiff, own)
    frame <- parent.env(frame)
  }
  found
}

is_attached <- function(frame) identical(frame, parent.env(globalenv())) || identical(frame, baseenv())

values_of <- function(outside) {
  for (i in seq_along(outside)) outside[[i]] <- mget(outside[[i]]$names, outside[[i]]$frame, ifnotfound = list(NULL))
  outside
}

# Tells one version of a function from another, in any process: by its code, and by the constants that it reads.
# Checkpoints of version 1 have digests without the constants that are `in_lists`.
code_digest <- function(f, in_lists = FALSE) {
  if (!the$follows_print_options) withr::local_options(OutDec = ".", scipen = 0L)
  values <- do.call(c, values_of(outside_variables(f)))
  describe <- function(value, depth = 0L) {
    if (is_r_method(value)) {
      trimws(deparse(value))
    } else if (is.atomic(value) && length(value) <= 100L) {
      value
    } else if (in_lists && is_collection(value) && length(value) <= 100L && depth < 3L) {
      unlist(lapply(unclass(value), function(each) as.character(describe(each, depth + 1L))))
    }
  }
  text <- unlist(lapply(c(list(f), unname(values)), function(value) if (!missing(value)) as.character(describe(value))))
  rlang::hash(utf8ToInt(enc2utf8(paste(text, collapse = " "))))
}

# An older checkpoint has the digests that this session's options would give.
former_digests <- function(loss, model) {
  rlang::local_bindings(follows_print_options = TRUE, .env = the)
  unname(c(loss_digests(loss), list(r_code_digest(r_code_of(model)))))
}

loss_digests <- function(loss) {
  own <- Filter(is_r_method, if (is.list(loss)) loss else list(loss))
  digest <- function(...) if (length(own)) paste(vapply(own, code_digest, "", ...), collapse = " ")
  list(loss_digest = digest(), loss_constants = digest(in_lists = TRUE))
}

# Of a result of r_code_of(), or NULL if that is empty.
r_code_digest <- function(code) {
  if (length(code)) paste(vapply(code, code_digest, "", in_lists = TRUE), collapse = " ")
}

# All the R code that `model` runs. `initialize` has run already.
r_code_of <- function(model) {
  held <- helper("classes.modules.r_values_of", model, call = user_call())
  code <- lapply(held, function(value) {
    if (inherits(value, "retorch_module_class")) value <- `[[<-`(spec_of(value)$members, "initialize", NULL)
    if (is_collection(value)) Filter(is_r_method, value) else if (is_r_method(value)) value
  })
  unique(unlist(code, use.names = FALSE))
}

# What `code` reads and code_digest() passes over: Python `objects`, such as an activation, and long `vectors`.
large_values <- function(code) {
  found <- list(objects = list(), vectors = list())
  note <- function(value) {
    kind <- if (is.atomic(value)) "vectors" else "objects"
    found[[kind]] <<- c(found[[kind]], list(value))
    NULL
  }
  is_large <- function(x) if (is.atomic(x)) length(x) > 100L else is_live_object(x)
  if (length(code)) map_parts(values_of(outside_variables(code)), is_large, note)
  found
}

# Within one process. R may have another reference to the same object by now.
are_same_values <- function(now, then) {
  ids <- function(values) vapply(values$objects, reticulate::py_id, "")
  identical(now$vectors, then$vectors) && identical(ids(now), ids(then))
}

# In any process.
large_values_digest <- function(code) {
  values <- large_values(code)
  c(helper("training.checkpoints.identity.of_objects", values$objects, call = user_call()), checksum_of(values$vectors))
}
