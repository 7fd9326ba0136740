# R's control flow and lookups in the scope, where a condition or a sequence may be on the device, and a function that
# is found has to be in the scope too.

decided <- function(x) {
  if (is_stand_in(x)) x <- readable(list(x), "if")[[1L]]
  if (!is_on_device(x)) {
    return(x)
  }
  # More than one value is an error whatever they are.
  if (length(x) == 1L) read_values(x, "if") else logical(min(length(x), 2L))
}

# do.call() adds no frame, so `return()` and `break` in the body find their own.
loop_in <- function(frame, loop, ...) invisible(do.call(loop, list(...), envir = frame))

# `call` is the caller's, and not that of the `if` around it.
signal_from <- function(signal, make) {
  function(..., call. = TRUE) { # nolint: object_name_linter.
    if (!call. || ...length() != sum(!nzchar(...names() %||% character(...length()))) ||
          (...length() == 1L && inherits(..1, "condition"))) {
      return(if (call.) signal(...) else signal(..., call. = FALSE))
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
    call <- call("for", substitute(variable), substitute(values), quote(...))
    if (is_tensor(values) && length(dim(values)) > 1L) {
      hints <- c("For PyTorch's rows, write `x$unbind()` in place of `x`.", "For R's elements, write `c(x)`.")
      message <- "Over a matrix, R's `for` takes each element, but Python's takes each row."
      abort_retorch("argument", message, hints, call = call)
    }
    if (is_on_device(values)) values <- lapply(seq_along(values), function(i) values[[i]])
    if (typeof(values) == "list") values <- lapply(as.list(unlinked(values)), scoped_value, settings_of(frame))
    if (!inherits(values, "python.builtin.object")) {
      return(loop_in(frame, `for`, substitute(variable), call("quote", values), substitute(body)))
    }
    name <- as.character(substitute(variable))
    # A list of layers is remembered. A loader is read one batch at a time.
    if (inherits(values, paste0("torch.nn.modules.container.", c("ModuleList", "Sequential")))) {
      return(loop_in(frame, `for`, substitute(variable), call("quote", as.list(values)), substitute(body)))
    }
    iterator <- helper("bridge.objects.members.iterator", values, call = call)
    advance <- function() {
      item <- helper("bridge.objects.members.next_item", iterator, call = call)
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

from_package <- function(get) {
  function(package, name) {
    name <- as.character(substitute(name))
    value <- get(as.character(substitute(package)), name)
    scoped_value(value, settings_of(parent.frame()), name)
  }
}

# In R's own code, such as that of lapply(), it is that of the nearest function of the user's.
user_frame <- function(frame) {
  is_users <- function(frame) !is.null(scope <- settings_of(frame)) && !scope$package %in% r_packages
  if (is_users(frame)) frame else Find(is_users, sys.frames(), right = TRUE) %||% frame
}

scope_for <- function(frame) settings_of(user_frame(frame))

# Calls `f` from the user's `frame`, where their methods are, with the code that they wrote and `x` as it was evaluated.
dispatch_from <- function(frame, f, x, call) {
  parts <- as.list(call)[-1L]
  if (!is.symbol(parts[[1L]])) parts[[1L]] <- if (is.language(x)) enquote(x) else x
  do.call(f, parts, envir = frame)
}

# A data.table and `x$py` read the code of their subscripts.
reads_subscripts <- c("torch.Tensor", "python.builtin.object", "data.table", "retorch_python_view", "retorch_lifted")

subsetting <- function(name) {
  f <- .Primitive(name)
  function(x, ...) {
    value <- if (is.object(x) && inherits(x, reads_subscripts) && !identical(sys.call()[[2L]], quote(...))) {
      dispatch_from(parent.frame(), f, x, sys.call())
    } else if (any_is(indices <- given(...), is_on_device)) {
      subset_data(name, x, indices)
    } else if (is.object(x) || any(vapply(indices, rlang::is_missing, TRUE))) {
      call_on(f, c(list(x), indices), parent.frame())
    } else {
      f(x, ...)
    }
    if (name == "[") value else scoped_value(rlang::maybe_missing(value), scope_for(parent.frame()))
  }
}

# Evaluates a call of R's own `f` in `frame`, and past the bindings of the scope, which are no variables.
looked_up <- function(f) {
  function(x, ...) {
    frame <- parent.frame()
    home <- if (rlang::is_string(x) && !length(setdiff(rlang::names2(list(...)), "ifnotfound"))) home_of(frame, x)
    found <- do.call(f, list(x, ...), envir = home %||% frame)
    scoped_value(found, settings_of(frame), if (is.character(x)) x)
  }
}

# nolint start: object_name_linter.
overrides <- c(control_flow, list(
  `::` = from_package(getExportedValue), `:::` = from_package(function(package, name) get(name, asNamespace(package))),
  `$` = function(x, name) {
    name <- as.character(substitute(name))
    if (is.object(x)) {
      written <- substitute(x)
      if (endsWith(name, "_")) refuse_changing_copy(written, x, name, sys.call())
      # As dispatch_from() does, without its cost.
      value <- do.call(`$`, list(if (is.symbol(written)) written else if (is.language(x)) enquote(x) else x, name),
                       envir = parent.frame())
    } else {
      value <- do.call(`$`, list(quote(x), name))
    }
    is_idle <- is.null(the$record) && is.null(the$stores)
    if (is_idle && (!is.function(value) || is.environment(attr(value, "py_object")))) {
      return(value)
    }
    if (name %in% c("item", "tolist", "numpy")) note_read(x, paste0("$", name, "()"))
    scoped_value(value, scope_for(parent.frame()), name)
  },
  `@<-` = set_slot, `[` = subsetting("["), `[[` = subsetting("[["),
  lapply = function(X, FUN, ...) {
    FUN <- overrides$match.fun(FUN)
    frame <- parent.frame()
    if (is_on_device(X)) X <- entry_for(as.list)$stand_in(X)
    lapply(if (is.list(X)) lapply(X, scoped_value, scope_for(frame)) else X, FUN, ...)
  },
  with = function(data, expr, ...) {
    if (!is.list(data) || inherits(data, "python.builtin.object")) {
      return(do.call(with, c(list(data), as.list(match.call())[-(1:2)]), envir = parent.frame()))
    }
    scope <- settings_of(parent.frame())
    eval(substitute(expr), lapply(data, scoped_value, scope), parent.frame())
  },
  match.fun = function(FUN, descend = TRUE) {
    if (is.function(FUN)) {
      return(FUN)
    }
    name <- if (rlang::is_string(FUN) || is.symbol(FUN)) FUN else eval.parent(substitute(substitute(FUN)))
    function_named(as.character(name), user_frame(parent.frame(2L)))
  },
  do.call = function(what, args, quote = FALSE, envir = parent.frame()) {
    if (is.character(what)) bind_functions(envir, what)
    if (typeof(args) == "list") args <- lapply(args, scoped_value, scope_for(envir))
    if (!quote && any_is(args, is.language)) stop_recording("it gives code to `do.call()`")
    do.call(what, args, quote, envir)
  },
  eval = function(expr, envir = parent.frame(), enclos = if (is.list(envir)) parent.frame() else baseenv()) {
    bind_functions(if (is.environment(envir)) envir else enclos, all.names(expr))
    eval(expr, envir, enclos)
  },
  assign = function(x, value, pos = -1, envir = if (missing(pos)) parent.frame() else as.environment(pos), ...) {
    note_store(envir, x)
    assign(x, value, envir = envir, ...)
  },
  get = looked_up(get), get0 = looked_up(get0), exists = looked_up(exists),
  try = function(expr, ...) try(withCallingHandlers(expr, error = note_error), ...),
  tryCatch = function(expr, ...) {
    # To look for NaN makes the CPU wait, so that is done only for a function that would catch the warning.
    if ("warning" %in% ...names() && !is.null(the$run)) rlang::local_bindings(warns_of_nan = TRUE, .env = the$run)
    if (missing(expr)) tryCatch(...) else tryCatch(withCallingHandlers(expr, error = note_error), ...)
  },
  switch = function(EXPR, ...) switch(decided(EXPR), ...)
))
# nolint end

function_named <- function(name, frame) {
  bind_functions(frame, name)
  if (!is.null(scope_around(frame))) {
    return(get(name, frame, mode = "function"))
  }
  f <- get(name, frame, mode = "function")
  note_lookup(globalenv(), name, "function", f)
  scoped_entry(f)
}

note_error <- function(error) {
  stop_recording("it catches an error")
  if (inherits(error, "simpleError") && !is.null(the$run)) explain_lifted_error(error)
}
