#' Watch the GPU while code runs
#'
#' `pt_watch()` samples how busy and how full each device is while `expr` runs, and shows the latest reading on one
#' line, or as a chart in RStudio's Viewer. With no GPU it watches the CPU, and says so.
#'
#' A card's utilisation and used memory count every process on it, and its driver averages them over up to a second.
#' The CPU's count this R process alone, as a share of all its cores. Apple's GPU reports no utilisation. Past 100,000
#' readings the result keeps every second one, and the log keeps all.
#'
#' @param expr Code to run. It runs where it is written, so its assignments stay.
#' @param interval Seconds between readings, at least 0.01.
#' @param log A CSV file to write the readings to as they are taken, so that they outlast an error or a crash.
#' @param device The one device to watch. By default, every GPU and the CPU.
#' @param live Whether to show the readings as they come.
#' @return A data frame that prints a summary, and that `plot()` draws with ggplot2. Its columns are `seconds`,
#'   `device`, `utilisation` (in percent), `used_bytes`, `tensor_bytes` (held by this process's tensors on a GPU) and
#'   `total_bytes`. What is not known is `NA`. The attribute `value` holds the value of `expr`.
#' @seealso [pt_profile()], [pt_time()]
#' @examplesIf pt_is_ready()
#' x <- pt_randn(500, 500, device = "auto")
#' watched <- pt_watch(for (i in 1:50) x %*% x, interval = 0.05)
#' watched
#' @export
pt_watch <- function(expr, interval = 0.25, log = NULL, device = NULL, live = is_live()) {
  call <- sys.call()
  if (missing(expr)) abort_argument("expr", "the code to run")
  check_positive(interval, most = 86400)
  if (interval < 0.01) abort_argument("interval", "at least 0.01", interval)
  check_flag(live)
  if (!is.null(log)) log <- writable_file(log, call, "log")
  lacks_gpu <- is.null(device) && helper("devices.selection.device_label", "auto", call = call) == "cpu"
  if (lacks_gpu) inform_retorch("PyTorch has no GPU to use, so this is the CPU. `pt_doctor()` says why.")
  page <- viewer_page(live, "Seconds", call)
  width <- if (live && is.null(page$python)) getOption("width") - 1L else 0L
  watch <- helper("monitor.watch.start", device, as.double(interval), log, width, page$python, call = call)
  result <- NULL
  withr::defer(page$close())
  withr::defer(if (is.null(result)) watch$stop())
  page$open()
  value <- expr
  helper("devices.selection.synchronize", NULL, call = call)
  result <- watch$stop()
  if (nzchar(result$problem)) warn_retorch(paste("The watch ended early:", result$problem), "watch", call)
  new_table(as_table(result$samples), "retorch_watch", value = value, lacks_gpu = lacks_gpu)
}

#' @export
`[.retorch_watch` <- function(x, ...) plain_subset(x, ...)

#' @export
print.retorch_watch <- function(x, ...) {
  if (is_edited(x)) {
    return(NextMethod())
  }
  cat(
    sprintf("Watched for %.3g s%s.\n", max(x$seconds), if (attr(x, "lacks_gpu")) ", with no GPU to use" else "")
  )
  known <- function(values, f) if (all(is.na(values))) NA else f(values, na.rm = TRUE)
  rows <- lapply(split(as.data.frame(x), factor(x$device, unique(x$device))), function(part) {
    data.frame(
      device = part$device[[1L]], readings = nrow(part), `mean busy` = percent(known(part$utilisation, mean) / 100),
      `peak busy` = percent(known(part$utilisation, max) / 100), `peak memory` = gibibytes(known(part$used_bytes, max)),
      of = gibibytes(part$total_bytes[[1L]]), check.names = FALSE
    )
  })
  print(do.call(rbind, rows), row.names = FALSE)
  invisible(x)
}

#' @export
plot.retorch_watch <- function(x, ...) {
  check_installed("ggplot2", "plot")
  measures <- c("Utilisation (%)", "Memory in use (GiB)")
  long <- data.frame(
    seconds = x$seconds, device = x$device, measure = factor(rep(measures, each = nrow(x)), measures),
    value = c(x$utilisation, x$used_bytes / 2^30)
  )
  limits <- data.frame(measure = factor(measures[c(1, 1, 2)], measures), value = c(0, 100, 0))
  show_plot(
    ggplot2::ggplot(long[!is.na(long$value), ], ggplot2::aes(y = .data$value)) +
      ggplot2::geom_line(ggplot2::aes(x = .data$seconds, colour = .data$device), linewidth = 0.7) +
      ggplot2::geom_blank(data = limits) +
      ggplot2::facet_wrap("measure", ncol = 1, scales = "free_y") +
      ggplot2::labs(
        x = "Seconds", y = NULL, colour = NULL, subtitle = if (attr(x, "lacks_gpu")) "No GPU: this is the CPU"
      )
  )
}
