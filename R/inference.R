# What pt_mle() and pt_sample() share: parameters as one vector, their bounds, and the function as Python runs it.

# R would take `n = 10` for `nll`, and `s = 1` for `start`. NULL if no argument is taken so.
with_full_names <- function(call, caller, first) {
  call <- match.call(function(...) NULL, call, envir = caller)
  labels <- rlang::names2(call)
  open <- setdiff(c(first, "start"), labels)
  places <- utils::head(which(!nzchar(labels))[-1L], length(open))
  if (length(places) == length(open) && any(outer(open, labels[nzchar(labels)], startsWith))) {
    `names<-`(call, replace(labels, places, open))
  }
}

# `names` are those of unlist(), `owners` the elements of `start`, and `labels` have subscripts, as in "u[2]".
parameters_of <- function(f, start, lower, upper, name, random = NULL) {
  if (missing(f) || !is_r_method(f)) abort_argument(name, "an R function", if (!missing(f)) f)
  if (missing(start)) start <- NULL
  parts <- if (is.list(start)) start else list(start)
  is_usable <- function(x) is.numeric(x) && !is.object(x) && length(x) && all(is.finite(x))
  if (!length(parts) || is.object(start) || !all(vapply(parts, is_usable, TRUE))) {
    abort_argument("start", "finite numbers, or a named list of vectors and matrices of them", start)
  }
  if (is.list(start) && !rlang::is_dictionaryish(start)) {
    abort_argument("start", "a list with a distinct name for each element")
  }
  parts <- lapply(parts, `storage.mode<-`, "double")
  if (is.list(start)) {
    labels <- unlist(Map(with_subscripts, names(parts), parts), use.names = FALSE)
    found <- list(
      start = parts, names = names(unlist(parts)), owners = rep(names(parts), lengths(parts)), labels = labels
    )
  } else {
    stem <- c(setdiff(names(formals(f))[1L], "..."), "p")[[1L]]
    own <- rlang::names2(start)
    names <- ifelse(nzchar(own), own, paste0(stem, if (length(start) > 1L) seq_along(start)))
    labels <- ifelse(nzchar(own), own, with_subscripts(stem, `names<-`(start, NULL)))
    found <- list(start = parts[[1L]], names = names, owners = names, labels = labels)
  }
  found[c("names", "labels")] <- lapply(found[c("names", "labels")], make.unique)
  found$values <- unlist(parts, use.names = FALSE)
  found$is_random <- found$owners %in% random
  if (!is.null(random) && (!is.character(random) || !all(random %in% found$owners) || all(found$is_random))) {
    abort_argument("random", "the names of some elements of `start`, but not of all", random)
  }
  found[c("lower", "upper")] <- list(bounds_of(lower, found, -Inf, "lower"), bounds_of(upper, found, Inf, "upper"))
  refuse_start(found, found$values < found$lower | found$values > found$upper, "is outside its bounds")
  found
}

refuse_start <- function(parameters, is_bad, problem) {
  if (any(is_bad)) {
    message <- sprintf("The start of %s %s.", quoted(parameters$names[is_bad], "`"), problem)
    abort_retorch("argument", message, argument = "start", parameters = parameters$names[is_bad])
  }
}

with_subscripts <- function(name, x) {
  if (length(x) == 1L && is.null(dim(x))) {
    return(name)
  }
  given <- if (is.null(dim(x))) list(names(x)) else dimnames(x) %||% list(NULL)
  sides <- Map(
    function(size, own) if (length(own) && all(nzchar(own))) own else seq_len(size), dim(x) %||% length(x), given
  )
  paste0(name, "[", do.call(paste, c(unname(expand.grid(sides, stringsAsFactors = FALSE)), sep = ",")), "]")
}

bounds_of <- function(given, parameters, none, name) {
  bounds <- rep(none, length(parameters$values))
  is_free <- !parameters$is_random
  labels <- rlang::names2(given)
  by_name <- "A named list or vector bounds only those that it names, as in `c(sd = 0)`."
  if (is.null(given)) given <- none
  if (!all(vapply(given, is.numeric, TRUE)) || anyNA(unlist(given))) abort_argument(name, "numbers", given, by_name)
  if (length(labels) && all(nzchar(labels))) {
    for (label in labels) {
      places <- which(if (label %in% parameters$owners) parameters$owners == label else parameters$names == label)
      part <- given[[label]]
      if (!length(places) || !length(part) %in% c(1L, length(places)) || anyDuplicated(labels)) {
        abort_argument(name, sprintf("like a part of `start`, which `%s` is not", label), hints = by_name)
      }
      # Names within an element count too.
      own <- if (is.list(given) && !is.null(names(part))) match(paste0(label, ".", names(part)), parameters$names)
      if (anyNA(own) && length(places) > 1L) abort_argument(name, sprintf("named like `start$%s`", label))
      bounds[if (length(own) && !anyNA(own)) own else places] <- part
    }
  } else if (is.list(given) || any(nzchar(labels)) || !length(given) %in% c(1L, sum(is_free), length(bounds))) {
    abort_argument(name, "one number, or one for each parameter", given, by_name)
  } else {
    bounds[length(given) == length(bounds) | is_free] <- given
  }
  if (any(is.finite(bounds[!is_free]))) abort_argument(name, "infinite for the random effects")
  bounds
}

# `model` has the function, its `parameters`, further `args`, `device` and `dtype`, and `each` where there are many
# sets of data. With several `members` of those, the data is an input of the recording.
new_objective <- function(model, members = 1L, drops_names = FALSE) {
  state <- environment(lifted_function(model$f, "gradient", model$device, model$dtype))$.state
  call <- user_call()
  lift_rules()
  like <- new_run(state, list(), call)$like
  inputs <- parts <- data_leaves(model$parameters$start)
  if (length(members) > 1L) {
    places <- paste("argument", 1L + seq_along(model$each))
    assign("varying", `names<-`(as.list(rep(drops_names, length(places))), places), cache_of(state))
    inputs <- c(parts, data_leaves(data_of(model, members[[1L]])))
  }
  start <- start_of_search(state, model$parameters, c(data_of(model, members[[1L]]), model$args), model$name, call)
  shapes <- lapply(inputs, function(x) I(dim(x) %||% length(x)))
  in_r <- runner(state, model, parts, members, length(inputs), call)
  python <- helper("inference.objective.Objective", in_r, shapes, length(parts), like, call = call)
  list(python = python, start = start, state = state)
}

data_of <- function(model, member) lapply(model$each, `[[`, member)

data_leaves <- function(x) {
  found <- list()
  map_data(x, function(part) found[[length(found) + 1L]] <<- part)
  found
}

# Just beside the user's start, since zeros and equal values are often a special case, a tie or a saddle. The gradient
# there is checked as that of pt_grad() is.
start_of_search <- function(state, parameters, args, name, call) {
  with_args <- function(x) c(list(in_template(parameters$start, x)), args)
  value_at <- function(x) as.vector(as_r_data(forward_pass(state, with_args(x), call)$value))
  x <- parameters$values
  refuse <- function(what, is_blamed) {
    shown <- utils::head(which(is_blamed & !parameters$is_random), 20L)
    where <- paste0("`", parameters$names[shown], "` = ", signif(x[shown], 4L), collapse = ", ", recycle0 = TRUE)
    abort_retorch(
      "not_finite", sprintf("%s at the start%s.", what, if (length(shown)) paste(", with", where) else ""),
      "Start where the data is possible, such as at a standard deviation above 0, and look for NA in the data.",
      parameters = parameters$names[shown], call = call
    )
  }
  if (sum(names(formals(state$f))[1:2] %in% setdiff(parameters$owners, names(args))) == 2L) {
    hint <- "For a function of one argument for each parameter, pass `function(p) do.call(f, as.list(p))`."
    abort_argument(name, "a function that takes all the parameters as its first argument", hints = hint)
  }
  level <- withCallingHandlers(value_at(x), error = function(error) refuse_unknown_parts(state$f, parameters$start))
  if (!is.finite(level)) refuse(sprintf("`%s` is %s", name, level), TRUE)
  sizes <- spread_of(x) * (abs(x) + 1) * ifelse(parameters$upper - x < x - parameters$lower, -1, 1)
  for (step in c(10^-seq(3, 18, by = 3), 0)) {
    beside <- pmin(pmax(x + step * sizes, parameters$lower), parameters$upper)
    change <- tryCatch(value_at(beside) - level, simpleError = function(error) NaN)
    if (isTRUE(abs(change) <= (abs(level) + 1) / 100)) break
  }
  is_bad <- !is.finite(unlist(run_lifted(state, with_args(beside), call))) & parameters$lower < parameters$upper
  if (any(is_bad)) refuse(sprintf("The gradient of `%s` is not finite", name), is_bad)
  beside
}

# After an error. `p$name` on a list that lacks it is NULL, of which R's message says nothing.
refuse_unknown_parts <- function(f, start) {
  first <- as.name(names(formals(f))[1L])
  parts_in <- function(code) {
    if (rlang::is_call(code, "$") && identical(code[[2L]], first)) {
      as.character(code[[3L]])
    } else if (is.call(code)) {
      is_method <- rlang::is_call(code[[1L]], "$")
      unlist(lapply(without_gaps(as.list(code)[if (is_method) -1L else TRUE]), parts_in))
    }
  }
  unknown <- setdiff(parts_in(body(f)), if (is.list(start)) names(start))
  if (length(unknown)) {
    abort_argument("start", sprintf("a list that has %s, which the function reads", quoted(unknown, "`")))
  }
}

# Python keeps this frame, so it holds nothing that leads back to Python's object.
runner <- function(state, model, parts, members, count, call) {
  list(state, model, parts, members, count, call)
  function(tensors, member, wants_strong_zeros) {
    cache <- cache_of(state)
    if (wants_strong_zeros) cache$has_strong_zeros <- TRUE
    lifted <- Map(function(tensor, like) new_lifted(tensor, length(like), "double", attributes(like)), tensors, parts)
    start <- model$parameters$start
    args <- c(if (is.list(start)) list(`names<-`(lifted, names(start))) else lifted, data_of(model, members[[member]]))
    # An error at some point, as of chol(), says that the point is impossible.
    point <- tryCatch(forward_pass(state, c(args, model$args), call), error = function(error) {
      if (inherits(error, paste0("retorch_error_", c("lift", "device", "shape")))) stop(error)
      cache$error <- conditionMessage(error)
      NULL
    })
    if (!is.null(point)) {
      is_whole <- !is.null(cache$recording) && length(point$run$inputs) == count
      is_constant <- !is_lifted(cache$recording$result)
      list(tensor_of(point$value), point$run$tape, is_constant, is_whole, point$run$has_strong_zeros)
    }
  }
}

# Gives a function that moves the bar. cli shows it only once the work has taken a while.
local_progress <- function(name, total, frame = parent.frame()) {
  if (isTRUE(getOption("knitr.in.progress"))) {
    return(function(...) NULL)
  }
  bar <- cli::cli_progress_bar(name, total = total + 1, current = FALSE, .envir = frame)
  function(...) cli::cli_progress_update(..., id = bar)
}

is_interrupted <- function(code) tryCatch(is.null(list(code)), interrupt = function(interrupt) TRUE)
