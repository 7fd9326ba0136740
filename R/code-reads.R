# The names that a function reads from outside itself. codetools takes a name for local if it is assigned anywhere,
# and so misses the first `y` on the right of `y <- y + 1`.

# A list of `variables`, `functions` (names that are only called) and `effects` (assigned with `<<-`).
names_read <- function(f) {
  found <- list(variables = character(), functions = character(), effects = character())
  note <- function(kind, name, local) {
    if (nzchar(name) && name != "..." && !name %in% local) found[[kind]] <<- union(found[[kind]], name)
    local
  }
  # Each of these takes the names that are surely local by now, and returns them.
  in_turn <- function(parts, local) Reduce(function(local, part) walk(part, local), without_gaps(parts), local)
  assignment <- function(target, value, local, is_effect) {
    local <- walk(value, local)
    if (is.call(target)) local <- walk(target, local)
    while (is.call(target) && length(target) > 1L) {
      note("functions", paste0(deparse1(target[[1L]]), "<-"), local)
      target <- target[[2L]]
    }
    if (is_effect) note("effects", as.character(target)[[1L]], NULL)
    c(local, if (!is_effect) as.character(target))
  }
  walk <- function(code, local) {
    if (!is.call(code)) {
      return(if (is.symbol(code)) note("variables", as.character(code), local) else local)
    }
    parts <- as.list(code)[-1L]
    callee <- if (is.symbol(code[[1L]])) as.character(code[[1L]]) else ""
    if (nzchar(callee)) note("functions", callee, local) else walk(code[[1L]], local)
    if (callee %in% takes_a_name) for (name in Filter(rlang::is_string, parts)) note("variables", name, local)
    apart <- function(parts, inner = local) lapply(without_gaps(parts), walk, inner)
    switch(callee,
      `<-` = ,
      `=` = ,
      `<<-` = assignment(parts[[1L]], parts[[2L]], local, callee == "<<-"),
      `for` = walk(parts[[3L]], c(walk(parts[[2L]], local), as.character(parts[[1L]]))),
      `if` = ,
      switch = {
        local <- in_turn(parts[1L], local)
        branches <- apart(parts[-1L], local)
        if (length(branches) > 1L) Reduce(intersect, branches) else local
      },
      `$` = ,
      `@` = in_turn(parts[1L], local),
      `::` = ,
      `:::` = ,
      quote = local,
      {
        if (callee == "function") {
          apart(c(as.list(parts[[1L]]), parts[2L]), c(local, names(parts[[1L]])))
        } else if (callee == "local" || (callee == "~" && length(parts) == 1L)) {
          apart(parts)
        } else if (callee != "~") {
          local <- in_turn(parts, local)
        }
        local
      }
    )
  }
  walk(call("function", formals(f), body(f)), character())
  found
}

takes_a_name <- c("get", "get0", "mget", "exists", "do.call", "match.fun")

without_gaps <- function(parts) parts[!vapply(parts, identical, TRUE, rlang::missing_arg())]

# A list of the outermost parts of `code` that are wanted.
find_in_code <- function(code, is_wanted) {
  if (is_wanted(code)) {
    list(code)
  } else if (is.call(code)) {
    unlist(lapply(without_gaps(as.list(code)), find_in_code, is_wanted), recursive = FALSE, use.names = FALSE)
  }
}

# Those of `read` that `frame` defines. R skips a variable when it looks for a function, as `t` in `t(x)`.
defined_in <- function(frame, read) {
  is_function <- function(name) exists(name, frame, mode = "function", inherits = FALSE)
  called <- Filter(is_function, intersect(read$functions, names(frame)))
  methods <- Filter(is_function, methods_among(names(frame), read$functions))
  unique(c(intersect(read$variables, names(frame)), called, sort(methods, method = "radix")))
}

# The `names` that may be S3 methods of `generics`. No code names those.
methods_among <- function(names, generics) {
  dotted <- names[grepl(".", names, fixed = TRUE, useBytes = TRUE)]
  Filter(function(name) any(startsWith(name, paste0(generics, "."))), dotted)
}
