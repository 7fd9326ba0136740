# One call of a lifted function: its arguments go to the device, it runs or is replayed, and its result comes back.

# For a rule that is called where no lifted function runs. It ends with the caller's frame.
local_run <- function(values, frame = parent.frame()) {
  tensors <- lapply(values, as_bare_tensor)
  like <- helper("lifting.values.prototype", NULL, NULL, tensors, call = NULL)[[1L]]
  rlang::local_bindings(run = list2env(list(like = like), parent = emptyenv()), .env = the, .frame = frame)
}

run_lifted <- function(state, args, call) {
  recording <- cache_of(state)$recording
  if (!is.null(recording$direct) && !is.null(result <- direct_result(recording, args, call))) {
    return(result)
  }
  lift_rules()
  if (length(found <- lifted_call_in_trace(state, args, call))) {
    return(found[[1L]])
  }
  if (state$order) derivatives_at(state, args, call) else value_at(state, args, call)
}

value_at <- function(state, args, call) {
  if (!is.null(the$run$tape)) {
    return(call_with(scoped(state), args))
  }
  given_tensors <- values_in(args, is_on_device)
  run <- new_run(state, given_tensors, call)
  rlang::local_bindings(run = run, .env = the)
  lifted <- lapply(args, lifted_argument)
  run$call <- NULL
  run$has_strong_zeros <- gives_tensors <- length(given_tensors) > 0L
  result <- run_or_replay(state, lifted, if (!gives_tensors) FALSE)
  result <- map_values(result, as_lifted, function(x) !gives_tensors && is_tensor(x))
  given <- map_values(result, if (gives_tensors) as_user_tensor else as_r_data)
  values <- values_in(result)
  is_direct <- length(args) && sum(lengths(c(values, values_in(lifted[[1L]])))) <= most_direct && are_doubles(result) &&
    length(values) == length(values_in(list(given), is.double))
  if (is_direct) prepare_direct(state, args, run$inputs, given)
  given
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
    cache$arguments <- cache$varying <- NULL
  }
  list2env(list(like = cache$like, call = call, depth = sys.nframe()), parent = emptyenv())
}

lifted_argument <- function(x) {
  is_moved <- function(x) is_tensor(x) || ((is.double(x) || is.complex(x)) && !is.object(x) && length(x) > 0L)
  if (missing(x)) {
    rlang::missing_arg()
  } else if (is_moved(x)) {
    as_lifted(x)
  } else if (is_collection(x) && !is.object(x) && holds(x, is_moved)) {
    `attributes<-`(lapply(x, lifted_argument), attributes(x))
  } else {
    x
  }
}

# After so many replays in a row that R had to redo, the function is taken to branch at every point.
most_misses <- 5L

run_or_replay <- function(state, plain_args, tracks_gradients) {
  cache <- cache_of(state)
  run <- the$run
  # A record that is open has to see each lookup.
  is_free <- is.null(the$record)
  args <- if (is_free) with_lifted_data(state, plain_args) else plain_args
  run$inputs <- lapply(values_in(args), tensor_of)
  signature <- list(without_tensors(args), tracks_gradients, run$has_strong_zeros)
  last <- cache$recording
  # The direct way is closed until this call has given it the present data.
  if (!is.null(last)) last$form <- NULL
  renew <- function(...) renew_variable(state, ...)
  is_tried <- !is.null(last) && is_free && is_current(last$record, renew) && identical(signature, last$signature)
  if (is_tried) {
    outputs <- helper("lifting.tape.replay", last$tape, run$inputs, call = NULL)
    if (!is.null(outputs)) {
      cache$misses <- used <- 0L
      run$tape <- last$tape
      last$is_replayed <- TRUE
      return(map_values(last$result, function(x) `attr<-`(x, "tensor", outputs[[used <<- used + 1L]])))
    }
    cache$misses <- sum(cache$misses, !isTRUE(run$has_new_data))
  }
  cache$recording <- NULL
  is_nested <- !is.null(the$stores) || !is_free
  # New data has made the replay take another course.
  is_misled <- is_tried && isTRUE(run$has_new_data)
  recording <- if (!is_misled) withRestarts(run_in_r(state, args, tracks_gradients), plain_data = function() NULL)
  if (is.null(recording)) {
    fix_data(cache)
    run$has_new_data <- run$data <- run$refusal <- run$call <- NULL
    return(run_or_replay(state, plain_args, tracks_gradients))
  }
  cache$cause <- recording$record$cause
  if (!is.null(recording$record) && is.null(cache$cause)) {
    signature[[1L]] <- lapply(signature[[1L]], function(x) if (missing(x)) rlang::missing_arg() else as_recorded(x))
    kept <- c(list(signature = signature, result = without_tensors(recording$result)), recording[1:2])
    cache$recording <- list2env(kept, parent = emptyenv())
  } else if (!is.null(cache$cause) && !is_nested && is.null(cache$is_told)) {
    cache$is_told <- TRUE
    inform_retorch(
      sprintf("A lifted function runs in R at every call, which is slower, since %s.", cache$cause), "replay"
    )
  }
  recording$result
}

without_tensors <- function(x) map_values(x, function(value) `attr<-`(value, "tensor", NULL))

run_in_r <- function(state, args, tracks_gradients) {
  run <- the$run
  cache <- cache_of(state)
  record <- if (is.null(the$record)) open_record(has_tape = TRUE)
  on.exit(if (!is.null(record)) close_record(`$<-`(record, "give_up", NULL)))
  open_stores(environment())
  give_up <- function(...) NULL
  if (!is.null(record) && length(record$varying <- cache$varying)) {
    # So far the run has had no effect, so it can start again on R's own data.
    record$may_drop_names <- may_drop_names(state)
    restart <- findRestart("plain_data")
    give_up <- record$give_up <- function(...) {
      rlang::env_bind(globalenv(), .Random.seed = record$seed %||% rlang::zap())
      invokeRestart(restart)
    }
  }
  if (sum(cache$misses) >= most_misses) stop_recording("it takes another course at each point")
  tape <- helper("lifting.tape.Tape", run$inputs, tracks_gradients, isTRUE(the$record$has_tape), call = NULL)
  if (length(run$data)) helper("lifting.tape.mark_data", tape, run$data, call = NULL)
  list2env(list(tape = tape, earlier_uploads = cache$uploads, uploads = utils::hashtab("address")), run)
  cache$uploads <- run$uploads
  f <- scoped(state)
  args <- scoped_arguments(args, state$f)
  result <- withCallingHandlers(
    call_with(f, args), error = give_up, simpleError = explain_lifted_error, warning = note_warning
  )
  if (!is.null(run$refusal) || (any(unlist(record$varying), record$has_dropped_names) && reads_names(record))) give_up()
  if (!is.null(run$refusal)) run$refusal()
  if (isTRUE(the$record$has_tape)) {
    if (holds(result, \(x) is.function(x) || is.environment(x))) stop_recording("it gives a function or a tensor")
    is_whole <- helper("lifting.tape.finish", tape, lapply(values_in(result), tensor_of), call = NULL)
    if (!is_whole) stop_recording("it takes over 200,000 steps")
  }
  list(record = if (!is.null(record)) close_record(record), tape = tape, result = result)
}
