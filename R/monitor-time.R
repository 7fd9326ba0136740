#' Time code that uses a GPU
#'
#' A GPU works in the background, and its first call pays for start-up, so `system.time()` misleads. `pt_time()` warms
#' each expression up, and waits for every GPU in use before it reads the clock.
#'
#' The wait is part of each timing, and takes some tens of microseconds. Timing base R alone starts no Python.
#'
#' @param ... Expressions to time, with or without names. They run where they are written.
#' @param times How often to time each.
#' @param warmup How often to run each before that.
#' @return A data frame with a row for each expression, and the columns `expression`, `median`, `min` and `max` (in
#'   seconds) and `times`.
#' @seealso [pt_watch()], [pt_profile()]. The script `system.file("examples", "inverse-timing.R", package = "retorch")`
#'   compares matrix inversion in base R and on each device.
#' @examplesIf pt_is_ready()
#' m <- matrix(rnorm(40000), 200)
#' x <- pt_tensor(m, device = "auto")
#' pt_time(base = solve(m), retorch = solve(x))
#' @export
pt_time <- function(..., times = 10, warmup = 2) {
  call <- sys.call()
  check_count(times)
  check_count(warmup, least = 0L)
  # Not tidy evaluation, which would take the `!!!` of a call to PyTorch for its own.
  expressions <- rlang::enquos0(...)
  expressions <- expressions[!vapply(expressions, rlang::quo_is_missing, TRUE)]
  if (any(vapply(expressions, rlang::quo_is_symbol, TRUE))) {
    hint <- "Write the code itself, or call a function. In a wrapper, pass it on as `...`."
    abort_retorch("argument", "A bare name is computed only once, so there is nothing to time.", hint, call = call)
  }
  if (!length(expressions)) abort_argument("...", "at least one expression to time")
  wait <- function() if (!is.null(the$dispatch)) helper("devices.selection.synchronize", NULL, call = call)
  seconds <- lapply(expressions, function(quosure) {
    code <- rlang::quo_get_expr(quosure)
    frame <- rlang::quo_get_env(quosure)
    once <- function(i) {
      wait()
      started <- Sys.time()
      eval(code, frame)
      wait()
      seconds_since(started)
    }
    utils::tail(vapply(seq_len(warmup + times), once, 0), times)
  })
  labels <- rlang::names2(expressions)
  labels[labels == ""] <- vapply(expressions[labels == ""], function(each) deparse1(rlang::quo_get_expr(each)), "")
  data.frame(
    expression = labels, median = vapply(seconds, stats::median, 0), min = vapply(seconds, min, 0),
    max = vapply(seconds, max, 0), times = as.integer(times), row.names = NULL
  )
}

seconds_since <- function(started) {
  now <- Sys.time()
  as.double(now) - as.double(started)
}
