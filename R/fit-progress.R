# The line that names the device, the progress bar, and the live page.
fit_progress <- function(epochs, page) {
  bar <- NULL
  began <- NULL
  list(
    start = function(started) {
      began <<- Sys.time()
      where <- if (started$processes > 1L) sprintf(", with %d processes", started$processes) else ""
      done <- length(started$history$epoch)
      from <- if (done) sprintf(", from the checkpoint of epoch %d", done) else ""
      inform_retorch(paste0("Training on ", started$device, where, from, "."))
      if (!isTRUE(getOption("knitr.in.progress"))) {
        layout <- "{cli::pb_bar} {cli::pb_status} | ETA {cli::pb_eta}"
        bar <<- cli::cli_progress_bar(total = epochs, format = layout, current = FALSE, .auto_close = FALSE)
      }
    },
    update = function(done, loss) {
      # A short fit does not take the pane from the plots.
      if (Sys.time() > began + 1) page$open()
      status <- sprintf("epoch %d of %d", as.integer(max(ceiling(done), 1)), as.integer(epochs))
      # On a GPU there is none until the device has been read.
      if (!is.na(loss)) status <- sprintf("%s, loss %.4g", status, loss)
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

# All that Python reports to as it trains. start() has to be called before the first epoch.
fit_reporter <- function(settings) {
  page <- viewer_page(settings$verbose, "Epoch", user_call())
  progress <- fit_progress(settings$epochs, page)
  callbacks <- settings$callbacks
  outside <- if (any(lengths(callbacks))) outside_variables(settings$loss)
  columns <- NULL
  # Gives whether to stop, and whether a callback has changed a variable of the loss.
  call_back <- function(functions, state) {
    before <- values_of(outside)
    stops <- any(vapply(functions, function(callback) identical(callback(state), "stop"), TRUE))
    list(stops, !identical(values_of(outside), before))
  }
  after_epoch <- function(values, model, optimizer) {
    row <- stats::setNames(as.list(values), names(columns))
    row$epoch <- as.integer(row$epoch)
    columns <<- Map(c, columns, row)
    history <- as_frame(columns, row$epoch)
    call_back(callbacks$epoch, c(row, list(history = history, model = model, optimizer = optimizer)))
  }
  after_batch <- function(values, model, optimizer) {
    state <- stats::setNames(as.list(values), c("step", "batch", "epoch", "loss", "lr"))
    state[1:3] <- lapply(state[1:3], as.integer)
    call_back(callbacks$batch, c(state, list(model = model, optimizer = optimizer)))
  }
  list(
    start = function(started, is_main) {
      columns <<- as.list(as_history(started$history))
      if (settings$verbose && is_main) progress$start(started)
    },
    after_epoch = if (length(callbacks$epoch)) after_epoch, after_batch = if (length(callbacks$batch)) after_batch,
    progress = if (settings$verbose) progress$update, page = page$python, close = progress$close
  )
}

as_history <- function(columns) {
  columns <- lapply(columns, function(column) as.double(unlist(column)))
  columns$epoch <- as.integer(columns$epoch)
  list2DF(columns)
}

tell <- function(notes) {
  for (note in notes) {
    if (!nzchar(note$category)) {
      inform_retorch(note$text)
    } else if (note$is_warning) {
      warn_retorch(note$text, note$category)
    } else {
      inform_retorch(note$text, note$category)
    }
  }
}

# Under `options(warn = 2)`, a warning during or after training would cost the user the fit, so it becomes a message.
sparing_the_fit <- function(code, class = "warning") {
  withCallingHandlers(code, warning = function(warning) {
    if (getOption("warn") >= 2L && inherits(warning, class)) {
      inform_retorch(conditionMessage(warning))
      tryInvokeRestart("muffleWarning")
    }
  })
}
