# The variables that a function reads from outside itself, directly or through other functions of the user's.

# A list of `frame` and `names`. What a function assigns with `<<-` is left out: it is an effect, not an input.
outside_variables <- function(f) {
  found <- list()
  visited <- list()
  visit <- function(f) {
    if (!is_r_method(f) || any(vapply(visited, identical, TRUE, f))) {
      return()
    }
    if (inherits(f, "retorch_compiled")) {
      return(visit(environment(f)$state$f))
    }
    visited[[length(visited) + 1L]] <<- f
    used <- setdiff(suppressWarnings(codetools::findGlobals(f)), c("...", assigned_outside(f)))
    frame <- environment(f)
    while (length(used) && !isNamespace(frame) && !identical(frame, emptyenv()) && !is_attached(frame)) {
      own <- intersect(used, names(frame))
      if (length(own)) found[[length(found) + 1L]] <<- list(frame = frame, names = own)
      lapply(mget(own, frame), function(value) if (!missing(value)) visit(value))
      used <- setdiff(used, own)
      frame <- parent.env(frame)
    }
  }
  visit(f)
  found
}

is_attached <- function(frame) identical(frame, parent.env(globalenv())) || identical(frame, baseenv())

assigned_outside <- function(f) {
  in_code <- function(code) {
    if (missing(code) || !is.call(code)) {
      return(NULL)
    }
    c(if (identical(code[[1L]], quote(`<<-`))) all.vars(code[[2L]])[[1L]], unlist(lapply(as.list(code), in_code)))
  }
  in_code(body(f))
}

values_of <- function(outside) {
  for (i in seq_along(outside)) outside[[i]] <- mget(outside[[i]]$names, outside[[i]]$frame, ifnotfound = list(NULL))
  outside
}

# Tells one version of a function from another, in any process: by its code, and by the constants that it reads.
code_digest <- function(f) {
  values <- do.call(c, values_of(outside_variables(f)))
  describe <- function(value) {
    if (is_r_method(value)) trimws(deparse(value)) else if (is.atomic(value) && length(value) <= 100L) value
  }
  text <- unlist(lapply(c(list(f), unname(values)), function(value) if (!missing(value)) as.character(describe(value))))
  rlang::hash(utf8ToInt(enc2utf8(paste(text, collapse = " "))))
}
