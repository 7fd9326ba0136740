# R values as JSON, beside the Python objects within them. Unlike unserialize(), reading this back evaluates nothing.
# A function takes along the variables that it uses, and no others.

# `columns` are the names that the formulas in `x` take from the data, and not from their environment.
flatten <- function(x, call, columns = NULL) {
  state <- list2env(list(objects = list(), frames = list(), copies = list(), call = call, columns = columns))
  root <- flatten_value(x, state, 0L)
  close_block(state)
  copies <- lapply(state$copies, function(copy) `[[<-`(copy, "values", with_utf8_names(copy$values)))
  whole <- c(list(value = root, frames = copies), if (length(state$effects)) list(effects = I(as_utf8(state$effects))))
  text <- jsonlite::toJSON(whole, auto_unbox = TRUE, null = "null", na = "null")
  list(as.character(text), state$objects)
}

flatten_value <- function(x, state, depth) {
  check_depth(depth, state$call)
  each <- function(values) lapply(values, flatten_value, state, depth + 1L)
  if (reticulate::is_py_object(x)) {
    check_alive(x, state$call)
    return(flatten_python(x, state, depth))
  }
  if (inherits(x, "retorch_module_class")) {
    return(list(type = "class", value = each(mget(c("name", "members", "inherit"), spec_of(x)))))
  }
  x <- if (is.function(x)) original_of(x) else unlinked(x)
  kept <- attributes(x)
  if (is.data.frame(x)) kept$row.names <- .row_names_info(x, 0L)
  kept <- kept[setdiff(names(kept), c("srcref", "srcfile", "wholeSrcref", ".Environment", ".internal.selfref"))]
  bare <- if (is.list(x) || is.call(x)) `attributes<-`(x, NULL) else x
  node <- switch(typeof(x),
    `NULL` = list(),
    logical = ,
    integer = ,
    double = ,
    complex = ,
    raw = ,
    character = flatten_vector(x, state),
    list = list(value = each(bare)),
    symbol = list(value = as_utf8(as.character(x))),
    language = list(value = code_text(bare), frame = formula_frame(x, state, depth)),
    closure = list(value = code_text(`attributes<-`(x, NULL)), frame = closure_frame(x, state, depth)),
    builtin = ,
    special = list(value = rlang::prim_name(x)),
    abort_retorch("argument", sprintf("An R value of class %s cannot be saved.", class(x)[[1L]]), call = state$call)
  )
  c(list(type = typeof(x)), node, if (length(kept)) list(attributes = with_utf8_names(each(kept))))
}

# An R function in a decorator, such as no_grad(), is taken out of it.
flatten_python <- function(x, state, depth) {
  decorators <- if (inherits(x, "python.builtin.function")) helper("classes.decorators.describe", x, call = state$call)
  if (is.null(decorators)) {
    state$objects <- c(state$objects, list(x))
    node <- list(type = "python", value = length(state$objects))
    return(c(node, if (has_r_class(x)) list(in_r = flatten_value(attr(x, "in_r"), state, depth + 1L))))
  }
  box <- helper("classes.decorators.box_of", x, call = state$call)
  list(type = "decorated", decorators = decorators, value = flatten_value(box$method %||% box$value, state, depth + 1L))
}

parse_code <- function(text) as_native(in_utf8(str2lang(text)))

code_text <- function(code) {
  control <- c("keepInteger", "keepNA", "niceNames", "showAttributes", "digits17")
  in_utf8(enc2utf8(paste(deparse(code, control = control), collapse = "\n")))
}

formula_frame <- function(x, state, depth) {
  called <- setdiff(all.names(x), all.vars(x))
  frame_number(attr(x, ".Environment"), c(called, setdiff(all.vars(x), state$columns)), state, depth)
}

closure_frame <- function(f, state, depth) {
  read <- names_read(f)
  state$effects <- union(state$effects, read$effects)
  frame_number(environment(f), setdiff(unlist(read), c("self", "super")), state, depth)
}

# The number of the copy of `env`, after copying each of `used` into the copy of the frame that defines it.
frame_number <- function(env, used, state, depth) {
  if (is.null(env) || identical(env, emptyenv())) {
    return(NULL)
  }
  if (isNamespace(env) || identical(env, baseenv())) {
    return(environmentName(env))
  }
  number <- Position(function(frame) identical(frame, env), state$frames, nomatch = 0L)
  if (!number) {
    number <- length(state$frames) + 1L
    state$frames[[number]] <- env
    state$copies[[number]] <- list(values = list(), exports = list())
  }
  is_global <- identical(env, globalenv())
  # A scope holds nothing of its own, and is made again from its names.
  if (is_scope(env)) state$copies[[number]]$scope <- lapply(attr(env, "retorch_scope"), I)
  own <- used[!is_scope(env) & vapply(used, exists, TRUE, envir = env, inherits = FALSE)]
  for (name in setdiff(own, c("...", names(state$copies[[number]]$values)))) {
    # Noted first, for a function that calls itself.
    state$copies[[number]]$values[[name]] <- list(type = "NULL")
    value <- flatten_value(env[[name]], state, depth + 1L)
    state$copies[[number]]$values[[name]] <- value
  }
  for (name in if (is_global) setdiff(used, own)) {
    package <- sub("^package:", "", grep("^package:", utils::find(name), value = TRUE))[1L]
    if (!package %in% c(NA, "base")) state$copies[[number]]$exports[[name]] <- package
  }
  parent <- if (!is_global) frame_number(parent.env(env), setdiff(used, own), state, depth)
  state$copies[[number]]$parent <- parent
  number
}

unflatten <- function(text, objects) {
  tryCatch(
    {
      flat <- jsonlite::parse_json(text)
      frames <- lapply(flat$frames, function(copy) new.env(parent = globalenv()))
      state <- list2env(list(objects = objects, frames = frames, effects = unlist(flat$effects)))
      Map(fill_frame, state$frames, flat$frames, list(state))
      unflatten_value(flat$value, state)
    },
    error = function(error) abort_retorch("file", "The file is damaged.", conditionMessage(error), call = NULL)
  )
}

fill_frame <- function(frame, copy, state) {
  if (!is.null(copy$parent)) {
    parent <- frame_of(copy$parent, state)
    if (any(vapply(c(parent, rlang::env_parents(parent)), identical, TRUE, frame))) stop("a frame is its own parent")
    parent.env(frame) <- parent
  }
  if (!is.null(copy$scope)) fill_scope(frame, lapply(copy$scope, function(names) as_native(as.character(names))))
  values <- lapply(copy$values, unflatten_value, state)
  list2env(rlang::set_names(values, as_native(rlang::names2(values))), frame)
  # What a fit's checksum covers: no variable that a function assigns to, and no name that a locale may respell.
  constants <- setdiff(rlang::names2(values), state$effects)
  attr(frame, "retorch_constants") <- constants[constants == ascii_part(constants)]
  # The package need not be attached here, and is loaded only if the function runs.
  for (name in names(copy$exports)) {
    # Made as a call, so that it keeps none of these frames.
    do.call(delayedAssign, list(name, call("getExportedValue", copy$exports[[name]], name), baseenv(), frame))
  }
}

frame_of <- function(frame, state) if (is.character(frame)) asNamespace(frame) else state$frames[[frame]]

unflatten_value <- function(node, state) {
  each <- function(nodes) lapply(nodes, unflatten_value, state)
  value <- node[["value"]]
  x <- switch(node$type,
    `NULL` = NULL,
    python = state$objects[[value]],
    class = module_class(list2env(each(value), parent = emptyenv())),
    decorated = helper("classes.decorators.apply", unflatten_value(value, state), node$decorators, call = NULL),
    list = each(value),
    symbol = if (nzchar(value)) as.name(as_native(value)) else NULL,
    language = parse_code(value),
    closure = as_closure(parse_code(value), if (is.null(node$frame)) emptyenv() else frame_of(node$frame, state)),
    builtin = ,
    special = .Primitive(value),
    unflatten_vector(node, state)
  )
  if (!is.null(node$attributes)) attributes(x) <- each(node$attributes)
  if (!is.null(node$in_r)) attr(x, "in_r") <- unflatten_value(node$in_r, state)
  if (node$type == "language" && !is.null(node$frame)) attr(x, ".Environment") <- frame_of(node$frame, state)
  x
}

as_closure <- function(code, env) {
  stopifnot(identical(code[[1L]], quote(`function`)))
  rlang::new_function(code[[2L]], code[[3L]], env)
}
