# Functions that have no rule get copies in R. The chain rule is an error at what they have computed from those.

conversions <- c("as.double", "as.numeric", "as.complex", "as.vector", "as.matrix", "as.list")

# A tensor that has a gradient to lose becomes an R array on the device.
converted <- function(original, args, call, frame) {
  x <- args[[1L]]
  if (!helper("tensors.copies.has_gradient", x, call = NULL)) {
    return(call_on(original, args))
  }
  note_conversion()
  if (is_for_unlisted(call, frame)) {
    the$copying$sources <- c(the$copying$sources, list(x))
    return(call_on(original, c(list(x$detach()), args[-1L])))
  }
  if (is.null(the$run)) local_run(list(x))
  copy <- `attr<-`(helper("tensors.copies.snapshot", x, call = call), "in_r", attr(x, "in_r"))
  value <- call_on(entry_for(original)$stand_in, c(list(as_lifted(copy)), args[-1L]))
  map_values(value, function(part) `attr<-`(part, "is_conversion", TRUE))
}

# Whether `call` is written in the arguments of a function without a rule, which needs R's own numbers. Not where
# they could take another way out than that function's result.
is_for_unlisted <- function(call, frame) {
  code <- the$copying$call
  # As in `map(x, as.numeric)`.
  is_passed <- any(conversions %in% all.names(code)) && is.null(scope_around(frame)) &&
    !environmentName(topenv(frame, NULL)) %in% c(r_packages, "retorch", "R_GlobalEnv")
  only_feeds(if (is_passed) code else call, code)
}

only_feeds <- function(call, code) {
  attr(call, "srcref") <- attr(code, "srcref") <- NULL
  has_call <- function(code) is.call(code) && (identical(code, call) || any_is(code, has_call))
  !any(c("<-", "<<-", "=", "assign", "backward") %in% all.names(code)) && has_call(code)
}

# For one of the listed functions that read their arguments.
reading <- function(f, name) {
  takes_tensors <- name %in% c("identical", "unique")
  .is_copied <- function(x) {
    if (is_stand_in(x)) TRUE else if (is.list(x)) (is.object(x) || has_arrays()) && holds(x, has_r_form) else
      is_lifted(x) || (!takes_tensors && is_tensor(x)) || has_r_class(x)
  }
  code <- quote({
    .args <- given(...)
    if (has_user_method(.name, .args, parent.frame())) {
      return(call_on(ORIGINAL, .args, parent.frame()))
    }
    if (!any_is(.args, .is_copied)) {
      return(ORIGINAL(...))
    }
    .written <- as_written(ORIGINAL, substitute(list(...)))
    .copy <- function(condition = NULL) through_copy(.written, .args, .name, condition$what, is_on_device)
    .move <- if (.name %in% frame_makers) in_frame else if (.name == "as" && is_sparse_cast(.args)) sparse_moved
    if (is.null(.move) || holds(.args, is_tensor)) {
      return(.copy(if (!is.null(.move)) list(what = "tensors")))
    }
    if (is.null(the$run)) local_run(values_in(.args))
    tryCatch(.move(.written, .args), retorch_not_covered = .copy)
  })
  named_wrapper(name, f, code, list(.name = name, .is_copied = .is_copied))
}

# `f`, with its arguments under the names that the user gave them, from which data.frame() names its columns.
as_written <- function(f, written) {
  written <- as.list(written)[-1L]
  labels <- vapply(written, function(code) if (is.call(code) || is.symbol(code)) deparse(code)[[1L]] else "", "")
  labels <- make.unique(replace(labels, !nzchar(labels) | nzchar(rlang::names2(written)), ".x"))
  function(...) {
    do.call(f, `names<-`(lapply(labels, as.name), ...names()), envir = list2env(`names<-`(given(...), labels)))
  }
}

# A tensor that a rule has made keeps the attributes that it would have in R, such as those of a `dist`.
has_r_form <- function(x) is_lifted(x) || (is_tensor(x) && !is.null(attr(x, "in_r")))

has_r_class <- function(x) is_tensor(x) && !is.null(attr(x, "in_r")$class)

# For the result of elementwise work, which in R has the attributes of an operand.
with_r_class <- function(result, ...) {
  operand <- Find(function(x) has_r_class(x) && identical(dim(x), dim(result)), list(...))
  if (is.null(operand)) result else `attr<-`(result, "in_r", attr(operand, "in_r"))
}

# It may read its own call, as lm() does, or wait before it runs an argument. So the variables in the call are copied.
unlisted <- function(f, name) {
  code <- quote({
    .call <- sys.call()
    .frame <- parent.frame()
    if (is_liftable(ORIGINAL)) {
      lifted_or_copied(ORIGINAL, .name, .call, .frame, ...)
    } else if (!is_written_out(.call, .frame)) {
      through_copy(ORIGINAL, given(...), .name)
    } else if (!is.null(liftable_generic(ORIGINAL)) && starts_with_first(.call, ORIGINAL)) {
      call_of_generic(ORIGINAL, .name, .call, .frame, ...)
    } else {
      with_copies(ORIGINAL, .name, .call, .frame)
    }
  })
  named_wrapper(name, f, code, list(.name = name))
}

# Byte code calls a replacement function with a `*tmp*` that is no variable.
is_written_out <- function(call, frame) {
  !isTRUE(settings_of(frame)$package %in% r_packages) && !is_of_retorch(frame) &&
    !any(c("...", "*tmp*") %in% all.names(call)) && !holds(without_gaps(as.list(call)))
}

starts_with_first <- function(call, f) {
  first <- names(formals(f))[[1L]]
  length(call) > 1L && !identical(call[[2L]], quote(...)) && match(first, names(call), 2L) == 2L &&
    rlang::names2(call)[[2L]] %in% c("", first)
}

# The `call` and a `frame` for it, in which its first argument is a variable, and so is not evaluated again.
with_first <- function(call, frame, value) {
  if (is.symbol(call[[2L]])) list(call = call, frame = frame) else
    list(call = `[[<-`(call, 2L, quote(.first)), frame = list2env(list(.first = value), parent = frame))
}

lifted_variables <- function(call, frame) {
  used <- if (has_arrays()) Filter(function(each) is_variable(each, frame), unique(all.names(call[-1L])))
  Filter(function(x) holds(x, may_be_lifted), mget(as.character(used), frame, inherits = TRUE))
}

may_be_lifted <- function(x) is_lifted(x) || (rlang::is_closure(x) && !is.null(scope_around(environment(x))))

# A function, such as an integrand, may give a lifted value. Those of base only look at the functions that they get.
copied <- function(x, name, is_copied = is_lifted) {
  calls_functions <- !is.null(the$run) && !exists(name, baseenv(), inherits = FALSE)
  is_function <- function(x) calls_functions && is.function(x) && !is.object(x) && may_be_lifted(x)
  x <- map_values(x, function(f) function(...) copy_for(name, f(...)), is_function)
  map_values(x, function(value) read_values(value, name), is_copied)
}

copy_for <- function(name, x) {
  if (holds(x) && needs_gradient(values_in(x))) abort_not_covered(name)
  map_values(x, function(value) read_values(value, name))
}

through_copy <- function(f, args, name, what = NULL, is_copied = is_lifted) {
  args <- readable(args, name)
  result <- withVisible(call_on(f, copied(args, name, is_copied)))
  value <- without_gradient(result$value, values_in(args, is_copied), name, what)
  if (result$visible) value else invisible(value)
}

with_copies <- function(f, name, call, frame) {
  # The outermost call of a pipe has made the copies.
  if (is_for_unlisted(call, frame)) {
    return(do.call(f, as.list(call)[-1L], envir = frame))
  }
  values <- lifted_variables(call, frame)
  copies <- copied(values, name)
  copying <- list2env(list(frame = frame, call = call, sources = values_in(values)), parent = emptyenv())
  if (length(copying$sources) || (length(copies) && !is.null(the$run))) {
    copies$missing <- function(x) do.call(missing, list(substitute(x)), envir = frame)
    copying$frame <- list2env(c(copies, rlang::set_names(list(f), name)), parent = frame)
  }
  rlang::local_bindings(copying = copying, .env = the)
  is_apart <- !identical(copying$frame, frame)
  # do.call() adds no frame, so that on.exit() and return() in the arguments find their own.
  result <- withVisible(do.call(if (is_apart) name else f, as.list(call)[-1L], envir = copying$frame))
  for (each in if (is_apart) setdiff(names(copying$frame), name)) {
    now <- copying$frame[[each]]
    if (!identical(now, copies[[each]])) assign(each, without_gradient(now, copying$sources, name), frame)
  }
  value <- without_gradient(result$value, copying$sources, name)
  if (result$visible) value else invisible(value)
}

# Whether it names a variable of the user's that has a value, unlike a column or an argument that was left out.
is_variable <- function(name, frame) {
  home <- home_of(frame, name)
  exists(name, home, inherits = FALSE) && (identical(home, globalenv()) || !nzchar(environmentName(home))) &&
    !identical(do.call(substitute, list(as.name(name), home)), rlang::missing_arg())
}

# Counts, positions, logicals and text have no gradient to lose. Other numbers may only decide a branch, as in
# `kappa(m) > 1e10`, or go to a log. So they are refused only if the chain rule gets there.
without_gradient <- function(value, sources, name, what = NULL) {
  is_smooth <- function(x) is.double(x) || is.complex(x) || is_tensor(x) || is.function(x) || isS4(x)
  if (!length(sources) || !holds(value, is_smooth) || !needs_gradient(sources)) {
    return(value)
  }
  note_conversion()
  if (is.null(the$run)) local_run(sources)
  sources <- lapply(sources, function(x) if (is_sparse(x)) triplets(x)$entries else as_lifted(x))
  blamed <- for_user(name, what)
  map_values(value, is_wanted = is_smooth, function(x) {
    if (is.function(x) || (isS4(x) && !is_numbers(x))) {
      return(if (is.function(x) && is.list(value)) x else abort_not_covered(name, what))
    }
    if (!length(x) || !is_numbers(x)) {
      return(x)
    }
    lifted <- as_lifted(if (is_sparse(x)) triplets(x)$entries else x)
    cut <- compute("tensors.copies.refusing", lifted, sources, blamed$name, as.list(blamed$text))
    cut <- if (is_sparse(x)) new_sparse(triplets(x)$pattern, cut) else with_attributes(cut, attributes_of(lifted))
    if (is_tensor(x)) as_user_tensor(cut, is.null(dim(x)), x$dtype) else cut
  })
}

# pt_tensor() of a tensor may be meant as a cast, or as a copy of its present values.
refusing_copy <- function(copy, sources) {
  sources <- Filter(function(x) helper("tensors.copies.has_gradient", x, call = NULL), sources)
  if (!length(sources) || copy$requires_grad || !copy$is_floating_point()) {
    return(copy)
  }
  text <- no_gradient_text("pt_tensor", "a tensor", "`pt_to()` converts a tensor, and `torch$stack()` joins several.")
  helper("tensors.copies.refusing", copy, sources, "pt_tensor", as.list(text), call = NULL)
}

# PyTorch's own ways to R count as reads too, so that the check of derivatives can name them.
note_read <- function(x, reader) {
  if (!is.null(the$run$tape) && is_on_device(x) && needs_gradient(x)) read_values(as_lifted(x), reader)
}

no_gradient_text <- function(name, what, cure = NULL) {
  c(
    sprintf("`%s()` has no gradient%s.", name, if (is.null(what)) "" else paste0(", for ", what)),
    cure %||% "Write that step with the functions that `?pt_lift` lists, or in PyTorch's, as `torch$special$i0(x)`.",
    "If no gradient is meant to pass through it, give it `x$detach()`."
  )
}

# Within a package's code, the fault is that of the function which the user has called.
for_user <- function(name, what) {
  outer <- if (is.null(the$run$tape)) name else called_by_user(name)
  if (outer != name) what <- if (startsWith(name, ".")) "its compiled code" else sprintf("its call of `%s()`", name)
  list(name = outer, text = no_gradient_text(outer, what))
}

abort_not_covered <- function(name, what = NULL) do.call(refuse, for_user(name, what))

# The run keeps it, since the function may catch it and go on with a penalty, whose gradient is 0.
refuse <- function(name, text) {
  call <- the$run$call
  signal <- function() abort_retorch("lift", text[[1L]], text[-1L], function_name = name, call = call)
  if (!is.null(the$run)) the$run$refusal <- the$run$refusal %||% signal
  signal()
}

# The outermost running function that is not in the scope, and has been handed a lifted value by one that is.
function_outside <- function(otherwise = "as.numeric") {
  frames <- sys.frames()
  is_handed <- function(x) is_lifted(x) || is_lifted_frame(x)
  for (i in seq_along(frames)[-seq_len(the$run$depth %||% 1L)]) {
    f <- sys.function(i)
    if (is.primitive(f) || is_of_retorch(environment(f)) || may_be_lifted(f)) next
    name <- own_name(f, sub(".*[:$]", "", deparse(sys.call(i)[[1L]])[[1L]]), package_of(f))
    values <- mget(names(frames[[i]])[has_value(frames[[i]], names(frames[[i]]))], frames[[i]])
    if (!name %in% c(pure_passing, impure_passing, names(overrides)) && any_is(values, is_handed)) {
      return(name)
    }
  }
  otherwise
}

# R's own complaint would speak of an object that the user has never seen.
explain_lifted_error <- function(error) {
  is_of_type <- grepl("S4|'object'|\"object\"|numeric|'dimnames'", conditionMessage(error))
  if (is_of_type && !is.null(name <- function_outside(NULL))) {
    refuse(name, c(
      sprintf("`%s()` is not lifted, and cannot work on a value that is on the device.", name),
      conditionMessage(error), "Call it by its name from your function, with the value in a variable."
    ))
  }
}
