# A call of a function that has a rule: whether the rule is needed, and what it makes of each kind of value.

# A matrix is worth the transfer from about this many elements.
heavy_size <- 10000

is_heavy <- function(x) {
  length(dim(x)) == 2L && prod(dim(x)) >= heavy_size && is_numbers(x) && !isS4(x) && !is.null(the$run)
}

with_rule <- function(f, name, rule, in_scope = TRUE) {
  if (rule$always && identical(rule$tensors, "code")) {
    return(rule$f)
  }
  takes_frames <- name %in% c(frame_movers, of_matrix)
  .needs_rule <- function(x) {
    is_on_device(x) || is_stand_in(x) || (rule$heavy && is_heavy(x)) || (isTRUE(rule$is_numeric) && are_results(x)) ||
      (rule$deep && is.list(x) && (is.object(x) || has_arrays()) && holds(x, has_r_form)) ||
      (takes_frames && is_lifted_frame(x))
  }
  code <- quote({
    if (.has_method && ...length() && !missing(..1) && inherits(..1, "torch.Tensor")) {
      return(ORIGINAL(...))
    }
    .args <- given(...)
    if (has_user_method(.rule$name, .args, parent.frame())) {
      call_on(ORIGINAL, .args, parent.frame())
    } else if (any_is(.args, .needs_rule)) {
      follow_rule(.rule, .args, sys.call(), parent.frame(), ...)
    } else if (.rule$always) {
      .rule$f(...)
    } else {
      plain_result(ORIGINAL(...), parent.frame())
    }
  })
  has_method <- has_tensor_method(name) && !name %in% conversions
  rule <- c(rule, list(name = name, original = f, has_method = has_method))
  named_wrapper(name, f, code, list(.rule = rule, .needs_rule = .needs_rule, .has_method = in_scope && has_method))
}

# Such a method is found, and is in the scope, only if the generic is called from the user's frame.
has_user_method <- function(name, args, frame) {
  classes <- if (length(args) && is.object(args[[1L]]) && !is_on_device(args[[1L]])) oldClass(args[[1L]])
  length(classes) &&
    any(paste0(name, ".", classes) %in% settings_of(parent.env(scope_around(frame) %||% topenv()))$calls)
}

# structure() can give any class, and attr() any value.
plain_result <- function(x, frame) if (is.atomic(x) && !is.object(x)) x else scoped_value(x, scope_for(frame))

follow_rule <- function(.rule, .args, .call, .frame, ...) {
  if (any_is(.args, is_stand_in)) {
    return(rule_on_stand_ins(.rule, .args))
  }
  if (isTRUE(.rule$is_numeric) && any_is(.args, are_results)) .args <- lapply(.args, simplified)
  if (.rule$name %in% c("[<-", "[[<-") && any_is(.args, is_tensor) && !reticulate::is_py_object(.args[[1L]])) {
    inner <- -c(1L, length(.args))
    .args[inner] <- read_subscripts(.args[inner], assignment_call(sub("<-", "", .rule$name)))
  }
  has_tensors <- any_is(.args, function(x) is_tensor(x) || (.rule$deep && is.object(x) && holds(x, is_tensor)))
  if (has_tensors) off_the_tape()
  if (has_tensors && .rule$name %in% conversions && !has_r_class(.args[[1L]])) {
    return(converted(.rule$original, .args, .call, .frame))
  }
  use <- if (has_tensors) tensor_use(.rule, .args) else "array"
  if (use == "reference") {
    return(if (holds(.args)) call_on(.rule$f, .args) else call_on(.rule$original, .args))
  }
  if (has_tensors && use != "code") .args <- as_tensors(.args)
  if (use == "method") {
    return(call_on(.rule$original, .args))
  }
  is_free <- use == "numbers" && any_is(.args, has_free_size)
  if (is_free && length(found <- call_with_free_sizes(entry_for(.rule$original)$stand_in, .args))) {
    return(found[[1L]])
  }
  if (is.null(the$run) || use == "numbers") local_run(values_in(.args, is_on_device))
  run <- the$run
  # The outermost call is the user's.
  if (is.null(run$call)) {
    is_method <- is.symbol(.call[[1L]]) && grepl(".retorch_", .call[[1L]], fixed = TRUE)
    run$call <- if (is_method) `[[<-`(.call, 1L, as.name(.rule$name)) else .call
    run$name <- .rule$name
    on.exit(run$call <- run$name <- NULL, add = TRUE, after = FALSE)
  }
  guard_dropped(.rule$name, .args)
  is_for_numbers <- function() trait_for(.rule$tensors, .args) != "reference" && !.rule$name %in% c("cbind", "rbind")
  is_moved <- function(x) {
    if (missing(x)) FALSE else if (is_lifted(x)) is_sparse(x) && is_for_numbers() else
      (.rule$heavy && is_heavy(x)) || (.rule$name %in% of_matrix && is_lifted_frame(x))
  }
  tryCatch(
    if (use == "numbers") {
      rule_on_tensors(.rule, .args)
    } else if (any_is(.args, is_sparse) && !is.null(sparse <- sparse_result(.rule$name, .args))) {
      sparse
    } else if (!is.null(of_frames <- frame_rule(.rule, .args, substitute(list(...))))) {
      of_frames(.args)
    } else if (any_is(.args, is_moved)) {
      call_on(.rule$f, lapply(.args, function(x) if (is_moved(x)) as_lifted(x) else rlang::maybe_missing(x)))
    } else {
      plain_result(.rule$f(...), .frame)
    },
    retorch_not_covered = function(condition) {
      through_copy(.rule$original, .args, .rule$name, condition$what, is_on_device)
    }
  )
}

# The rule's trait `tensors`, or "method" where the tensor's own method computes the same.
tensor_use <- function(rule, args) {
  use <- trait_for(rule$tensors, args)
  has_method <- rule$has_method || rule$name %in% c(dispatching, math_functions)
  is_first <- rule$name %in% c(dispatching, "%*%", "cbind", "rbind") || is_on_device(args[[1L]])
  if (use == "numbers" && has_method && is_first) "method" else use
}

# An R array on the device that meets a tensor becomes one. The tensor takes the place and the precision of the run.
as_tensors <- function(args) {
  if (!holds(args)) {
    return(args)
  }
  like <- tensor_of(values_in(args)[[1L]])
  map_values(args, is_wanted = is_on_device, function(x) {
    if (is_lifted(x)) for_pytorch(x) else x$to(if (x$is_floating_point()) like else like$device)
  })
}
