# In lifted code, a package's function that is plain R runs in the scope, as the user's own does. Its helpers are judged
# in turn. Any other gets copies.

# A function with one of these leaves its work to compiled code, to a method, or to the inside of an S4 object.
leaving_r <- c(".Call", ".External", ".External2", ".C", ".Fortran", ".Internal", "UseMethod", "NextMethod", "@")

# One that can reach these may run its caller's code, as the tidyverse and the modelling functions do.
reaching_frames <- c("parent.frame", "sys.frame", "sys.frames", "sys.function", "eval", "evalq", "eval.parent")

is_of_package <- function(f) rlang::is_closure(f) && !isS4(f) && !package_of(f) %in% c(r_packages, "methods", "")

# What its code calls, as names and as `package::name`.
callees_of <- function(f) {
  walk <- function(code) {
    if (missing(code)) {
      return(NULL)
    }
    if (identical(code, quote(environment()))) code <- quote(sys.frame())
    if (is.call(code) || is.pairlist(code)) c(if (is.call(code)) code[[1L]], unlist(lapply(as.list(code), walk)))
  }
  unique(c(walk(formals(f)), walk(body(f)), list()))
}

function_called <- function(callee, home) {
  if (rlang::is_call(callee, c("::", ":::")) && isNamespaceLoaded(package <- as.character(callee[[2L]]))) {
    get0(as.character(callee[[3L]]), asNamespace(package), "function")
  } else if (is.symbol(callee)) {
    get0(as.character(callee), home, "function")
  }
}

reaches_frames <- function(f) {
  seen <- utils::hashtab("address")
  waiting <- list(f)
  while (length(waiting)) {
    callees <- callees_of(waiting[[1L]])
    if (any(as.character(callees) %in% reaching_frames)) {
      return(TRUE)
    }
    helpers <- lapply(callees, function_called, topenv(environment(waiting[[1L]]), NULL))
    helpers <- Filter(function(each) is_of_package(each) && is.null(seen[[each]]), helpers)
    for (each in helpers) seen[[each]] <- TRUE
    waiting <- c(waiting[-1L], helpers)
  }
  FALSE
}

is_plain_r <- function(f) {
  known <- the$plain_code <- the$plain_code %||% utils::hashtab("address")
  known[[body(f)]] <- known[[body(f)]] %||% (!any(all.names(body(f)) %in% leaving_r) && !reaches_frames(f))
}

is_liftable <- function(f) !is.null(the$run$uploads) && is_of_package(f) && is.language(body(f)) && is_plain_r(f)

# The name of an S3 generic that does nothing but dispatch, and has a plain method for numbers.
liftable_generic <- function(f) {
  code <- if (!is.null(the$run$uploads) && is_of_package(f)) body(f)
  if (rlang::is_call(code, "{", n = 1L)) code <- code[[2L]]
  is_generic <- rlang::is_call(code, "UseMethod", n = 1L) && is.character(code[[2L]])
  if (is_generic && is_liftable(method_for(code[[2L]], 0, environment(f)))) code[[2L]]
}

method_for <- function(generic, x, frame, home = frame) {
  find <- function(name) get0(name, frame, "function") %||% topenv(home)$.__S3MethodsTable__.[[name]]
  unlist(lapply(paste0(generic, ".", c(.class2(x), "default")), find))[[1L]]
}

call_of_generic <- function(.f, .name, .call, .frame, ...) {
  first <- with_first(.call, .frame, ..1)
  method <- if (is_lifted(..1) && !has_class(..1)) {
    original_of(method_for(liftable_generic(.f), empty_like(..1), .frame, environment(.f)))
  }
  if (is_liftable(method)) lifted_or_copied(method, .name, first$call, first$frame, ...) else
    with_copies(.f, .name, first$call, first$frame)
}

# The scope is slow, so a call enters it only for the sake of a gradient or a record.
lifted_or_copied <- function(.f, .name, .call, .frame, ...) {
  # An assignment among the arguments has to run once.
  is_written <- is_written_out(.call, .frame) && !any(c("<-", "=") %in% all.names(.call))
  on_copies <- function() {
    stop_recording(paste("it calls", shown_call(.name)))
    if (is_written) with_copies(.f, .name, .call, .frame) else through_copy(.f, given(...), .name)
  }
  values <- if (is_written) lifted_variables(.call, .frame) else values_in(given(...), may_be_lifted)
  is_data <- !length(values)
  last <- last_use(body(.f))
  is_recorded <- !is.null(the$record) && !isTRUE(grepl("^it (calls|assigns)", last$record$cause))
  is_idle <- !is_recorded && (is_data || isTRUE(last$gave_text) || is_for_text(.call))
  # The variables of a formula have to be copies.
  if (is_idle || (is_written && "~" %in% all.names(.call))) {
    return(on_copies())
  }
  if (is_recorded) last$record <- the$record
  scoped <- borrowed(.f)
  lifted <- function() {
    if (is_written && "match.call" %in% all.names(body(.f))) do.call(scoped, as.list(.call)[-1L], envir = .frame) else
      named_wrapper(.name, scoped, quote(ORIGINAL(...)), list())(...)
  }
  # No record sees what the user's code assigns to its own local variables.
  may_assign <- holds(values, is.function) || "<<-" %in% all.names(.call)
  result <- withVisible(if (may_assign) lifted() else on_trial(lifted(), on_copies, !needs_gradient(values)))
  last$gave_text <- is.character(result$value)
  if (result$visible) result$value else invisible(result$value)
}

# The `record` in which the lifted function last ran this code, and whether it `gave_text`. Each run hands it on.
last_use <- function(code, run = the$run) {
  run$uploads[[code]] <- run$uploads[[code]] %||% run$earlier_uploads[[code]] %||% new.env(parent = emptyenv())
}

# Whether `call` is written in the arguments of a running function that makes text of them.
is_for_text <- function(call) {
  shows <- function(code) rlang::is_call(code, c("cat", "message", "print", "paste", "paste0", "sprintf", "format"))
  any_is(sys.calls()[-seq_len(the$run$depth)], function(code) shows(code) && only_feeds(call, code))
}

# Code that was not written for lifted values may fail on them, and code without a gradient may turn out to be impure.
# Either gives way to `otherwise`, as long as a record shows that it has had no side effect.
on_trial <- function(code, otherwise, must_be_pure) {
  if (is.null(the$record)) {
    open_record()
    on.exit(the$record <- NULL)
  }
  rlang::local_bindings(must_be_pure = must_be_pure, .env = the$record)
  run <- the$run
  refusal <- run$refusal
  withRestarts(
    withCallingHandlers(code, error = function(error) {
      is_of_code <- inherits(error, "retorch_error_lift") || !inherits(error, "retorch_error")
      if (is_of_code && !is.null(the$record)) invokeRestart("retorch_copy")
    }),
    retorch_copy = function() {
      run$refusal <- refusal
      otherwise()
    }
  )
}

# Before the function `name` is called.
note_impure <- function(name) {
  if (isTRUE(the$record$must_be_pure)) invokeRestart("retorch_copy")
  stop_recording(paste("it calls", shown_call(name)))
}

# The function that the user has called, if the call of `name` is part of a package's code.
called_by_user <- function(name) {
  parents <- sys.parents()
  outer <- NULL
  i <- sys.nframe()
  while (i > 0L && !isTRUE((scope <- settings_of(sys.frame(i)))$package %in% c("", scope$home))) {
    if (identical(sys.function(i), lifted_or_copied)) outer <- sys.frame(i)$.name
    # R's own packages make functions too, as splinefun() does.
    if (!is.null(scope) && startsWith(name, ".")) outer <- deparse(sys.call(i)[[1L]])[[1L]]
    i <- min(parents[[i]], i - 1L)
  }
  outer %||% name
}
