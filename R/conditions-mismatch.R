# Words for a device mismatch. Python has found which part is where; only R knows what the user calls each.
explain_mismatch <- function(placements, target, call, method) {
  written <- written_arguments(call, method)
  parts <- lapply(placements, function(place) {
    expr <- if (place$slot < length(written)) written[[place$slot + 1L]]
    c(place, describe_placement(place, expr, target))
  })
  is_astray <- vapply(parts, function(part) part$device != target, TRUE)
  located <- vapply(parts, function(part) paste(part$subject, "is on", part$device), "")
  message <- paste0(located[!is_astray][[1]], " but ", paste(located[is_astray], collapse = " and "), ".")
  substr(message, 1L, 1L) <- toupper(substr(message, 1L, 1L))
  list(message = message, hints = unique(vapply(parts[is_astray], function(part) part$cure, "")))
}

# The expressions of the object that was called and of each argument, or NULL where they cannot be matched.
written_arguments <- function(call, method) {
  if (!is.call(call)) {
    return(list())
  }
  if (rlang::is_call(call, "<-")) {
    return(list(NULL, quote(x), NULL, quote(value)))
  }
  callee <- call[[1L]]
  if (rlang::is_call(callee, "$") && !is.null(method)) callee <- callee[[2L]]
  arguments <- as.list(call)[-1L]
  is_spliced <- vapply(arguments, function(each) identical(each, quote(...)) || rlang::is_call(each, "!"), TRUE)
  c(list(callee), if (!any(is_spliced)) arguments)
}

describe_placement <- function(place, expr, target) {
  text <- if (is.language(expr)) deparse1(expr, backtick = TRUE) else ""
  is_named <- nzchar(text) && nchar(text) <= 60L && !startsWith(text, "`<")
  move <- sprintf("pt_to(%s, \"%s\")", if (is_named) text else "...", target)
  if (is_named && is.symbol(expr)) move <- paste(text, "<-", move)
  argument <- if (is_named) sprintf("`%s%s`", text, place$part) else sprintf("argument %d%s", place$slot, place$part)
  words <- switch(place$role,
    input = c(argument, sprintf("Move the input: `%s`.", move)),
    model = c("the model", sprintf("Move the model: `%s`.", move)),
    parameter = c(
      if (nzchar(place$part)) sprintf("the model's `%s`", place$part) else "the model",
      sprintf("Move the whole model: `%s`.", move)
    ),
    state = c(sprintf("the optimizer's `%s`", place$part), sprintf("Move its state: `%s`.", move)),
    generator = c(argument, sprintf("Make the generator there: `torch$Generator(device = \"%s\")`.", target)),
    attribute = c(
      sprintf("the model's `%s`", place$part),
      sprintf("`%s` is a plain attribute, which stays behind. Add it with `$register_buffer()`.", place$part)
    )
  )
  list(subject = words[[1L]], cure = words[[2L]])
}
