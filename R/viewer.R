# A live page, if there is a pane to show it in: `python` draws it, open() shows it, and close() leaves it as a file.
viewer_page <- function(is_wanted, x_label, call) {
  viewer <- getOption("viewer")
  if (!is_wanted || !is.function(viewer) || isTRUE(getOption("knitr.in.progress"))) {
    return(list(open = function() NULL, close = function() NULL))
  }
  python <- helper("monitor.page.Page", x_label, call = call)
  is_open <- FALSE
  open <- function() {
    if (is_open) {
      return()
    }
    is_open <<- TRUE
    address <- python$serve()
    if (!is.null(address)) viewer(address)
  }
  close <- function() {
    if (is_open) {
      is_open <<- FALSE
      path <- tempfile("retorch-", fileext = ".html")
      writeLines(enc2utf8(python$close()), path, useBytes = TRUE)
      viewer(path)
    }
  }
  list(python = python, open = open, close = close)
}
