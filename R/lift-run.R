# One call of a lifted function: its arguments go to the device, it runs or is replayed, and its result comes back.

# For a rule that is called where no lifted function runs. It ends with the caller's frame.
local_run <- function(values, frame = parent.frame()) {
  tensors <- lapply(values, as_bare_tensor)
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
  given_tensors <- values_in(args, is_on_device)
  run <- new_run(state, given_tensors, call)
  rlang::local_bindings(run = run, .env = the)
  args <- lapply(args, lifted_argument)
  run$call <- NULL
  run$has_strong_zeros <- gives_tensors <- length(given_tensors) > 0L
  result <- run_or_replay(state, args, lapply(values_in(args), tensor_of), if (!gives_tensors) FALSE)
  result <- map_values(result, as_lifted, function(x) !gives_tensors && is_tensor(x))
  map_values(result, if (gives_tensors) as_user_tensor else as_r_data)
}

scoped <- function(state) scoped_entry(state$f)

new_run <- function(state, values, call) {
  tensors <- lapply(values, as_bare_tensor)
  place <- helper("lifting.values.prototype", state$device, state$dtype, tensors, call = call)
  label <- place[[2L]]
  # Nothing on the device survives a change of place, or of process.
  cache <- cache_of(state)
  if (!identical(label, cache$label) || !is_live_reference(cache$like)) {
    list2env(list(label = label, like = place[[1L]], uploads = NULL, recording = NULL), cache)
  }
  list2env(list(like = cache$like, call = call, depth = sys.nframe()), parent = emptyenv())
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
  cache <- cache_of(state)
  signature <- list(without_tensors(args), tracks_gradients, the$run$has_strong_zeros)
  last <- cache$recording
  # A record that is open has to see each lookup.
  if (!is.null(last) && is.null(the$record) && identical(signature, last$signature) && is_current(last$record)) {
    outputs <- helper("lifting.tape.replay", last$tape, inputs, call = NULL)
    cache$misses <- if (is.null(outputs)) sum(cache$misses, 1L) else 0L
    if (!is.null(outputs)) {
      the$run$tape <- last$tape
      used <- 0L
      return(map_values(last$result, function(x) `attr<-`(x, "tensor", outputs[[used <<- used + 1L]])))
    }
  }
  cache$recording <- NULL
  is_nested <- !is.null(the$stores) || !is.null(the$record)
  recording <- run_in_r(state, args, inputs, tracks_gradients)
  cache$cause <- recording$record$cause
  if (!is.null(recording$record) && is.null(cache$cause)) {
    signature[[1L]] <- lapply(signature[[1L]], function(x) if (missing(x)) rlang::missing_arg() else as_recorded(x))
    cache$recording <- c(list(signature = signature, result = without_tensors(recording$result)), recording[1:2])
  } else if (!is.null(cache$cause) && !is_nested && is.null(cache$is_told)) {
    cache$is_told <- TRUE
    inform_retorch(sprintf("A lifted function runs in R at every call, which is slower, since %s.", cache$cause))
  }
  recording$result
}

without_tensors <- function(x) map_values(x, function(value) `attr<-`(value, "tensor", NULL))

run_in_r <- function(state, args, inputs, tracks_gradients) {
  run <- the$run
  cache <- cache_of(state)
  record <- if (is.null(the$record)) open_record(has_tape = TRUE)
  on.exit(if (!is.null(record)) close_record(record))
  open_stores(environment())
  if (sum(cache$misses) >= most_misses) stop_recording("it takes another course at each point")
  tape <- helper("lifting.tape.Tape", inputs, tracks_gradients, isTRUE(the$record$has_tape), call = NULL)
  list2env(list(tape = tape, earlier_uploads = cache$uploads, uploads = utils::hashtab("address")), run)
  cache$uploads <- run$uploads
  f <- scoped(state)
  args <- scoped_arguments(args, state$f)
  result <- withCallingHandlers(call_with(f, args), simpleError = explain_lifted_error, warning = note_warning)
  if (!is.null(run$refusal)) run$refusal()
  if (isTRUE(the$record$has_tape)) {
    if (holds(result, \(x) is.function(x) || is.environment(x))) stop_recording("it gives a function or a tensor")
    is_whole <- helper("lifting.tape.finish", tape, lapply(values_in(result), tensor_of), call = NULL)
    if (!is_whole) stop_recording("it takes over 200,000 steps")
  }
  list(record = if (!is.null(record)) close_record(record), tape = tape, result = result)
}
