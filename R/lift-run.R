# One call of a lifted function: its arguments go to the device, it runs or is replayed, and its result comes back.

# For a rule that is called where no lifted function runs. It ends with the caller's frame.
local_run <- function(values, frame = parent.frame()) {
  tensors <- lapply(values, function(value) if (is_lifted(value)) tensor_of(value) else value)
  like <- helper("lifting.values.prototype", NULL, NULL, tensors, call = NULL)[[1L]]
  rlang::local_bindings(run = list2env(list(like = like), parent = emptyenv()), .env = the, .frame = frame)
}

# `order` is 0 for the value, 1 for the gradient and 2 for the Hessian.
run_lifted <- function(state, args, call) {
  lift_rules()
  outer <- the$run
  is_nested <- !is.null(outer$tape) && (state$order == 0L || holds(args))
  if (is_nested && state$order == 0L) {
    return(call_with(scoped(state), args))
  }
  stop_recording()
  given_tensors <- values_in(args, is_on_device)
  run <- new_run(state, given_tensors, call)
  rlang::local_bindings(run = run, .env = the)
  args <- lifted_arguments(args, state$order, call)
  inputs <- lapply(values_in(if (state$order) args[[1L]] else args), tensor_of)
  run$call <- NULL
  gives_tensors <- length(given_tensors) > 0L
  finished <- if (is_nested) identity else if (gives_tensors) as_user_tensor else as_r_data
  if (state$order == 0L) {
    run$is_careful <- gives_tensors
    result <- run_or_replay(state, args, inputs, if (!gives_tensors) FALSE)
    return(map_values(map_values(result, as_lifted, function(x) !gives_tensors && is_tensor(x)), finished))
  }
  run$differentiates <- TRUE
  repeat {
    run$is_careful <- state$is_careful
    value <- tensor_of(single_value(run_or_replay(state, args, inputs, TRUE), call))
    slopes <- helper("lifting.derivatives.differentiate", value, inputs, state$order, gives_tensors, call = call)
    # The quick chain rule has met 0 * NaN.
    if (!slopes[[2L]] || state$is_careful) break
    state$is_careful <- TRUE
  }
  slopes <- from_tensor(slopes[[1L]])
  shaped <- in_shape_of(if (gives_tensors) slopes else as_r_data(slopes), args[[1L]], state$order)
  if (gives_tensors) map_values(shaped, finished) else shaped
}

scoped <- function(state) scoped_function(state$f, list(mode = "lift", home = state$home))

new_run <- function(state, values, call) {
  tensors <- lapply(values, function(value) if (is_lifted(value)) tensor_of(value) else value)
  place <- helper("lifting.values.prototype", state$device, state$dtype, tensors, call = call)
  label <- place[[2L]]
  # Nothing on the device survives a change of place, or of process.
  if (!identical(label, state$label) || !is_live_reference(state$like)) {
    state$label <- label
    state$like <- place[[1L]]
    state$uploads <- state$recording <- NULL
  }
  fields <- list(like = state$like, home = state$home, call = call, depth = sys.nframe())
  list2env(c(fields, list(lists = utils::hashtab("address"))), parent = emptyenv())
}

lifted_arguments <- function(args, order, call) {
  if (order == 0L) {
    is_data <- function(x) is_tensor(x) || ((is.double(x) || is.complex(x)) && !is.object(x) && length(x) > 0L)
    move <- function(x) {
      if (missing(x)) {
        rlang::missing_arg()
      } else if (is_data(x)) {
        as_lifted(x)
      } else if (is_collection(x) && !is.object(x) && holds(x, is_data)) {
        `attributes<-`(lapply(x, move), attributes(x))
      } else {
        x
      }
    }
    return(lapply(args, move))
  }
  as_parameters <- function(x) {
    if (is_collection(x) && length(x)) {
      return(`attributes<-`(lapply(x, as_parameters), attributes(x)))
    }
    if (!(is.numeric(x) || is_tensor(x)) || !length(x)) {
      message <- sprintf("The parameters must be numbers, or a list of them, not %s.", shown_value(x))
      abort_retorch("argument", message, "Derivatives are taken in the first argument.", call = call)
    }
    x <- with_type(as_lifted(x), "double")
    `attr<-`(x, "tensor", helper("lifting.derivatives.as_parameter", tensor_of(x), call = call))
  }
  c(list(as_parameters(if (length(args)) args[[1L]])), args[-1L]) |> `names<-`(names(args))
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

# After so many replays in a row that R had to redo, the function is taken to branch at every point.
most_misses <- 5L

run_or_replay <- function(state, args, inputs, tracks_gradients) {
  run <- the$run
  layout <- map_values(args, function(x) `attr<-`(x, "tensor", NULL))
  signature <- list(layout, tracks_gradients, run$is_careful, lapply(seq_along(search()), pos.to.env))
  last <- state$recording
  if (!is.null(last) && identical(signature, last$signature) && is_unchanged(last$watcher)) {
    outputs <- helper("lifting.tape.replay", last$tape, inputs, call = NULL)
    state$misses <- if (is.null(outputs)) state$misses + 1L else 0L
    if (!is.null(outputs)) {
      used <- 0L
      return(map_values(last$result, function(x) `attr<-`(x, "tensor", outputs[[used <<- used + 1L]])))
    }
  }
  state$recording <- NULL
  watcher <- new_watcher()
  watch(watcher, list(state$f, layout))
  outside <- c(list(layout), lapply(watcher$parts, function(part) rlang::wref_value(part)$values))
  if (state$order) check_for_memo(watcher, args[[1L]])
  run$is_replayable <- state$misses < most_misses && !holds(outside, reticulate::is_py_object)
  run$tape <- helper("lifting.tape.Tape", inputs, tracks_gradients, run$is_replayable, call = NULL)
  # A data.table may have changed in place.
  run$earlier_uploads <- if (!holds_table(outside)) state$uploads
  state$uploads <- run$uploads <- utils::hashtab("address")
  seed <- globalenv()$.Random.seed
  on.exit(bring_home(watcher))
  scope <- list(mode = "lift", home = state$home)
  f <- scoped(state)
  result <- withCallingHandlers(
    call_with(f, with_scoped_functions(args, scope)),
    simpleError = explain_lifted_error
  )
  if (!is.null(run$refusal)) run$refusal()
  bring_home(watcher)
  on.exit()
  is_data <- !holds(result, function(x) is.function(x) || is.environment(x))
  if (is_data && run$is_replayable && identical(seed, globalenv()$.Random.seed)) {
    if (helper("lifting.tape.finish", run$tape, lapply(values_in(result), tensor_of), call = NULL)) {
      layout <- map_values(result, function(x) `attr<-`(x, "tensor", NULL))
      state$recording <- list(
        signature = with_own_tables(signature), watcher = settle(watcher), tape = run$tape, result = layout
      )
    }
  }
  result
}

# A function that remembers its last parameters takes its last result again, which is a constant.
check_for_memo <- function(watcher, parameters) {
  kept <- do.call(c, lapply(watcher$parts, function(part) rlang::wref_value(part)$values))
  kept <- Filter(function(x) is.double(x) && length(x), kept[names(kept) %in% intersect(watcher$written, watcher$read)])
  now <- if (length(kept)) unlist(map_values(parameters, as_r_data))
  for (name in names(Filter(function(x) all(x %in% now) && (length(x) > 1L || x != round(x)), kept))) {
    message <- "The function keeps its parameters in `%s`. What it reuses from an earlier call has no gradient."
    warn_retorch(paste(sprintf(message, name), "Differentiate it without that cache."), "gradient", NULL)
  }
}

# What the function has kept outside, such as a log of its values, becomes R data.
bring_home <- function(watcher) {
  for (reference in watcher$parts) {
    frame <- rlang::wref_key(reference)
    values <- if (!is.null(frame)) Filter(holds, part_values(rlang::wref_value(reference), frame))
    for (name in names(values)) {
      stop_recording()
      assign(name, map_values(values[[name]], as_r_data), frame)
    }
  }
}
