# Functions that have no rule. They get a copy in R, unless that would cut a gradient.

# These only hand values on, or look at frames, which a wrapper would disturb.
hands_on <- c(
  "lapply", "Map", "do.call", "Recall", "eapply", "identity", "force", "Negate",
  "match.fun", "match.arg", "match.call", "formals", "body", "args", "deparse", "deparse1", "bquote",
  "with", "within", "local", "eval", "evalq", "eval.parent", "assign", "delayedAssign", "get", "get0", "mget", "exists",
  "rm", "remove", "ls", "list2env", "new.env", "environment", "parent.frame", "parent.env", "sys.call", "sys.function",
  "sys.parent", "sys.frame", "sys.nframe", "NextMethod", "tryCatch", "try", "withCallingHandlers", "suppressWarnings",
  "suppressMessages", "system.time", "browser", "modifyList", "nrow", "ncol", "NROW", "NCOL", "rownames", "colnames",
  "lengths", "row", "col", "lower.tri", "upper.tri", "is.factor", "is.data.frame", "is.ts", "chkDots", "str",
  "library", "require", "requireNamespace", "getElement", "%||%"
)

# Primitives that need R's own numbers. The others hand values on, dispatch, or have a rule.
reading_primitives <- c(":", "seq_len", "seq.int", "nzchar", ".Call", ".External", ".C", ".Fortran")

is_left_alone <- function(f, name, package) {
  if (is.primitive(f)) !name %in% reading_primitives else package %in% r_packages && name %in% hands_on
}

# What a replay would not repeat: output, files, and the state of other packages.
has_effects <- paste0(
  "^(cat|print|message|write|read|load|save|scan|source|sys[.]source|system|Sys[.]|file|dir|list[.]files|date$|dput|",
  "dget|sink|options$|getOption|set[.]seed|flush|setTxtProgressBar)"
)

quotes_code <- c("substitute", "match.call", "sys.call", "parent.frame", "enquo", "enquos", "ensym", "enexpr", "quos")

without_rule <- function(f, name, package) {
  is_of_r <- package %in% r_packages
  if (package == "retorch") {
    return(named_wrapper(name, f, quote(call_pytorch(ORIGINAL, given(...))), list()))
  }
  words <- if (!is.primitive(f)) all.names(as.call(c(quote(list), formals(f), list(body(f)))))
  is_quoting <- any(c(quotes_code, if (package != "base") "UseMethod") %in% words) || name %in% c("subset", "transform")
  code <- quote({
    if (!.is_pure) stop_recording()
    if (.is_quoting || "~" %in% all.names(sys.call())) {
      return(with_copies(ORIGINAL, .name, sys.call(), parent.frame()))
    }
    .args <- given(...)
    if (holds(.args, may_be_lifted)) through_copy(ORIGINAL, .args, .name) else ORIGINAL(...)
  })
  is_pure <- is_of_r && !grepl(has_effects, name)
  named_wrapper(name, f, code, list(.name = name, .is_pure = is_pure, .is_quoting = is_quoting && name != "message"))
}

call_pytorch <- function(f, args) {
  stop_recording()
  call_on(f, map_values(args, for_pytorch))
}

may_be_lifted <- function(x) is_on_device(x) || (rlang::is_closure(x) && is_in_scope(x, "lift"))

# A function, such as an integrand, may give a lifted value. Those of base only look at the functions that they get.
copied <- function(x, name) {
  calls_functions <- !exists(name, baseenv(), inherits = FALSE)
  x <- map_values(x, is_wanted = function(x) calls_functions && is.function(x) && may_be_lifted(x), function(f) {
    function(...) copy_for(name, f(...))
  })
  read_values(x)
}

copy_for <- function(name, x) {
  if (holds(x, is_on_device) && needs_gradient(x)) abort_not_covered(name)
  read_values(x)
}

through_copy <- function(f, args, name, what = NULL) {
  checked_copy(withVisible(call_on(f, copied(args, name))), args, name, what)
}

# For a function that reads its own call, such as lm(). The variables in the call are copied.
with_copies <- function(f, name, call, frame) {
  used <- Filter(function(variable) is_bound(variable, frame), setdiff(all.vars(call), "..."))
  values <- Filter(function(value) holds(value, may_be_lifted), mget(used, frame, inherits = TRUE))
  copies <- list2env(copied(values, name), parent = frame)
  if (is.symbol(call[[1L]])) assign(as.character(call[[1L]]), f, copies) else call[[1L]] <- f
  checked_copy(withVisible(eval(call, copies)), values, name, NULL)
}

# Whether it names a variable that has a value, unlike a column or an argument that was left out.
is_bound <- function(name, frame) {
  while (!identical(frame, emptyenv()) && !exists(name, frame, inherits = FALSE)) frame <- parent.env(frame)
  if (identical(frame, emptyenv())) {
    return(FALSE)
  }
  is_scope(frame) || nzchar(environmentName(frame)) ||
    !identical(do.call(substitute, list(as.name(name), frame)), rlang::missing_arg())
}

# Counts, positions, logicals and text have no gradient to lose, and nor has what is only shown.
checked_copy <- function(result, args, name, what) {
  is_smooth <- function(x) !is.null(x) && !typeof(x) %in% c("logical", "integer", "character", "list", "raw")
  is_shown <- grepl("^(print|plot|hist|lines|points|boxplot|barplot|matplot|image|dput|write)", name)
  if (is_shown && identical(name, "print")) {
    return(invisible(if (length(args)) args[[1L]] else result$value))
  }
  if (!is_shown && holds(result$value, is_smooth) && holds(args, is_on_device) && needs_gradient(args)) {
    result$value <- without_gradient(result$value, args, name, what)
  }
  if (result$visible) result$value else invisible(result$value)
}

# Numbers may only decide a branch, as `kappa(m) > 1e10` does. So pt_grad() refuses them only if its chain rule gets
# there.
without_gradient <- function(value, args, name, what) {
  if (!isTRUE(the$run$differentiates) || !is.atomic(value) || is.object(value) || !length(value)) {
    abort_not_covered(name, what)
  }
  sources <- lapply(values_in(args, is_on_device), as_lifted)
  cut <- compute("lifting.derivatives.refusing", as_lifted(value), sources, name, as.list(no_gradient_text(name, what)))
  with_attributes(cut, attributes(value))
}

no_gradient_text <- function(name, what) {
  c(
    sprintf("`%s()` has no gradient in lifted code%s.", name, if (is.null(what)) "" else paste0(", for ", what)),
    "Write that step with the functions that `?pt_lift` lists, or in PyTorch's own, as `torch$special$i0(x)`.",
    "A plain function of your own is lifted too, but an S4 method is not."
  )
}

abort_not_covered <- function(name, what = NULL) refuse(name, no_gradient_text(name, what))

# The run keeps it, since the function may catch it and go on with a penalty, whose gradient is 0.
refuse <- function(name, text) {
  call <- the$run$call
  signal <- function() abort_retorch("lift", text[[1L]], text[-1L], function_name = name, call = call)
  if (!is.null(the$run)) the$run$refusal <- the$run$refusal %||% signal
  signal()
}

# The outermost running function that is not lifted, and has been handed a lifted value by one that is.
function_outside <- function(otherwise = "as.numeric") {
  frames <- sys.frames()
  for (i in seq_along(frames)[-seq_len(the$run$depth %||% 0L)]) {
    f <- sys.function(i)
    if (is.primitive(f) || identical(topenv(environment(f), NULL), topenv()) || is_in_scope(f, "lift")) next
    name <- own_name(f, sub(".*[:$]", "", deparse(sys.call(i)[[1L]])[[1L]]), package_of(f))
    values <- mget(names(frames[[i]])[has_value(frames[[i]], names(frames[[i]]))], frames[[i]])
    if (!sub("[.]default$", "", name) %in% hands_on && !startsWith(name, "tryCatch") && any_is(values, is_lifted)) {
      return(name)
    }
  }
  otherwise
}

# R's own complaint would speak of an object that the user has never seen.
explain_lifted_error <- function(error) {
  if (grepl("S4|'object'|\"object\"|non-numeric|numeric", conditionMessage(error), ignore.case = TRUE) &&
        !is.null(name <- function_outside(NULL))) {
    refuse(name, c(
      sprintf("`%s()` is not lifted, and cannot work on a value that is on the device.", name),
      conditionMessage(error), "Call it by its name from your function, with the value in a variable."
    ))
  }
}
