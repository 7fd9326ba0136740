# A child has only the thread that forked. If another held Python's lock at that moment, such as that of pt_watch() or
# of the Viewer, the child would wait for it for ever. So R's forks follow the protocol of Python's own.
guard_forks <- function() {
  allow_threads <- if (.Platform$OS.type == "unix") thread_switch()
  if (is.null(allow_threads)) {
    return()
  }
  calls <- reticulate::import("retorch.bridge.calls.forks", convert = FALSE)$calls_for_r()
  calls <- lapply(c(before = 0L, parent = 1L, child = 2L), function(i) py_get_item(calls, i))
  wrap_fork(function(fork) {
    force(fork)
    function(...) {
      list(...)
      suspendInterrupts({
        were_allowed <- allow_threads(FALSE)
        on.exit(allow_threads(were_allowed))
        py_call(calls$before)
        process <- NULL
        tryCatch(process <- fork(...), finally = py_call(if (is_forked_child(process)) calls$child else calls$parent))
      })
    }
  })
}

draw_seed <- function() sample.int(.Machine$integer.max, 1L)

set_seed <- function(seed) set.seed(seed)
