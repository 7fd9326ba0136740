# with() on a context manager.

#' @export
with.retorch_object <- function(data, expr, as = NULL, ...) {
  call <- generic_call("with")
  if (sys.parent() > 0L) force_used_outside(substitute(expr), parent.frame(), sys.function(sys.parent()))
  failure <- NULL
  # `manager %as% name` leaves the name in attributes.
  as <- if (missing(as)) attr(data, "as") else as.character(substitute(as))
  home <- attr(data, "as_envir") %||% parent.frame()
  with_cleanup(
    entered <- invoke(data, "__enter__", list(), call),
    {
      if (!is.null(as)) assign(as, entered, envir = home)
      withCallingHandlers(expr, error = function(error) failure <<- paste(conditionMessage(error), collapse = "\n"))
    },
    helper("bridge.objects.members.leave_context", data, failure, call = call)
  )
}

# R evaluates an argument where it is first used. If that is inside no_grad(), the rest of the function would get a
# tensor without its gradient. An argument that the block only runs, as in `with(context, code)`, is left to it.
force_used_outside <- function(code, frame, f) {
  waiting <- intersect(all.names(code), setdiff(names(formals(f)), "..."))
  waiting <- waiting[vapply(waiting, exists, TRUE, frame, inherits = FALSE)]
  for (name in waiting[rlang::env_binding_are_lazy(frame, waiting)]) {
    is_used_outside <- sum(all.names(body(f)) == name) > sum(all.names(code) == name)
    is_given <- !eval(call("missing", as.name(name)), frame)
    if (is_given && is_used_outside && is_operand_in(code, as.name(name))) frame[[name]]
  }
}

is_operand_in <- function(code, name) {
  takes_it <- function(part) {
    is.call(part) && !rlang::is_call(part, runs_code) && any(vapply(as.list(part)[-1L], identical, TRUE, name))
  }
  length(find_in_code(code, takes_it)) > 0L
}

runs_code <- c(
  "{", "(", "<-", "=", "if", "for", "force", "return", "invisible", "with", "withVisible", "local", "eval",
  "substitute", "try", "tryCatch", "withCallingHandlers", "suppressWarnings", "suppressMessages", "system.time"
)
