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
  call <- sys.call(sys.parent())
  if (state$order && length(args) > 1L) args <- parameters_first(args, state$f, call, parent.frame(2L))
  run_lifted(state, args, call)
}

# optim() passes the parameters first and without a name, so R gives them to the first argument that is left over.
# An integer or the element of an apply function, as in `sapply(times, gradient, p = estimates)`, is data.
parameters_first <- function(given, f, call, caller) {
  written <- match.call(function(...) NULL, call, envir = caller)
  if (nzchar(rlang::names2(written)[[2L]]) || rlang::is_call(call, c("FUN", ".f"))) {
    return(given)
  }
  written[[2L]] <- marker <- quote(.parameters)
  matched <- as.list(match.call(args(f) %||% function(...) NULL, written))
  name <- rlang::names2(matched)[vapply(matched, identical, TRUE, marker)]
  if (!nzchar(name) || is.integer(given[[name]])) given else given[order(names(given) != name)]
}

derivatives_at <- function(state, args, call) {
  stop_recording()
  if (!length(args)) as_parameters(NULL, call)
  refuse_one_argument_each(state$f, args, call)
  point <- differentiated(state, args, call)
  slopes <- checked_slopes(state, point, args, call)
  if (point$keeps_graph && !holds(args, is_tensor)) note_conversion()
  shaped <- in_shape_of(if (point$keeps_graph) slopes else as_r_data(slopes), point, state$kind)
  recorded <- cache_of(state)$recording$result
  if (!point$keeps_graph && is_lifted(recorded) && !is_sparse(recorded)) {
    prepare_direct(state, args, point$run$inputs, shaped, point$run$is_checked)
  }
  if (point$keeps_graph && holds(args, is_tensor) && !holds(args)) map_values(shaped, as_user_tensor) else shaped
}

# stats4::mle() gives the function one argument for each parameter, but its gradient a single vector.
refuse_one_argument_each <- function(f, args, call) {
  labels <- if (length(formals(f)) > length(args)) names(args[[1L]])
  is_named <- length(labels) && any(c(labels, sub("[0-9]+$|[.].*", "", labels)) %in% names(formals(f)))
  if (is_named && "stats4" %in% vapply(running_functions(), package_of, "")) {
    abort_retorch(
      "argument", "`mle()` has one argument for each parameter, but derivatives are taken in a single argument.",
      "Wrap the function: `gr = pt_grad(function(p) do.call(f, as.list(p)))`.", call = call
    )
  }
}

# One run of the function. Without a device of its own, it follows its arguments, or else the run around it.
forward_pass <- function(state, args, call) {
  outer <- the$run
  run <- new_run(state, c(values_in(args, is_on_device), outer$like), call)
  on.exit(the$run <- outer)
  the$run <- run
  args[[1L]] <- as_parameters(args[[1L]], call)
  inputs <- lapply(values_in(args[[1L]]), tensor_of)
  run$call <- NULL
  run$has_strong_zeros <- isTRUE(cache_of(state)$has_strong_zeros) || isTRUE(outer$has_strong_zeros)
  value <- as_value(run_or_replay(state, args, TRUE), state$kind, call)
  list(run = run, parameters = args[[1L]], inputs = inputs, value = value)
}

# Derivatives stay on the device for those who gave it values, and where the code around needs their gradient.
differentiated <- function(state, args, call) {
  seed <- globalenv()$.Random.seed
  point <- forward_pass(state, args, call)
  value <- tensor_of(point$value)
  keeps_graph <- holds(args, is_on_device) || (is_enclosed() && needs_gradient(point$value) &&
                                                 helper("graphs.derivatives.has_other_sources", value, point$inputs))
  tape <- point$run$tape
  found <- helper("lifting.tape.derivatives", tape, value, point$inputs, state$kind, keeps_graph, call = call)
  # The quick chain rule has met 0 * NaN.
  if (found$has_nan && !point$run$has_strong_zeros) {
    assign("has_strong_zeros", TRUE, cache_of(state))
    rlang::env_bind(globalenv(), .Random.seed = seed %||% rlang::zap())
    return(differentiated(state, args, call))
  }
  c(point, found, list(slopes = from_tensor(found$tensor), keeps_graph = keeps_graph, seed = seed))
}

is_enclosed <- function() has_arrays() || any(vapply(lapply(sys.frames(), parent.env), is_scope, TRUE))

as_parameters <- function(x, call) {
  if (is_collection(x) && length(x)) {
    return(`attributes<-`(lapply(x, as_parameters, call), attributes(x)))
  }
  if (!(is.numeric(x) || is_tensor(x)) || !length(x)) {
    message <- sprintf("The parameters must be numbers, or a list of them, not %s.", shown_value(x))
    abort_retorch("argument", message, "Derivatives are taken in the first argument.", call = call)
  }
  x <- with_type(as_lifted(x), "double")
  `attr<-`(x, "tensor", helper("graphs.derivatives.as_parameter", tensor_of(x), call = call))
}

as_value <- function(value, kind, call) {
  is_many <- kind == "Jacobian"
  if (!is_numbers(value) || is.list(value) || type_of(value) == "complex" || !length(value) ||
        (length(value) > 1L && !is_many)) {
    shown <- if (is_on_device(value)) count_of(length(value), "value") else shown_value(value)
    message <- sprintf("The function must give %s, not %s.", if (is_many) "real numbers" else "one number", shown)
    hint <- if (is_many) "`unlist()` joins the numbers of a list." else
      "A log-likelihood needs `sum()` around its terms. For several values, use `pt_jacobian()`."
    abort_retorch("shape", message, hint, call = call)
  }
  as_lifted(value)
}

in_shape_of <- function(slopes, point, kind) {
  before <- 0L
  positions <- map_values(point$parameters, function(x) positions_of(x, (before <<- before + length(x)) - length(x)))
  if (kind != "gradient") {
    columns <- names(unlist(positions))
    rows <- if (kind == "Hessian") columns else names(drop(positions_of(point$value)))
    return(with_labels(slopes, list(rows, columns)))
  }
  fill <- function(where) {
    if (is.list(where)) `attributes<-`(lapply(where, fill), attributes(where)) else
      with_attributes(slopes[as.vector(unclass(where))], attributes(where))
  }
  fill(positions)
}
