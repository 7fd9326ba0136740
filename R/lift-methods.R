# The rules in a module's methods and in losses, where values are plain tensors.

in_method_scope <- function(f) if (is_r_method(f) && !is.object(f)) in_scope(f, "method") else f

# These cannot take a tensor, and may be given one where a rule has made it, as `sd(x)` does.
reads_numbers <- c(
  "cat", "sprintf", "formatC", "seq", "seq.int", "seq_len", ":", "isTRUE", "isFALSE", "%in%", "match", "numeric", "cut",
  "findInterval", "tabulate", "max.col", "besselI", "besselJ", "besselK", "besselY"
)

takes_several <- c("sum", "prod", "min", "max", "range")

special_in_methods <- function(f, name) {
  wrapper <- function(code) named_wrapper(name, f, code, list(.name = name))
  switch(name,
    `[` = function(x, ...) {
      if (is.atomic(x) && any_is(.args <- given(...), is_tensor)) {
        return(call_on(`[`, c(list(x), read_values(.args))))
      }
      if (is_from_rule(x) && any_is(.args <- given(...), is.character)) {
        return(follow_rule_in_method("[", `[`, c(list(x), .args), sys.call()))
      }
      if (inherits(x, "data.table")) subset_table(x, sys.call(), parent.frame()) else x[...]
    },
    vapply = function(X, FUN, FUN.VALUE, ..., USE.NAMES = TRUE) { # nolint: object_name_linter.
      results <- sapply(X, match.fun(FUN), ..., simplify = FALSE)
      if (!are_tensors(results)) {
        return(vapply(results, identity, FUN.VALUE, USE.NAMES = USE.NAMES))
      }
      follow_rule_in_method("vapply", vapply, list(results, identity, FUN.VALUE), sys.call())
    },
    as.double = ,
    as.numeric = ,
    as.vector = ,
    as.matrix = ,
    as.data.frame = wrapper(quote({
      if (...length() && has_r_class(..1) && .name == "as.matrix") {
        return(follow_rule_in_method(.name, ORIGINAL, list(...), sys.call()))
      }
      if (...length() && is_tensor(..1)) check_conversion(..1, sys.call(), sys.function(sys.parent()))
      ORIGINAL(...)
    })),
    hclust = ,
    cmdscale = ,
    as.dist = ,
    summary = wrapper(quote({
      .args <- given(...)
      if (holds(.args, is_from_rule)) copy_in_method(ORIGINAL, .args, .name, sys.call()) else ORIGINAL(...)
    }))
  )
}

# To log or to return a copy is common. To go on computing with it loses the gradient.
check_conversion <- function(x, call, f) {
  logging <- c("<<-", "cat", "print", "message", "sprintf", "paste", "paste0", "stop")
  copies <- list(`attr<-`(call, "srcref", NULL))
  is_copy <- function(code) any(vapply(copies, identical, TRUE, code))
  is_used <- function(code) {
    if (!is.call(code) || rlang::is_call(code, logging)) {
      return(FALSE)
    }
    parts <- without_gaps(as.list(code))[-1L]
    if (rlang::is_call(code, c("if", "while"))) parts <- parts[-1L]
    if (rlang::is_call(code, c("<-", "=")) && "self" %in% all.names(parts[[1L]])) parts <- list()
    if (rlang::is_call(code, c("<-", "=")) && length(parts) && is_copy(parts[[2L]])) copies <<- c(copies, parts[[1L]])
    if (rlang::is_call(code, c("(", "[", "$")) && is_copy(parts[[1L]])) copies <<- c(copies, code)
    is_used_within <- any(vapply(parts, is_used, TRUE))
    computes <- rlang::is_call(code, c("+", "-", "*", "/", "^", "%*%", "exp", "log", "plogis", "dnorm", "sum", "mean"))
    is_used_within || (computes && any(vapply(parts, is_copy, TRUE)))
  }
  if (needs_gradient(x) && is_used(body(f))) {
    message <- "`%s()` has copied a tensor to R, so no gradient flows through what is computed from it."
    cure <- "`c(x)` and `drop(x)` keep it, as does `pt_lift()`. If a copy is meant, write `as.array(x)`."
    warn_retorch(paste(sprintf(message, deparse1(call[[1L]])), cure), "gradient", call)
  }
}

in_methods <- function(f, name) {
  is_compiled <- package_of(f) == "stats" && any(c(".Call", ".External") %in% all.names(body(f))) &&
    grepl("^[dpqr][a-z]+$", name)
  if (name == "ifelse") {
    return(lazy_ifelse(in_methods(f, ".ifelse")))
  }
  name <- sub("^[.]ifelse$", "ifelse", name)
  if (!is.null(special <- special_in_methods(f, name))) {
    return(special)
  }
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

# A tensor that a rule has made keeps the attributes that it would have in R, such as those of a `dist`.
is_from_rule <- function(x) is_tensor(x) && !is.null(attr(x, "in_r"))

has_r_class <- function(x) is_tensor(x) && !is.null(attr(x, "in_r")$class)

# `c(NULL, x)` and `c(a = 1, b = x)` are ways to make a list of tensors.
joins_numbers <- function(args) {
  is_list <- !is.null(names(args)) || !length(args[1L][[1L]])
  any_is(args, if (is_list) is_from_rule else is_tensor) && all(vapply(Filter(Negate(is.null), args), is_numbers, TRUE))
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
  # What sapply() gives for tensors is a list.
  if (name %in% c(takes_several, "mean")) {
    args <- lapply(args, function(x) if (are_tensors(x)) do.call(c, unname(x)) else x)
  }
  local_run(values_in(args, is_tensor))
  the$run$call <- call
  tryCatch(
    rule_on_tensors(c(the$rules[[name]], list(name = name)), args),
    retorch_not_covered = function(condition) copy_in_method(original, args, name, call)
  )
}

original_of <- function(f) {
  if (inherits(f, "retorch_covering")) attr(f, "original") else f
}
