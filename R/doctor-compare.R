#' Why it works there and not here
#'
#' `pt_compare()` answers "it works in the terminal, but not in RStudio". It sets this R process beside a clean one,
#' or two snapshots side by side, and shows only the differences that can matter, the likeliest cause first.
#'
#' The clean R is started as a new terminal would start it: by your login shell, with none of this process's
#' variables, in the same folder. On Windows it inherits all but the variables that bear on Python and the GPU.
#'
#' @param x,y Snapshot files from [pt_snapshot()], or reports from [pt_doctor()]. Given one, the other is this
#'   process. Given none, `x` is this process and `y` a clean one.
#' @inheritParams pt_doctor
#' @return A data frame with a row for each difference and the columns `what`, `x`, `y` and `why`. Its attribute
#'   `verdicts` holds the doctor's verdict on each side.
#' @examplesIf pt_is_ready()
#' here <- pt_doctor()
#' there <- here
#' there$facts$variables$CUDA_VISIBLE_DEVICES <- ""
#' pt_compare(here, there)
#' @export
pt_compare <- function(x = NULL, y = NULL, timeout = 60) {
  call <- sys.call()
  check_positive(timeout, most = 86400)
  facts_of <- function(side) if (inherits(side, "retorch_report")) side$facts else existing_file(side, call, "x` or `y")
  label_of <- function(side, name) if (is.null(side)) "this R" else if (is.character(side)) basename(side) else name
  sides <- list(x = if (!is.null(x)) facts_of(x), y = if (!is.null(y)) facts_of(y))
  labels <- c(label_of(x, "x"), if (is.null(x) && is.null(y)) "clean R" else label_of(y, "y"))
  if (labels[[1]] == labels[[2]]) labels <- c(x, y)
  if (is.null(x) && is.null(y)) sides$y <- clean_facts(timeout, call)
  sides <- lapply(sides, function(side) side %||% examine(timeout, call)$facts)
  # As a file has them, or the same home folder would be a difference.
  sides <- lapply(sides, function(side) if (is.list(side)) masked(side) else side)
  reply <- ask_python("compare", x = sides$x, y = sides$y, call = call) %||% abort_no_python("compare", call)
  new_table(
    json_table(reply$differences), "retorch_comparison", verdicts = stats::setNames(unlist(reply$verdicts), labels)
  )
}

clean_facts <- function(timeout, call) {
  folder <- withr::local_tempdir()
  files <- file.path(folder, c("clean.R", "facts.rds", "output.txt"))
  code <- bquote({
    .libPaths(.(.libPaths()))
    setwd(.(getwd()))
    saveRDS(retorch::pt_doctor(timeout = .(timeout))$facts, .(files[[2]]))
  })
  writeLines(deparse(code), files[[1]])
  if (.Platform$OS.type == "windows") {
    command <- c(rscript(), files[[1]])
    env <- unclass(Sys.getenv())[setdiff(names(Sys.getenv()), listed_variables)]
  } else {
    # An interactive shell, since that is where conda and CUDA put their lines.
    shell <- Sys.getenv("SHELL", "/bin/sh")
    flags <- if (grepl("csh$", shell)) "-c" else c("-l", "-i", "-c")
    command <- c(shell, flags, paste(shQuote(c(rscript(), files[[1]])), collapse = " "))
    kept <- Sys.getenv(c("HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR"), NA)
    env <- c(kept[!is.na(kept)], PATH = "/usr/local/bin:/usr/bin:/bin", TERM = "dumb")
  }
  said <- tryCatch(
    {
      processx::run(
        command[[1]], command[-1],
        env = env, timeout = 2 * timeout + 60, stdout = files[[3]], stderr = "2>&1", error_on_status = FALSE,
        cleanup_tree = TRUE
      )
      utils::tail(readLines(files[[3]], warn = FALSE), 3L)
    },
    error = function(error) paste(command[[1]], "does not run.")
  )
  if (!file.exists(files[[2]])) {
    hint <- "Run `retorch::pt_snapshot(\"terminal.json\")` where it works, and `pt_compare(\"terminal.json\")` here."
    abort_retorch("setup", "A clean R could not be started from your login shell.", c(said, hint), call = call)
  }
  readRDS(files[[2]])
}

#' @export
`[.retorch_comparison` <- function(x, ...) plain_subset(x, ...)

#' @export
print.retorch_comparison <- function(x, ...) {
  verdicts <- attr(x, "verdicts")
  if (is_edited(x)) {
    return(NextMethod())
  }
  labels <- format(paste0(names(verdicts), ":"))
  writeLines(c(paste(labels, verdicts), "", if (!nrow(x)) "No difference that can matter."))
  for (i in seq_len(nrow(x))) {
    title <- paste0(i, ". ", cli::style_bold(x$what[[i]]), ". ", x$why[[i]])
    writeLines(c(title, paste("  ", labels, c(x$x[[i]], x$y[[i]]))))
  }
  invisible(x)
}
