# An R function that Python holds is a root for R's collector, and so is the frame that it was made in. If that frame
# also holds the Python object, neither collector can free the two. So for the length of a full collection, such
# functions get a copy of the frame with only what they use. If the frame survives, they get it back.

# An environment for Python to hold, which reticulate carries untouched. It comes back as its `value`.
boxed <- function(value) {
  box <- new.env(FALSE, emptyenv())
  box$value <- value
  may_hold_frame <- typeof(value) %in% c("closure", "list", "environment")
  if (may_hold_frame) the$boxes[[rlang::obj_address(box)]] <- rlang::new_weakref(box)
  box
}

# What is left of a hash table of weak references, each read by `content`. The others are removed from it.
still_alive <- function(table, content) {
  found <- list()
  utils::maphash(table, function(address, reference) {
    if (is.null(each <- content(reference))) utils::remhash(table, address) else found[[length(found) + 1L]] <<- each
  })
  found
}

collect_in_r <- function(full) {
  suspendInterrupts({
    if (full) forget_memos()
    trial <- if (full) lend_copies()
    gc(verbose = FALSE, full = full)
    if (full) left <- return_survivors(trial)
  })
  if (full) free_cycles(left$orphans, left$holders)
  NULL
}

# Gives weak references alone, since any other would keep alive what the collection is to judge.
lend_copies <- function() {
  uses <- frames_in_use(still_alive(the$boxes, wref_key))
  copy_of <- utils::hashtab("address")
  for (frame in uses$frames) copy_of[[frame]] <- new.env(FALSE, parent.env(frame))
  copies <- lapply(uses$frames, function(frame) fill_copy(copy_of[[frame]], frame, uses$names[[frame]]))
  repoint(c(uses$holders, copies), copy_of)
  lapply(list(holders = uses$holders, copies = copies, frames = uses$frames), lapply, rlang::new_weakref)
}

# Gives the `orphans`, which are the copies that have outlived their frames, and the `holders` that are left.
return_survivors <- function(trial) {
  trial <- lapply(trial, lapply, rlang::wref_key)
  is_alive <- !vapply(trial$frames, is.null, TRUE)
  the$frames_lost <- the$frames_lost + sum(!is_alive & !vapply(trial$copies, is.null, TRUE))
  frame_of <- utils::hashtab("address")
  for (i in which(is_alive & !vapply(trial$copies, is.null, TRUE))) frame_of[[trial$copies[[i]]]] <- trial$frames[[i]]
  left <- lapply(list(holders = trial$holders, orphans = trial$copies[!is_alive]), Filter, f = is.environment)
  repoint(c(left$holders, left$orphans), frame_of)
  left
}

# The finished `frames` of the functions in `holders`, the `names` that they use in each, and all their `holders`.
frames_in_use <- function(holders, reads = utils::hashtab()) {
  running <- sys.frames()
  frames <- list()
  used <- utils::hashtab("address")
  seen <- utils::hashtab("address")
  visit <- function(x, depth = 0L) {
    if (missing(x) || depth > deepest_list) {
      return()
    }
    if (is_collection(x)) lapply(unclass(x), visit, depth + 1L)
    if (is.environment(x) && !is.object(x) && is.null(seen[[x]])) {
      seen[[x]] <<- TRUE
      # One from new.env() holds the frame that it was made in, as its parent.
      is_local <- is_finished_frame(x, running) && !environmentIsLocked(x) &&
        is_finished_frame(outside_scope(parent.env(x)), running)
      if (is_local) follow(x, list(variables = names(x))) else pin(x)
    }
    if (!rlang::is_closure(x) || !is.null(seen[[x]])) {
      return()
    }
    seen[[x]] <<- TRUE
    if (inherits(x, c("retorch_module_class", "retorch_compiled", "retorch_lifted_function"))) {
      holder <- environment(x)$.state %||% environment(x)$state %||% spec_of(x)
      holders <<- c(holders, holder)
      visit(functions_in(holder))
    } else if (is_r_method(x) && is_finished_frame(outside_scope(environment(x)), running)) {
      code <- list(formals(x), body(x))
      reads[[code]] <<- reads[[code]] %||% names_needed(x)
      follow(environment(x), reads[[code]])
    }
  }
  follow <- function(frame, read) {
    while (!is.null(read) && (is_scope(frame) || is_finished_frame(frame, running))) {
      if (is_scope(frame)) {
        holders <<- c(holders, frame)
        frame <- parent.env(frame)
        next
      }
      own <- names_to_copy(frame, read)
      if (is.null(own)) break
      if (is.null(used[[frame]])) frames <<- c(frames, frame)
      used[[frame]] <<- union(used[[frame]], own)
      visit(mget(own, frame))
      read$variables <- setdiff(read$variables, own)
      frame <- parent.env(frame)
    }
    pin(frame)
  }
  # What cannot be copied keeps its frames, whichever other function shares them.
  pinned <- list()
  pin <- function(frame) if (!nzchar(environmentName(frame))) pinned <<- c(pinned, frame, rlang::env_parents(frame))
  for (box in holders) visit(box$value)
  is_pinned <- vapply(frames, rlang::obj_address, "") %in% vapply(pinned, rlang::obj_address, "")
  list(holders = unique(holders), frames = frames[!is_pinned], names = used)
}

# Of the record of a class, or of a compiled or lifted function.
functions_in <- function(holder) mget(c("members", "inherit", "f", "others"), holder, ifnotfound = list(NULL))

is_finished_frame <- function(frame, running) {
  !nzchar(environmentName(frame)) && is.null(attributes(frame)) && !any(vapply(running, identical, TRUE, frame))
}

# What names_read() gives, and the words of formulas and of templates such as glue's. NULL if `f` may use any name.
names_needed <- function(f) {
  read <- names_read(f)
  if (any(words_in(body(f)) %in% finds_any_name)) {
    return(NULL)
  }
  quoted <- function(code) {
    if (is.character(code)) {
      unlist(strsplit(grep("{", code, fixed = TRUE, value = TRUE, useBytes = TRUE), "[^[:alnum:]._]+", useBytes = TRUE))
    } else if (rlang::is_call(code, c("~", "quote"))) {
      all.names(code)
    } else if (is.call(code)) {
      unlist(lapply(without_gaps(as.list(code)), quoted))
    }
  }
  has_dots <- any(grepl("^[.][.]([.]|[0-9])", all.names(body(f)))) && !"..." %in% names(formals(f))
  list(variables = c(read$variables, read$effects, quoted(body(f)), if (has_dots) "..."), functions = read$functions)
}

# Without the names of members, since `net$eval()` is not eval().
words_in <- function(code) {
  if (!is.call(code) || !"$" %in% all.names(code)) {
    return(all.names(code))
  }
  parts <- if (rlang::is_call(code, "$")) as.list(code)[2L] else without_gaps(as.list(code))
  unlist(lapply(Filter(is.language, parts), words_in))
}

finds_any_name <- c(
  "get", "get0", "mget", "exists", "eval", "evalq", "eval_tidy", "environment", "parent.env", "as.formula", "browser"
)

# NULL if one of them has no value yet, since to get it could have effects.
names_to_copy <- function(frame, read) {
  own <- intersect(names(frame), c(unlist(read), methods_among(names(frame), read$functions)))
  if (all(has_value(frame, own))) own
}

has_value <- function(frame, names) {
  names != "..." & !rlang::env_binding_are_lazy(frame, names) & !rlang::env_binding_are_active(frame, names)
}

fill_copy <- function(copy, frame, used) {
  values <- mget(names(frame)[has_value(frame, names(frame))], frame)
  list2env(values[names(values) %in% used | vapply(values, is_plain_data, TRUE)], copy)
  for (name in setdiff(names(frame), c(names(copy), "..."))) makeActiveBinding(name, freed_variable(name), copy)
  copy
}

is_plain_data <- function(x, depth = 0L) {
  if (missing(x) || is.null(x) || is.atomic(x)) {
    return(TRUE)
  }
  typeof(x) == "list" && depth < 8L &&
    all(vapply(c(utils::head(unclass(x), 100L), attributes(x)), is_plain_data, TRUE, depth + 1L))
}

# Or a variable of the same name further out would be read in its place.
freed_variable <- function(name) {
  force(name)
  function(...) {
    hint <- "Use its name in the code of the function that needs it: see `?pt_memory`."
    abort_retorch("stale", sprintf("`%s` was freed after the function that made it returned.", name), hint, call = NULL)
  }
}

# In each of `holders`, replaces the frames that are keys of `replacements`.
repoint <- function(holders, replacements) {
  replaced <- function(x) {
    if (is.environment(x)) {
      return(replacements[[x]] %||% x)
    }
    if (!is.null(replacements[[environment(x)]])) environment(x) <- replacements[[environment(x)]]
    x
  }
  may_hold_frame <- function(x) is.environment(x) || rlang::is_closure(x)
  for (holder in holders) {
    parent.env(holder) <- replaced(parent.env(holder))
    values <- mget(names(holder)[has_value(holder, names(holder))], holder)
    list2env(lapply(values, map_parts, may_hold_frame, replaced), holder)
  }
}
