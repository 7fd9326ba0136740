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
  if (state$order) derivatives_at(state, args, call) else value_at(state, args, call)
}

value_at <- function(state, args, call) {
  if (!is.null(the$run$tape)) {
    return(call_with(scoped(state), args))
  }
  stop_recording()
  given_tensors <- values_in(args, is_on_device)
  run <- new_run(state, given_tensors, call)
  rlang::local_bindings(run = run, .env = the)
  args <- lapply(args, lifted_argument)
  run$call <- NULL
  run$is_careful <- gives_tensors <- length(given_tensors) > 0L
  result <- run_or_replay(state, args, lapply(values_in(args), tensor_of), if (!gives_tensors) FALSE)
  result <- map_values(result, as_lifted, function(x) !gives_tensors && is_tensor(x))
  map_values(result, if (gives_tensors) as_user_tensor else as_r_data)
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

lifted_argument <- function(x) {
  is_data <- function(x) is_tensor(x) || ((is.double(x) || is.complex(x)) && !is.object(x) && length(x) > 0L)
  if (missing(x)) {
    rlang::missing_arg()
  } else if (is_data(x)) {
    as_lifted(x)
  } else if (is_collection(x) && !is.object(x) && holds(x, is_data)) {
    `attributes<-`(lapply(x, lifted_argument), attributes(x))
  } else {
    x
  }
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
  run$is_new <- TRUE
  watcher <- new_watcher()
  watch(watcher, list(state$f, layout))
  outside <- c(list(layout), lapply(watcher$parts, function(part) rlang::wref_value(part)$values))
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
