# knitr's cache keeps a reference's environment, but not its pointer, and has no hook for serialising. So while the
# cache is written, each reference holds `cached`: the bytes of all the chunk's objects, and its own place in them.

# knitr also caches any global variable that is new, which is how this one rides along.
random_state_name <- ".retorch_random_state"

prepare_cache <- function(options, envir) {
  assigned <- options$cache.vars %||% c(xfun::find_locals(options$code), setdiff(ls(globalenv()), the$globals))
  found <- references_in(assigned, envir)
  revive(unlist(found))
  found <- c(found, linked_variables(found, envir))
  references <- Filter(is_live_reference, unique(unlist(found, use.names = FALSE)))
  if (length(references)) {
    packed <- helper("storage.bundles.pack", references, flatten_for_python, call = NULL)
    # Reading the namespace back loads it, with its methods, even if `library()` was in a cached chunk.
    bundle <- list2env(list(bytes = packed[[1L]], namespace = topenv()), parent = emptyenv())
    for (i in which(packed[[2L]])) assign("cached", list(bundle = bundle, place = i), references[[i]])
    # Or a later saveRDS() would bring back these values, whatever had become of them.
    after_chunk(for (each in references[packed[[2L]]]) rm("cached", envir = each))
    is_lost <- function(each) is_live_reference(each) && is.null(.subset2(each, "cached"))
    for (name in names(Filter(function(own) any(vapply(own, is_lost, TRUE)), found))) {
      text <- "`%s` holds a Python object that cannot be cached. Set `cache = FALSE` for the chunk `%s`."
      warn_retorch(sprintf(text, name, options$label), "cache", NULL)
    }
  }
  rlang::env_poke(globalenv(), random_state_name, helper("storage.bundles.random_state", call = NULL))
  after_chunk(for (frame in c(envir, globalenv())) rlang::env_unbind(frame, random_state_name))
}

# The other variables that share weights with those `found`. Cached apart, an optimizer would train a copy of its model.
linked_variables <- function(found, envir) {
  live <- function(references) unname(Filter(is_live_reference, references))
  own <- live(unlist(found))
  others <- setdiff(ls(envir), names(found))
  others <- if (length(own)) references_in(others[!rlang::env_binding_are_lazy(envir, others)], envir)
  others <- Filter(length, lapply(others, live))
  if (length(others)) others <- others[helper("storage.bundles.share_weights", own, unname(others), call = NULL)]
  if (length(others)) add_to_cache(names(others))
  others
}

# The bridge revives what it meets. This is for Python chunks and plain reticulate, which do not.
revive_for_chunk <- function(code, envir) {
  if (exists(random_state_name, envir, inherits = FALSE)) {
    the$cached_random_state <- envir[[random_state_name]]
    rlang::env_unbind(envir, random_state_name)
    the$has_read_cache <- TRUE
  }
  the$globals <- ls(globalenv())
  if (isTRUE(the$has_read_cache)) {
    words <- unlist(c(strsplit(code, "[^[:alnum:]._]+"), strsplit(code, "[^[:alnum:]_]+")))
    revive(unlist(references_in(words, envir)))
  }
}

# For each of these variables, the environments of the references within it.
references_in <- function(names, envir) {
  names <- intersect(names, names(envir))
  lapply(mget(names[!rlang::env_binding_are_active(envir, names)], envir), references_of)
}
