# A hook that names its own model makes a cycle through both heaps, which neither collector sees whole. But once a
# frame has given way to its copy, only the functions that Python holds lead to it. So for the length of one collection
# of Python's, the holders of those functions keep the copy's Python objects, and R has no reference to them.

# `orphans` are those copies, and `holders` all that leads to them.
free_cycles <- function(orphans, holders) {
  orphans <- Filter(function(frame) length(lendable_in(bindings_of(frame))), orphans)
  if (!length(orphans)) {
    return()
  }
  trial <- reticulate::import("retorch.bridge.objects.cycles")$Trial()
  on.exit(trial$close())
  loans <- variables_to_lend(orphans, holders, trial$boxes())
  for (number in seq_along(loans)) lend(trial, number, loans[[number]])
  if (length(loans)) {
    gc(verbose = FALSE)
    trial$collect()
    for (loan in loans) get(loan$name, loan$frame)
  }
}

# Each is a `frame`, a `name`, and the places in `boxes` of its `users`. What a class or a compiled function uses is
# left out, since R may hold those too.
variables_to_lend <- function(orphans, holders, boxes) {
  addresses <- vapply(boxes, rlang::obj_address, "")
  reads <- utils::hashtab()
  users <- utils::hashtab()
  for (holder in Filter(Negate(is_scope), holders)) {
    places <- which(addresses == rlang::obj_address(holder))
    is_box <- !is.null(the$boxes[[rlang::obj_address(holder)]])
    used <- frames_in_use(list(list(value = if (is_box) holder$value else functions_in(holder))), reads)
    for (frame in used$frames) {
      for (name in used$names[[frame]]) {
        key <- list(frame, name)
        users[[key]] <- c(users[[key]], if (length(places)) places else NA)
      }
    }
  }
  variables <- lapply(orphans, function(frame) {
    names <- names(Filter(function(value) length(lendable_in(value)), bindings_of(frame)))
    lapply(names, function(name) list(frame = frame, name = name, users = users[[list(frame, name)]] %||% NA))
  })
  Filter(function(each) !anyNA(each$users), do.call(c, variables))
}

# The variable is a promise meanwhile, so that code which runs early, or after an interrupt, finds its value.
lend <- function(trial, number, loan) {
  value <- loan$frame[[loan$name]]
  trial$lend(lendable_in(value), as.list(loan$users))
  hollow <- function(x) {
    kept <- attributes(x)
    structure(list(kept[names(kept) != "py_object"]), class = "retorch_lent")
  }
  await_return(trial, number, loan, map_parts(value, is_lendable, hollow))
}

await_return <- function(trial, number, loan, hollow) {
  list(trial, number, hollow)
  delayedAssign(loan$name, refilled(hollow, trial$take_back(number)), assign.env = loan$frame)
}

refilled <- function(hollow, objects) {
  taken <- 0L
  refill <- function(slot) {
    object <- unbox(objects[[taken <<- taken + 1L]])
    if (is.function(object)) object <- py_to_r(object)
    `attributes<-`(object, c(slot[[1L]], if (is.function(object)) attributes(object)["py_object"]))
  }
  if (!is.null(objects)) map_parts(hollow, function(x) inherits(x, "retorch_lent"), refill)
}

# A reference that can be made again as it was.
is_lendable <- function(x) {
  is_known <- inherits(x, "torch.nn.modules.module.Module") || (is.environment(x) && reticulate::is_py_object(x))
  is_known && the$knows_references && is_converting(x) && is_live_reference(x)
}

lendable_in <- function(value) {
  found <- list()
  map_parts(value, is_lendable, function(x) found[[length(found) + 1L]] <<- x)
  found
}

# Applies `f` to each part of the lists in `x` that is chosen. A list in which nothing changes is not copied.
map_parts <- function(x, is_chosen, f, depth = 0L) {
  if (missing(x)) {
    return(rlang::missing_arg())
  }
  if (is_chosen(x)) {
    return(f(x))
  }
  if (typeof(x) != "list" || !is_collection(x) || depth > deepest_list) {
    return(x)
  }
  parts <- lapply(unclass(x), map_parts, is_chosen, f, depth + 1L)
  if (identical(unname(parts), `attributes<-`(x, NULL))) x else `attributes<-`(parts, attributes(x))
}
