# What a chunk has changed, as bytes that name the earlier environments and Python objects by their numbers in the
# survey. Python's half is inst/python/retorch/caching/changes.py.

# For each earlier environment, the `values` that are new and the names that are `gone`. knitr stores `assigned` too,
# which may be enough for those that are plain data, and is too much for those that the chunk has `spared` after all.
changed_variables <- function(survey, assigned, options) {
  # Where the survey began within the chunk, it may have seen their new values.
  sure <- c(surely_assigned(options), survey$left_out)
  lapply(seq_along(survey$before), function(i) {
    frame <- survey$frames[[i]]
    before <- survey$before[[i]]
    now <- bindings_of(frame)
    is_same <- function(name) rlang::is_reference(now[[name]], before$values[[name]]) && name %in% names(before$values)
    changed <- Filter(Negate(is_same), names(now))
    spared <- if (i == 1L) setdiff(intersect(assigned, names(now)), c(changed, sure))
    if (i == 1L) changed <- setdiff(intersect(names(now), options$cache.vars %||% c(changed, assigned)), spared)
    is_needed <- function(name) {
      linked <- survey$linked
      follow_value(survey, now[[name]])
      survey$linked > linked || i > 1L || !name %in% assigned || may_be_read_stale(cache_file(options))
    }
    list(values = now[Filter(is_needed, changed)], spared = spared, gone = setdiff(before$names, names(frame)))
  })
}

surely_assigned <- function(options) {
  is_assignment <- function(code) rlang::is_call(code, c("<-", "=")) && is.name(code[[2L]])
  vapply(Filter(is_assignment, as.list(code_of(options))), function(code) as.character(code[[2L]]), "")
}

pack_changes <- function(survey, variables, file) {
  if (any(vapply(survey$stale, is_live_reference, TRUE))) refuse_cache("it brings back an object of another session")
  follow_into_python(survey)
  follow_into_python(survey, helper("caching.survey.add_gained", survey$python, call = NULL))
  held <- list()
  flatten <- function(value) {
    held[length(held) + 1L] <<- list(value)
    list(as.character(length(held)), class_references(value))
  }
  references <- unique(survey$references)
  paths <- as.list(as_utf8(cache_parts(file)))
  in_python <- helper("caching.changes.pack", survey$python, references, flatten, paths, call = NULL)
  earlier <- function(x) {
    number <- if (is.environment(x)) survey$seen[[x]]
    if (!is.null(number) && number <= length(survey$before)) as.character(number)
  }
  in_r <- list(variables = variables, references = references, held = held)
  list(in_python = in_python, in_r = suppressWarnings(serialize(in_r, NULL, refhook = earlier)))
}

# The Python objects without which a class cannot be defined.
class_references <- function(value) {
  within <- function(x) {
    if (reticulate::is_py_object(x)) {
      list(reference_of(x))
    } else if (inherits(x, "retorch_module_class")) {
      within(mget(c("members", "inherit"), spec_of(x)))
    } else if (is_collection(x)) {
      do.call(c, lapply(unname(unclass(x)), within))
    }
  }
  as.list(if (inherits(value, "retorch_module_class")) within(value))
}

# Gives a function that makes the changes. Until that is called, nothing earlier is touched.
unpack_changes <- function(survey, packed, file) {
  in_r <- unserialize(packed$in_r, refhook = function(number) survey$frames[[as.integer(number)]])
  unflatten <- function(kind, text, objects) {
    value <- in_r$held[[as.integer(text)]]
    Map(copy_pointer, objects, class_references(value))
    if (kind == "r_class") python_class(spec_of(value)) else boxed(value)
  }
  python <- survey$python %||% helper("caching.survey.Survey", call = NULL)
  paths <- as.list(as_utf8(cache_parts(file)))
  made <- helper("caching.changes.unpack", python, packed$in_python, unflatten, paths, call = NULL)
  Map(copy_pointer, made[-1L], in_r$references)
  function() {
    helper("caching.changes.apply", made[[1L]], call = NULL)
    for (i in seq_along(in_r$variables)) {
      variables <- in_r$variables[[i]]
      before <- survey$before[[i]]$values
      list2env(c(variables$values, before[names(before) %in% variables$spared]), survey$frames[[i]])
      rlang::env_unbind(survey$frames[[i]], c(variables$gone, setdiff(variables$spared, names(before))))
    }
  }
}
