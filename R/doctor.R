#' Find out why the GPU does not work
#'
#' `pt_doctor()` gives a verdict, the root cause, and a command to paste. `pt_snapshot()` writes the facts behind it
#' to a file for a bug report, and `pt_doctor(path)` diagnoses such a file on any other machine.
#'
#' The doctor starts Python in a fresh R, imports torch, checks a matrix product against R's, sends data to the device
#' and back, and takes a training step. So it starts no Python in your session, downloads nothing, and survives a
#' crash or a driver that hangs. If that fails, it tries Python alone, without R's library path. If Python already
#' runs in your session, it also tries that one, and compares. A machine with no GPU is healthy.
#'
#' A snapshot is JSON with a format version, of at most 1 MiB. It holds only the variables that bear on Python and the
#' GPU. Your home folder is written as `~` and your user name as `<user>`, and card UUIDs are cut short.
#' `vignette("gpu")` lists the causes.
#'
#' @param path A snapshot file. For `pt_doctor()`, `NULL` means this machine.
#' @param timeout The seconds after which an import or the driver counts as hanging.
#' @param report A report to write in place of a new one.
#' @return `pt_doctor()`: a report, which prints on one screen. It is a list of
#'
#' * `verdict`: one sentence.
#' * `healthy`: whether no check failed.
#' * `cause`: the name of the root cause, such as `"driver_too_old"`, or `NA`.
#' * `device`: the device that was proved, or `NA`.
#' * `checks`: a data frame of `id`, `status` (`"ok"`, `"note"` or `"fail"`), `evidence` and `fix`, root cause first.
#' * `findings`: a data frame with the `cause`, `status`, `evidence`, `advice` and `command` of each failure and note.
#'   On Windows `command` is for PowerShell, and `command_for_cmd` has the Command Prompt's spelling if that differs.
#' * `facts`: the snapshot, as a list.
#'
#' `pt_snapshot()`: `path`, invisibly.
#' @seealso [pt_compare()], [pt_install()]
#' @examplesIf pt_is_ready()
#' path <- pt_snapshot(tempfile(fileext = ".json"))
#' pt_doctor(path)
#' @export
pt_doctor <- function(path = NULL, timeout = 60) {
  call <- sys.call()
  check_positive(timeout, most = 86400)
  reply <- if (is.null(path)) {
    examine(timeout, call)
  } else {
    ask_python("diagnose", facts = existing_file(path, call), call = call) %||% abort_no_python("read a snapshot", call)
  }
  new_report(reply)
}

new_report <- function(reply) {
  parts <- c(cause = "cause", status = "status", evidence = "evidence", advice = "words", command = "command")
  parts[["command_for_cmd"]] <- "command_for_cmd"
  findings <- lapply(parts, function(part) lapply(reply$findings, `[[`, part))
  structure(
    list(
      verdict = reply$verdict, healthy = reply$healthy, cause = reply$cause %||% NA_character_,
      device = reply$device %||% NA_character_, checks = json_table(reply$checks), findings = json_table(findings),
      facts = reply$facts
    ),
    class = "retorch_report"
  )
}

#' @rdname pt_doctor
#' @export
pt_snapshot <- function(path = "retorch-snapshot.json", report = NULL, timeout = 60) {
  call <- sys.call()
  target <- writable_file(path, call)
  check_positive(timeout, most = 86400)
  if (!is.null(report) && !inherits(report, "retorch_report")) {
    abort_retorch("argument", "`report` must be a result of `pt_doctor()`.", call = call)
  }
  facts <- masked((report %||% examine(timeout, call))$facts)
  write_atomically(target, call, function(file) {
    jsonlite::write_json(facts, file, auto_unbox = TRUE, pretty = TRUE, digits = NA)
  })
  invisible(path)
}

masked <- function(facts) rapply(facts, mask_private, "character", how = "replace")

mask_private <- function(text) {
  literally <- function(text) paste0("\\Q", text, "\\E")
  homes <- c(path.expand("~"), Sys.getenv(c("USERPROFILE", "HOME")))
  homes <- sub("[/\\\\]+$", "", c(homes, normalizePath(homes[dir.exists(homes)])))
  homes <- unique(c(homes, chartr("\\", "/", homes), chartr("/", "\\", homes)))
  # On Windows R's home is a folder within the user's, which is the one that a shell calls ~.
  for (home in homes[nzchar(homes)][order(nchar(homes[nzchar(homes)]))]) {
    text <- gsub(paste0("(?<![\\w./~-])", literally(home), "(?![\\w.-])"), "~", text, perl = TRUE)
  }
  user <- literally(Sys.info()[["user"]])
  # In paths only, since a user may be called torch or cuda.
  within_path <- paste0("([/\\\\](?:[^/\\\\\\s]*[_.-])?)", user, "(?![[:alnum:]])")
  text <- gsub(within_path, "\\1<user>", text, perl = TRUE)
  text <- gsub("://[^/@[:space:]]+@", "://", text)
  gsub("((GPU|MIG)-[0-9a-f]{8})[0-9a-f-]+", "\\1", text)
}

#' @export
format.retorch_report <- function(x, ..., width = getOption("width")) {
  marks <- c(ok = cli::col_green(cli::symbol$tick), note = cli::col_yellow("!"), fail = cli::col_red(cli::symbol$cross))
  # Never wrapped, so that it can be pasted.
  to_paste <- function(command) paste0("    ", cli::col_cyan(command))
  findings <- lapply(seq_len(nrow(x$findings)), function(i) {
    finding <- x$findings[i, ]
    c(
      hanging(paste0(marks[[finding$status]], " "), finding$evidence, width),
      if (!is.na(finding$advice)) hanging("  ", finding$advice, width),
      if (isFALSE(is.na(finding$command_for_cmd))) {
        c("  In PowerShell:", to_paste(finding$command), "  In the Command Prompt:", to_paste(finding$command_for_cmd))
      } else if (!is.na(finding$command)) {
        to_paste(finding$command)
      }
    )
  })
  labels <- format(x$checks$id)
  checks <- lapply(seq_along(labels), function(i) {
    lines <- strsplit(x$checks$evidence[[i]], "\n", fixed = TRUE)[[1]]
    rest <- lines[!vapply(lines, function(line) any(grepl(line, x$findings$evidence, fixed = TRUE)), TRUE)]
    hanging(paste0(marks[[x$checks$status[[i]]]], " ", labels[[i]], " "), if (length(rest)) rest else "as above", width)
  })
  constructed <- if (identical(x$facts$origin, "constructed")) " (a constructed snapshot)"
  c(paste0(cli::style_bold(x$verdict), constructed), unlist(findings), "", unlist(checks))
}

#' @export
print.retorch_report <- function(x, ...) {
  writeLines(format(x, ...))
  invisible(x)
}
