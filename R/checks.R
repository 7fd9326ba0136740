# Checks of the arguments that never reach Python.

abort_argument <- function(name, wanted, call) {
  abort_retorch("argument", sprintf("`%s` must be %s.", name, wanted), call = call, argument = name)
}

check_flag <- function(x, call) {
  if (!rlang::is_bool(x)) abort_argument(deparse1(substitute(x)), "TRUE or FALSE", call)
}

check_text <- function(x, call, name = deparse1(substitute(x))) {
  if (!rlang::is_string(x) || !nzchar(x)) abort_argument(name, "one string", call)
}

check_positive <- function(x, call, most = .Machine$integer.max) {
  if (!is.numeric(x) || length(x) != 1L || !isTRUE(x > 0 && x <= most)) {
    abort_argument(deparse1(substitute(x)), paste("a number above 0, and at most", format(most)), call)
  }
}

check_count <- function(x, call, least = 1L) {
  if (!rlang::is_scalar_integerish(x, finite = TRUE) || x < least || x > .Machine$integer.max) {
    abort_argument(deparse1(substitute(x)), sprintf("a whole number, at least %d", least), call)
  }
}

check_installed <- function(package, purpose, call) {
  if (!requireNamespace(package, quietly = TRUE)) {
    abort_retorch(
      "setup", sprintf("The package %s is needed to %s.", package, purpose),
      sprintf("Run `install.packages(\"%s\")`.", package),
      call = call
    )
  }
}

# The full path of a file to read.
existing_file <- function(path, call, name = "path") {
  check_text(path, call, name)
  if (!utils::file_test("-f", path)) {
    abort_retorch("file", sprintf("There is no file %s.", path), paste0("R is working in ", getwd(), "."), call = call)
  }
  normalizePath(path)
}

# The full path of a file to write, checked before the work that would fill it.
writable_file <- function(path, call, name = "path") {
  check_text(path, call, name)
  folder <- dirname(path)
  problem <- if (dir.exists(path)) {
    "it is a folder"
  } else if (!dir.exists(folder)) {
    paste("there is no folder", folder)
  } else if (file.access(folder, 2L) != 0L) {
    "its folder is read-only"
  }
  if (!is.null(problem)) abort_retorch("file", sprintf("Cannot write %s: %s.", path, problem), call = call)
  file.path(normalizePath(folder), basename(path))
}

write_atomically <- function(path, call, write) {
  draft <- withr::local_tempfile(tmpdir = dirname(path), pattern = ".retorch-")
  fail <- function(problem) {
    abort_retorch("file", sprintf("Cannot write %s.", path), conditionMessage(problem), call = call)
  }
  problem <- tryCatch(
    {
      write(draft)
      file.rename(draft, path)
    },
    warning = identity,
    error = identity
  )
  if (inherits(problem, "condition")) fail(problem)
}
