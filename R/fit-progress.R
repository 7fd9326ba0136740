# The line that names the device, the progress bar, and the live page.
fit_progress <- function(epochs, page) {
  bar <- NULL
  began <- NULL
  list(
    start = function(started) {
      began <<- Sys.time()
      where <- if (started$processes > 1L) sprintf(", with %d processes", started$processes) else ""
      from <- if (started$done) sprintf(", from the checkpoint of epoch %d", started$done) else ""
      inform_retorch(paste0("Training on ", started$device, where, from, "."))
      if (!isTRUE(getOption("knitr.in.progress"))) {
        layout <- "{cli::pb_bar} {cli::pb_status} | ETA {cli::pb_eta}"
        bar <<- cli::cli_progress_bar(total = epochs, format = layout, current = FALSE, .auto_close = FALSE)
      }
    },
    update = function(done, loss) {
      # A short fit does not take the pane from the plots.
      if (Sys.time() > began + 1) page$open()
      status <- sprintf("epoch %d of %d, loss %.4g", as.integer(max(ceiling(done), 1)), as.integer(epochs), loss)
      # cli ends a bar that is full.
      if (!is.null(bar)) cli::cli_progress_update(set = min(done, epochs - 1e-6), status = status, id = bar)
      NULL
    },
    close = function() {
      if (!is.null(bar)) cli::cli_progress_done(bar)
      bar <<- NULL
      page$close()
    }
  )
}
