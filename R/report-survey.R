# Everything that a chunk can reach, in an order that depends on the values alone. Python's half of the
# walk is in inst/python/retorch/caching/survey.py.

# `tops` are the document's environments, of which only the variables that some code names are followed.
new_survey <- function(envir) {
  tops <- c(envir, Filter(function(each) !nzchar(environmentName(each)), rlang::env_parents(envir)), globalenv())
  fields <- list(
    tops = unique(tops), frames = list(), seen = utils::hashtab("address"), names = character(), facts = list(),
    references = list(), stale = list(), sent = 0L, uses_python = FALSE, uses_main = FALSE, linked = 0L
  )
  survey <- list2env(fields, parent = emptyenv())
  for (top in survey$tops) frame_place(survey, top)
  survey
}

# Numbers an environment, if it has no number yet.
frame_place <- function(survey, frame) {
  survey$seen[[frame]] %||% {
    append_to(survey, "frames", frame)
    survey$seen[[frame]] <- length(survey$frames)
  }
}

# Without a copy of the list.
append_to <- function(survey, field, value) {
  force(value)
  values <- survey[[field]]
  survey[[field]] <- NULL
  values[length(values) + 1L] <- list(value)
  survey[[field]] <- values
}

as_function <- function(code) as.function(list(as.call(c(quote(`{`), as.list(code)))))

reaches_main <- c("py", "py_eval", "py_run_string", "py_run_file", "source_python", "import_main")

makes_code_of_text <- c("reformulate", "formula", "parse", "str2lang", "str2expression")

follow_code <- function(survey, f) {
  words <- words_in(body(f))
  # `py` is also a fine name for a number.
  if ("py" %in% words && !any(grepl("py[$[]", deparse(body(f))))) words <- setdiff(words, "py")
  own <- c("retorch", "reticulate", getNamespaceExports("retorch"))
  survey$uses_main <- survey$uses_main || any(words %in% reaches_main)
  survey$seeds <- union(survey$seeds, intersect(all.names(body(f)), c("pt_seed", "set.seed", "manual_seed")))
  survey$uses_python <- survey$uses_python || survey$uses_main || any(words %in% own)
  # Once the chunk has run, its own variables are all that is new.
  if (!is.null(survey$before)) {
    return()
  }
  read <- if (!any(words %in% c("source", "sys.source", "knit_child", "ls", reaches_main[-1L]))) names_needed(f)
  if (any(read$functions %in% makes_code_of_text)) read <- NULL
  for (top in survey$tops) {
    all <- setdiff(sort(names(top), method = "radix"), c(".Random.seed", "..."))
    methods <- methods_among(all, c(read$functions, "print", "knit_print"))
    wanted <- if (is.null(read)) all else intersect(all, c(unlist(read), methods))
    for (name in wanted) follow_variable(survey, name, top)
  }
  named <- if ("getOption" %in% words) intersect(unlist(find_in_code(body(f), is.character)), names(options()))
  if (length(named)) append_to(survey, "facts", Filter(is.atomic, options()[named]))
}

follow_variable <- function(survey, name, top) {
  place <- paste(survey$seen[[top]], name)
  if (!place %in% survey$names) {
    survey$names <- c(survey$names, place)
    append_to(survey, "facts", place)
    follow_value(survey, if (bindingIsActive(name, top)) activeBindingFunction(name, top) else mget(name, top)[[1L]])
  }
}

follow_value <- function(survey, x) {
  if (missing(x)) {
    return()
  }
  if (reticulate::is_py_object(x)) {
    return(follow_reference(survey, reference_of(x)))
  }
  if (is.environment(x)) {
    return(follow_frame(survey, x))
  }
  kept <- attributes(x)
  kept <- kept[setdiff(names(kept), c("srcref", "srcfile", "wholeSrcref"))]
  if (any(startsWith(as.character(oldClass(x)), "retorch_"))) survey$uses_python <- TRUE
  if (inherits(x, c("retorch_compiled", "retorch_lifted_function"))) {
    # The rest is traces, which are made again.
    state <- environment(x)$.state %||% environment(x)$state
    return(follow_value(survey, mget(c("f", "others", "order", "device", "dtype"), state, ifnotfound = list(NULL))))
  }
  if (is.function(x) || is.language(x)) {
    code <- if (is.language(x)) `attributes<-`(x, NULL) else x
    append_to(survey, "facts", deparse(code, control = c("keepInteger", "keepNA", "niceNames", "hexNumeric")))
    frame <- if (is.function(x)) environment(x) else kept[[".Environment"]]
    if (!is.null(frame)) {
      follow_frame(survey, frame)
      is_users <- !isNamespace(topenv(frame, NULL)) || rlang::env_inherits(frame, survey$tops[[1L]]) ||
        identical(frame, survey$tops[[1L]])
      if (is_users) follow_code(survey, if (is.function(x)) x else as_function(call("quote", code)))
    }
  } else if (is.list(x)) {
    append_to(survey, "facts", length(unclass(x)))
    lapply(unclass(x), follow_value, survey = survey)
  } else if (is.atomic(x)) {
    append_to(survey, "facts", if (is.null(kept)) x else `attributes<-`(x, NULL))
  }
  if (length(kept)) {
    append_to(survey, "facts", names(kept))
    lapply(kept, follow_value, survey = survey)
  }
}

follow_reference <- function(survey, reference) {
  survey$uses_python <- TRUE
  survey$linked <- survey$linked + 1L
  revive(list(reference))
  is_live <- is_live_reference(reference)
  append_to(survey, "facts", is_live)
  append_to(survey, if (is_live) "references" else "stale", reference)
}

follow_frame <- function(survey, frame) {
  frame <- outside_scope(frame)
  if (is_named_frame(frame) && is.null(survey$seen[[frame]])) {
    return(append_to(survey, "facts", environmentName(frame)))
  }
  survey$linked <- survey$linked + 1L
  is_new <- is.null(survey$seen[[frame]])
  append_to(survey, "facts", frame_place(survey, frame))
  if (is_new) {
    follow_value(survey, c(bindings_of(frame), unevaluated_in(frame), attributes(frame), parent.env(frame)))
  }
}

is_named_frame <- function(frame) {
  isNamespace(frame) || identical(frame, emptyenv()) || identical(frame, baseenv()) ||
    grepl("^(package|imports):", environmentName(frame))
}

bindings_of <- function(frame) {
  names <- setdiff(sort(names(frame), method = "radix"), ".Random.seed")
  mget(names[has_value(frame, names)], frame)
}

# The code of promises and active bindings, since to get their values could have effects.
unevaluated_in <- function(frame) {
  names <- sort(names(frame), method = "radix")
  lapply(rlang::set_names(names[!has_value(frame, names)]), function(name) {
    if (bindingIsActive(name, frame)) {
      return(activeBindingFunction(name, frame))
    }
    eval(as.call(list(if (name == "...") rlang::enquos0 else rlang::enquo0, as.name(name))), frame)
  })
}

# Python's objects hold R values, which hold Python objects in turn.
follow_into_python <- function(survey, found = NULL) {
  survey$python <- survey$python %||% helper("caching.survey.Survey", call = NULL)
  repeat {
    follow_value(survey, found)
    fresh <- survey$references[seq_along(survey$references) > survey$sent]
    survey$sent <- length(survey$references)
    found <- helper("caching.survey.add", survey$python, fresh, survey$uses_main, call = NULL)
    if (!length(found)) break
  }
}

# Surveys what `code` reads. `digest` stands for all of it, and `before` has the variables of each environment.
survey_inputs <- function(code, envir, left_out = NULL) {
  survey <- new_survey(envir)
  survey$left_out <- left_out
  survey$names <- paste(1L, left_out)
  follow_code(survey, as_function(code))
  # A record names the environments by their numbers.
  append_to(survey, "facts", length(survey$tops))
  # Those that a fit reads.
  append_to(survey, "facts", list(getOption("na.action"), getOption("contrasts")))
  if (survey$uses_main && !reticulate::py_available()) refuse_cache("it may change Python's global variables")
  in_python <- if (length(survey$references) || survey$uses_main) {
    follow_into_python(survey)
    helper("caching.survey.seal", survey$python, survey$references, call = NULL)
  }
  facts <- survey$facts
  delayedAssign("digest", rlang::hash(list(lapply(facts, rlang::hash), in_python)), assign.env = survey)
  # knitr would load these in order to store them, and they would then look new.
  mget(setdiff(intersect(xfun::find_locals(as.character(code)), names(envir)), left_out), envir)
  survey$before <- lapply(survey$frames, function(frame) list(values = bindings_of(frame), names = names(frame)))
  survey
}

refuse_cache <- function(reason) abort_retorch("other", paste0(reason, "."), reason = reason, call = NULL)
