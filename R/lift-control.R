# R's control flow and lookups, for conditions and sequences that are on the device.

decided <- function(x) {
  if (!is_on_device(x)) {
    return(x)
  }
  # More than one value is an error whatever they are.
  if (length(x) == 1L) read_values(x) else logical(min(length(x), 2L))
}

# do.call() adds no frame, so `return()` and `break` in the body find their own.
loop_in <- function(frame, loop, ...) invisible(do.call(loop, list(...), envir = frame))

# `call` is the caller's, and not that of the `if` around it.
signal_from <- function(signal, make) {
  function(..., call. = TRUE) { # nolint: object_name_linter.
    if (!call. || ...length() != sum(!nzchar(...names() %||% character(...length()))) ||
          (...length() == 1L && inherits(..1, "condition"))) {
      return(signal(..., call. = call.))
    }
    signal(make(.makeMessage(...), sys.call(sys.parent())))
  }
}

control_flow <- list(
  `if` = function(condition, yes, no) {
    if (is.object(condition)) condition <- decided(condition)
    if (!is.logical(condition) || length(condition) != 1L || is.na(condition)) {
      # For R's own error, with the user's call.
      condition <- withCallingHandlers(if (condition) TRUE else FALSE, error = blame(sys.call()))
    }
    if (condition) yes else if (nargs() == 3L) no
  },
  `while` = function(condition, body) {
    loop_in(parent.frame(), `while`, as.call(list(decided, substitute(condition))), substitute(body))
  },
  `for` = function(variable, values, body) {
    frame <- parent.frame()
    if (is_on_device(values)) values <- lapply(seq_along(values), function(i) values[[i]])
    if (!inherits(values, "python.builtin.object")) {
      return(loop_in(frame, `for`, substitute(variable), call("quote", values), substitute(body)))
    }
    name <- as.character(substitute(variable))
    call <- call("for", substitute(variable), substitute(values), quote(...))
    # A list of layers is remembered. A loader is read one batch at a time.
    if (inherits(values, paste0("torch.nn.modules.container.", c("ModuleList", "Sequential")))) {
      return(loop_in(frame, `for`, substitute(variable), call("quote", as.list(values)), substitute(body)))
    }
    iterator <- helper("bridge.members.iterator", values, call = call)
    advance <- function() {
      item <- helper("bridge.members.next_item", iterator, call = call)
      if (length(item)) assign(name, item[[1L]], frame)
      length(item) > 0L
    }
    loop_in(frame, `while`, as.call(list(advance)), substitute(body))
  },
  `&&` = function(x, y) decided(x) && decided(y),
  `||` = function(x, y) decided(x) || decided(y),
  stop = signal_from(stop, simpleError),
  warning = signal_from(warning, simpleWarning),
  stopifnot = function(...) {
    if (any(...names() %in% c("exprs", "exprObject", "local"))) {
      return(eval(`[[<-`(sys.call(), 1L, stopifnot), parent.frame()))
    }
    for (i in seq_len(...length())) {
      value <- read_values(...elt(i))
      if (!is.logical(value) || !isTRUE(all(value))) {
        written <- substitute(list(...))[c(1L, i + 1L)]
        # Base R words the complaint, from the code and its value.
        promised <- new.env(FALSE, baseenv())
        assign(label <- deparse1(written[[2L]]), value, promised)
        failure <- tryCatch(
          eval(`[[<-`(`[[<-`(written, 1L, quote(stopifnot)), 2L, as.name(label)), promised),
          error = conditionMessage
        )
        stop(simpleError(sub(paste0("`", label, "`"), label, failure, fixed = TRUE), sys.call(sys.parent())))
      }
    }
    invisible()
  }
)

blame <- function(call) {
  force(call)
  function(error) stop(`$<-`(error, "call", call))
}

# A function that is taken from a package, a list or an environment is lifted like one that is named.
lookups <- function(mode) {
  found <- function(value, name = NULL) scoped_value(value, list(mode = mode, home = the$run$home), name)
  from_package <- function(get) {
    function(package, name) {
      name <- as.character(substitute(name))
      value <- get(as.character(substitute(package)), name)
      if (is.function(value) || mode == "lift") found(value, name) else value
    }
  }
  from_packages <- list(
    `::` = from_package(getExportedValue), `:::` = from_package(function(package, name) get(name, asNamespace(package)))
  )
  if (mode == "method") {
    return(from_packages["::"])
  }
  c(from_packages, list(
    `$` = function(x, name) {
      name <- as.character(substitute(name))
      found(do.call(`$`, list(quote(x), name)), name)
    },
    try = function(expr, ...) try(withCallingHandlers(expr, simpleError = explain_lifted_error), ...),
    tryCatch = function(expr, ...) {
      # To look for NaN makes the CPU wait, so that is done only for a function that would catch the warning.
      if ("warning" %in% ...names() && !is.null(the$run)) rlang::local_bindings(warns_of_nan = TRUE, .env = the$run)
      tryCatch(withCallingHandlers(expr, simpleError = explain_lifted_error), ...)
    },
    switch = function(EXPR, ...) switch(decided(EXPR), ...) # nolint: object_name_linter.
  ))
}
