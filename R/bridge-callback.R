encode_function <- function(f, call) {
  if (inherits(f, "retorch_method")) {
    return(bound_method(f, call))
  }
  if (inherits(f, "retorch_module_class")) {
    return(python_class(spec_of(f), call))
  }
  # r_to_py() would start Python without retorch's care.
  if (is.null(the$dispatch)) start_bridge(call)
  box <- boxed(original_of(f))
  list(kind = "function", call = r_to_py(callback_of(box), convert = TRUE), box = box)
}

# Python keeps this frame, so it holds the box alone, and no promise that leads back to the caller.
callback_of <- function(box) {
  force(box)
  function(args, labels, gives_first) run_callback(box$value, args, labels, gives_first)
}

# Runs `f` for Python. R must never jump across Python's frames, so whatever ends `f` early is handed to Python as
# an exception, and signalled again once Python has unwound.
run_callback <- function(f, args, labels, gives_first) {
  reply <- NULL
  signalled <- NULL
  is_running <- FALSE
  # Returning from on.exit() cancels a jump, such as the one to an outer tryCatch(warning = ). Before and after `f`
  # runs, only a Ctrl-C jumps.
  on.exit(if (is.null(reply)) {
    return(if (is_running) condition_reply(signalled) else list(status = "interrupt"))
  })
  reply <- tryCatch(
    withCallingHandlers(
      {
        if (the$interrupted) release_interrupt()
        is_running <- TRUE
        args <- lapply(args, decode, NULL)
        names(args) <- labels
        result <- withVisible(call_with(scoped_entry(f), scoped_arguments(args, f)))
        # How a generator of the package coro says that it has ended.
        if (identical(result$value, quote(.__exhausted__.))) result["value"] <- list(NULL)
        first <- if (gives_first) list2env(list(value = args[[1L]]), parent = emptyenv())
        value <- encode(result$value, NULL)
        is_running <- FALSE
        if (the$interrupted) release_interrupt()
        list(status = "value", value = value, visible = result$visible, first = first)
      },
      interrupt = hold_within_reticulate,
      warning = note_warning,
      condition = function(condition) signalled <<- condition
    ),
    error = condition_reply,
    interrupt = function(interrupt) list(status = "interrupt")
  )
  reply
}

# A shortcut has no handler of its own. A jump out of it can leave Python's lock taken, which is fatal once the
# callback returns.
hold_within_reticulate <- function(interrupt) {
  homes <- vapply(sys.frames(), function(frame) environmentName(topenv(frame)), "")
  callers <- c("", homes)[sys.parents() + 1L]
  is_callback <- vapply(seq_along(homes), function(i) identical(sys.function(i), run_callback), TRUE)
  is_within <- seq_along(homes) > max(which(is_callback)) & homes == "reticulate" & callers == "retorch"
  if (any(is_within)) hold_interrupt(interrupt)
}

# Like do.call(), but with names for the arguments, so that a traceback does not hold or print tensors.
call_with <- function(callback, args) {
  symbols <- lapply(seq_along(args), function(i) call("[[", quote(args), i))
  names(symbols) <- names(args)
  eval(as.call(c(quote(callback), symbols)))
}

condition_reply <- function(condition) {
  # reticulate carries an environment through Python untouched.
  capsule <- list2env(list(condition = condition), parent = emptyenv())
  message <- if (is.null(condition)) "R code left early" else paste(conditionMessage(condition), collapse = "\n")
  exception <- if (inherits(condition, "python.builtin.BaseException")) condition
  number <- if (inherits(condition, "retorch_error")) condition[[".exception"]]
  list(status = "condition", message = message, capsule = capsule, number = number, exception = exception)
}

resignal <- function(capsule) {
  condition <- capsule$condition
  if (inherits(condition, "error")) stop(condition)
  if (!is.null(condition)) signalCondition(condition)
  abort_retorch(
    "other", "An R function that Python called was left by a jump, which cannot cross Python's frames.",
    "Let the function return, or signal a condition and catch it outside.",
    call = NULL
  )
}
