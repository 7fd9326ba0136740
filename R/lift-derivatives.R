# One call of a gradient or a Hessian.

# Hands on the arguments that its caller was given. The function works out its own defaults.
run_with_arguments <- function(state, ...) {
  frame <- parent.frame()
  args <- list()
  for (name in names(formals(sys.function(sys.parent())))) {
    if (name == "...") {
      args <- c(args, eval(quote(list(...)), frame))
    } else if (!eval(call("missing", as.name(name)), frame)) {
      args[name] <- list(frame[[name]])
    }
  }
  run_lifted(state, args, sys.call(sys.parent()))
}

derivatives_at <- function(state, args, call) {
  is_nested <- !is.null(the$run$tape) && holds(args)
  stop_recording()
  given_tensors <- values_in(args, is_on_device)
  run <- new_run(state, given_tensors, call)
  rlang::local_bindings(run = run, .env = the)
  args <- c(list(as_parameters(if (length(args)) args[[1L]], call)), args[-1L]) |> `names<-`(names(args))
  inputs <- lapply(values_in(args[[1L]]), tensor_of)
  run$call <- NULL
  gives_tensors <- length(given_tensors) > 0L
  run$differentiates <- TRUE
  repeat {
    run$is_careful <- isTRUE(cache_of(state)$is_careful)
    value <- tensor_of(single_value(run_or_replay(state, args, inputs, TRUE), call))
    slopes <- helper("lifting.derivatives.differentiate", value, inputs, state$order, gives_tensors, call = call)
    # The quick chain rule has met 0 * NaN.
    if (!slopes[[2L]] || run$is_careful) break
    assign("is_careful", TRUE, cache_of(state))
  }
  slopes <- from_tensor(slopes[[1L]])
  shaped <- in_shape_of(if (gives_tensors) slopes else as_r_data(slopes), args[[1L]], state$order)
  if (gives_tensors && !is_nested) map_values(shaped, as_user_tensor) else shaped
}

as_parameters <- function(x, call) {
  if (is_collection(x) && length(x)) {
    return(`attributes<-`(lapply(x, as_parameters, call), attributes(x)))
  }
  if (!(is.numeric(x) || is_tensor(x)) || !length(x)) {
    message <- sprintf("The parameters must be numbers, or a list of them, not %s.", shown_value(x))
    abort_retorch("argument", message, "Derivatives are taken in the first argument.", call = call)
  }
  x <- with_type(as_lifted(x), "double")
  `attr<-`(x, "tensor", helper("lifting.derivatives.as_parameter", tensor_of(x), call = call))
}

single_value <- function(value, call) {
  if (!is_numbers(value) || length(value) != 1L || type_of(value) == "complex") {
    shown <- if (is_on_device(value)) count_of(length(value), "value") else shown_value(value)
    message <- sprintf("The function must give one number, not %s.", shown)
    abort_retorch("shape", message, "A log-likelihood needs `sum()` around its terms.", call = call)
  }
  as_lifted(value)
}

in_shape_of <- function(slopes, parameters, order) {
  before <- 0L
  positions <- map_values(parameters, function(x) positions_of(x, (before <<- before + length(x)) - length(x)))
  if (order == 2L) {
    labels <- names(unlist(positions))
    return(with_attributes(slopes, list(dimnames = if (!is.null(labels)) list(labels, labels))))
  }
  fill <- function(where) {
    if (is.list(where)) `attributes<-`(lapply(where, fill), attributes(where)) else
      with_attributes(slopes[as.vector(unclass(where))], attributes(where))
  }
  fill(positions)
}
