# Paths that the user gives, checked before the work that needs them.

# The full path of a file to read.
existing_file <- function(path, call, name = "path") {
  check_text(path, name)
  if (is_barred(first_existing(dirname(path)), 1L) || is_barred(path, 4L)) {
    message <- sprintf("%s is unreadable: permission denied.", path)
    abort_retorch("file", message, "Check its permissions, and those of its folder.", call = call)
  }
  if (!utils::file_test("-f", path)) {
    abort_retorch("file", sprintf("There is no file %s.", path), paste0("R is working in ", getwd(), "."), call = call)
  }
  normalizePath(path)
}

# The full path of a file to write, checked before the work that would fill it.
writable_file <- function(path, call, name = "path", is_only_maybe_written = FALSE) {
  check_text(path, name)
  folder <- dirname(path)
  problem <- if (dir.exists(path)) {
    "it is a folder"
  } else if (!dir.exists(first_existing(folder))) {
    paste(first_existing(folder), "is a file, and no folder")
  } else if (is_barred(first_existing(folder), 1L)) {
    paste("the folder", first_existing(folder), "may not be entered")
  } else if (!dir.exists(folder)) {
    paste("there is no folder", folder)
  } else if (file.access(folder, 2L) != 0L) {
    "its folder is read-only"
  } else if (is_write_protected(path) && !is_only_maybe_written) {
    "it is write-protected"
  }
  if (!is.null(problem)) abort_retorch("file", sprintf("Cannot write %s: %s.", path, problem), call = call)
  file.path(normalizePath(folder), basename(path))
}

is_write_protected <- function(path) {
  file.exists(path) && (file.access(path, 2L) != 0L || (file.mode(path) & as.octmode("222")) == 0L)
}

write_atomically <- function(path, call, write) {
  # Through a link, to the file that it names.
  path <- normalizePath(path, mustWork = FALSE)
  draft <- withr::local_tempfile(tmpdir = dirname(path), pattern = ".retorch-")
  fail <- function(problem) {
    abort_retorch("file", sprintf("Cannot write %s.", path), conditionMessage(problem), call = call)
  }
  problem <- tryCatch(
    {
      write(draft)
      if (file.exists(path)) Sys.chmod(draft, file.mode(path), use_umask = FALSE)
      file.rename(draft, path)
    },
    warning = identity,
    error = identity
  )
  if (inherits(problem, "condition")) fail(problem)
}

# On Windows, file.access() is often wrong about network drives. There it shows when the file is opened.
is_barred <- function(path, mode) .Platform$OS.type == "unix" && file.exists(path) && file.access(path, mode) != 0L

first_existing <- function(path) if (file.exists(path) || dirname(path) == path) path else first_existing(dirname(path))
