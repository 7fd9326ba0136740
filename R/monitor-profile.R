#' Where the work ran
#'
#' `pt_profile()` runs `expr` under PyTorch's profiler, and gives the time by operator and device, with a one-line
#' verdict.
#'
#' An operator is listed as it was called, so `linear` includes the `addmm` within it. On a GPU its time is that of its
#' kernels, and not that of launching or awaiting them. A first call pays for start-up, so profile a second one. The
#' profiler keeps every call in memory: give it a few steps, not a whole training run. It cannot time Apple's GPU.
#'
#' @inheritParams pt_watch
#' @return A data frame, the costliest row first, with the columns `operator`, `device`, `transfer` (`"to device"`,
#'   `"from device"`, `"between devices"` or `NA`), `calls`, `seconds` and `share`. Its attributes are `verdict`, and
#'   `value` for the value of `expr`.
#' @seealso [pt_watch()], [pt_time()]
#' @examplesIf pt_is_ready()
#' x <- pt_randn(300, 300, device = "auto")
#' pt_profile(as.array((x %*% x)$relu()))
#' @export
pt_profile <- function(expr) {
  call <- sys.call()
  if (missing(expr)) abort_argument("expr", "the code to run")
  profiler <- helper("monitor.profile.start", call = call)
  started <- Sys.time()
  value <- tryCatch(expr, finally = {
    # The clock is read between the GPU's last kernel and the profiler's own work.
    try(pt_synchronize(), silent = TRUE)
    elapsed <- seconds_since(started)
    helper("monitor.profile.stop", profiler, call = call)
  })
  result <- helper("monitor.profile.summary", profiler, elapsed, call = call)
  types <- c(rep("character", 3L), "integer", "double", "double")
  table <- as_table(Map(function(column, type) as.vector(unlist(column), type), result$table, types))
  new_table(table, "retorch_profile", verdict = result$verdict, value = value)
}

#' @export
`[.retorch_profile` <- function(x, ...) plain_subset(x, ...)

#' @export
print.retorch_profile <- function(x, ..., n = 15L) {
  if (is_edited(x)) {
    return(NextMethod())
  }
  writeLines(strwrap(attr(x, "verdict"), getOption("width")))
  # Transfers are shown however short they were.
  shown <- x[seq_len(nrow(x)) <= n | !is.na(x$transfer), ]
  if (nrow(shown)) {
    shown$transfer <- if (!all(is.na(shown$transfer))) ifelse(is.na(shown$transfer), "", shown$transfer)
    shown$seconds <- formatC(shown$seconds, digits = 6L, format = "f")
    shown$share <- percent(shown$share)
    print(shown, row.names = FALSE)
  }
  if (nrow(shown) < nrow(x)) cat("... and", nrow(x) - nrow(shown), "more rows\n")
  invisible(x)
}
