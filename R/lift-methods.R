# The rules in a module's methods and in losses, where values are plain tensors.

in_method_scope <- function(f) if (is_r_method(f) && !is.object(f)) in_scope(f, "method") else f

# These cannot take a tensor, and may be given one where a rule has made it, as `sd(x)` does.
reads_numbers <- c(
  "cat", "sprintf", "formatC", "seq", "seq.int", "seq_len", ":", "isTRUE", "isFALSE", "%in%", "match", "numeric", "cut",
  "findInterval", "tabulate", "max.col", "besselI", "besselJ", "besselK", "besselY"
)

gives_one_number <- c("sum", "prod", "min", "max", "mean", "var", "sd", "cov", "cor", "norm")
takes_several <- c("sum", "prod", "min", "max", "range")

in_methods <- function(f, name) {
  is_compiled <- package_of(f) == "stats" && any(c(".Call", ".External") %in% all.names(body(f))) &&
    grepl("^[dpqr][a-z]+$", name)
  if (name == "ifelse") {
    return(lazy_ifelse(in_methods(f, ".ifelse")))
  }
  name <- sub("^[.]ifelse$", "ifelse", name)
  if (name %in% c(the$method_rules, takes_several, "mean")) {
    is_wanted <- switch(name,
      c = joins_numbers,
      solve = function(args) !is_tensor(args[[1L]]) && holds(args, is_tensor),
      `[<-` = ,
      `[[<-` = assigns_into_numbers,
      if (name %in% c(takes_several, "mean")) needs_summary_rule else function(args) holds(args, is_tensor)
    )
    code <- quote({
      # Where the first is a tensor, its own method runs.
      if (.dispatches && ...length() && !missing(..1) && is.object(..1)) {
        return(ORIGINAL(...))
      }
      .args <- given(...)
      if (.is_wanted(.args)) follow_rule_in_method(.name, ORIGINAL, .args, sys.call()) else ORIGINAL(...)
    })
    dispatches <- is.primitive(f) || name == "mean"
    named_wrapper(name, f, code, list(.name = name, .is_wanted = is_wanted, .dispatches = dispatches))
  } else if (name %in% reads_numbers || is_compiled) {
    code <- quote({
      .args <- given(...)
      if (any_is(.args, is_tensor)) copy_in_method(ORIGINAL, .args, .name, sys.call()) else ORIGINAL(...)
    })
    named_wrapper(name, f, code, list(.name = name))
  } else {
    f
  }
}

# `c(NULL, x)` and `c(a = 1, b = x)` are ways to make a list of tensors.
joins_numbers <- function(args) {
  is.null(names(args)) && any_is(args, is_tensor) && length(args[[1L]]) && all(vapply(args, is_numbers, TRUE))
}

assigns_into_numbers <- function(args) {
  is_tensor(args[[length(args)]]) && is.atomic(args[[1L]]) && is_numbers(args[[1L]])
}

needs_summary_rule <- function(args) any_is(args, function(x) is_tensor(x) || are_tensors(x))

copy_in_method <- function(f, args, name, call) {
  result <- withVisible(call_on(f, read_values(args)))
  if (is.double(result$value) && needs_gradient(args)) warn_of_cut_gradient(name, call)
  if (result$visible) result$value else invisible(result$value)
}

follow_rule_in_method <- function(name, original, args, call) {
  rule <- the$rules[[name]]
  # What sapply() gives for tensors is a list.
  if (name %in% c(takes_several, "mean")) {
    args <- lapply(args, function(x) if (are_tensors(x)) do.call(c, unname(x)) else x)
  }
  tensors <- values_in(args, is_tensor)
  is_scalar <- name %in% gives_one_number || all(vapply(tensors, function(x) is.null(dim(x)), TRUE))
  local_run(tensors)
  run <- the$run
  run$call <- call
  if (isTRUE(rule$is_elementwise)) {
    is_array <- vapply(args, function(x) !missing(x) && (is_tensor(x) || (is.array(x) && is_numbers(x))), TRUE)
    arrays <- lapply(args[is_array], function(x) if (is_tensor(x)) x else tensor_of(upload(x)))
    args[is_array] <- helper("lifting.values.broadcast", unname(arrays), call = call)
  }
  dtype <- Find(function(x) x$is_floating_point(), tensors)$dtype
  release <- function(x, is_scalar) map_values(x, function(value) as_user_tensor(value, is_scalar, dtype))
  lifted <- lapply(map_values(args, as_lifted, is_tensor), function(arg) {
    # The user's function gets tensors, and one of R's own has a rule of its own.
    if (missing(arg) || !is.function(arg)) {
      return(rlang::maybe_missing(arg))
    }
    if (!is.null(known <- the$rule_names[[original_of(arg)]])) {
      return(covering(original_of(arg), "lift", known, "base"))
    }
    function(...) map_values(call_on(arg, release(given(...), TRUE)), as_lifted, is_tensor)
  })
  result <- tryCatch(
    call_on(rule$f, lifted),
    retorch_not_covered = function(condition) copy_in_method(original, args, name, call)
  )
  release(result, is_scalar)
}

original_of <- function(f) {
  if (inherits(f, "retorch_covering")) attr(f, "original") else f
}
