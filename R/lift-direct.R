# A call that differs from the last only in the numbers of its first argument takes one crossing. R does as little as it
# can here, since each of its own calls costs as much as a step of the graph.

# Larger values are quicker by the general way, which copies them less often.
most_direct <- 1e5

# NULL if the call has to go the general way.
direct_result <- function(recording, args, call) {
  is_alike <- is.null(the$run) && is.null(the$record) && is.null(the$stores) && length(args) &&
    identical(form_of(args[[1L]]), recording$form) && identical(`[<-`(args, 1L, list(NULL)), recording$rest, FALSE) &&
    is_live_now(recording$direct) && is_current(recording$record)
  if (is_alike) {
    values <- briefly("lifting.direct.run", recording$direct, list(recording$direct, as_flat_numbers(args[[1L]])), call)
    if (is.double(values)) in_template(recording$template, values)
  }
}

# After a replay by the general way, which has given `result`. `inputs` are the tensors of all the lifted arguments.
prepare_direct <- function(state, args, inputs, result, is_checked = FALSE) {
  recording <- cache_of(state)$recording
  if (!isTRUE(recording$is_replayed) || !are_doubles(args[[1L]]) || holds(args, is_on_device)) {
    return()
  }
  last <- recording$direct
  count <- length(values_in(args[[1L]], is.double))
  direct <- helper("lifting.direct.prepared", last, recording$tape, inputs, count, state$kind, call = NULL)
  if (is_checked) helper("lifting.direct.trust", direct, I(c(as_flat_numbers(args[[1L]]))), call = NULL)
  rest <- lapply(`[<-`(args, 1L, list(NULL)), as_recorded)
  list2env(list(direct = direct, form = form_of(args[[1L]]), rest = rest, template = result), recording)
}

# Whether it is doubles, or a list of them, with nothing on the device in its attributes.
are_doubles <- function(x) {
  if (typeof(x) == "list") {
    return(!is.object(x) && length(x) && all(vapply(x, are_doubles, TRUE)) && !holds(attributes(x)))
  }
  (is_lifted(x) || !is.object(x)) && type_of(x) == "double" && length(x) && !holds(attributes_of(x))
}

form_of <- function(x) list(attributes(x), if (is.list(x)) lapply(x, form_of) else if (is.double(x)) length(x))

# Many numbers cross more quickly as an array.
as_flat_numbers <- function(x) {
  if (is.list(x)) x <- unlist(x, use.names = FALSE)
  `attributes<-`(x, if (length(x) >= 100L) list(dim = length(x)))
}

in_template <- function(template, values) {
  if (!is.list(template)) {
    return(`attributes<-`(values, attributes(template)))
  }
  before <- 0L
  fill <- function(part) in_template(part, values[(before <<- before + length(part)) - length(part) + seq_along(part)])
  rapply(template, fill, how = "replace")
}
