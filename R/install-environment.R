# Where pt_install()'s environment lies, and the Python that it is made from.

default_environment <- function() environment_path("r-retorch")

# On Windows reticulate's folder is in Documents. Where OneDrive has that, new environments go beside it.
virtualenv_roots <- function() {
  usual <- path.expand(reticulate::virtualenv_root())
  is_chosen <- any(nzchar(Sys.getenv(c("RETICULATE_VIRTUALENV_ROOT", "WORKON_HOME"))))
  is_synced <- grepl("[/\\\\]OneDrive", usual, ignore.case = TRUE) && nzchar(Sys.getenv("USERPROFILE"))
  c(if (is_synced && !is_chosen) file.path(Sys.getenv("USERPROFILE"), ".virtualenvs"), usual)
}

environment_path <- function(envname) {
  paths <- if (grepl("[/\\\\]", envname)) path.expand(envname) else file.path(virtualenv_roots(), envname)
  path <- c(paths[dir.exists(paths)], paths)[[1L]]
  if (!grepl("^([/\\\\]|[A-Za-z]:)", path)) path <- file.path(getwd(), path)
  normalizePath(path, "/", mustWork = FALSE)
}

usable_python <- function(python, call) {
  check_text(python)
  path <- if (file.exists(python)) path.expand(python) else Sys.which(python)[[1L]]
  if (!nzchar(path)) abort_retorch("setup", sprintf("There is no Python at %s.", python), call = call)
  if (!isTRUE(numeric_version(python_version(path) %||% "", strict = FALSE) >= "3.10")) {
    abort_retorch("setup", sprintf("%s is not Python 3.10 or newer.", python), call = call)
  }
  path
}

# NULL if it does not run, or is Python 2.
python_version <- function(path) {
  code <- "import sys; print(*sys.version_info[:2], sep='.')"
  tryCatch(trimws(processx::run(path, c("-c", code))$stdout), error = function(error) NULL)
}

# That of an environment that exists, or else of the Python that is named. NULL where pt_install() may choose.
settled_python_version <- function(environment, python) {
  if (reticulate::virtualenv_exists(environment)) python <- reticulate::virtualenv_python(environment)
  if (!is.null(python)) python_version(python)
}

torch_version_file <- function(environment) {
  libraries <- c(dir(file.path(environment, "lib"), full.names = TRUE), file.path(environment, "Lib"))
  Find(file.exists, file.path(libraries, "site-packages", "torch", "version.py"))
}

ownership_mark <- function(environment) file.path(environment, "made-by-retorch")

obstacle_to_install <- function(environment, overwrite) {
  is_ours <- file.exists(ownership_mark(environment))
  is_venv <- file.exists(file.path(environment, "pyvenv.cfg"))
  is_free <- !utils::file_test("-f", environment) && !length(dir(environment, all.files = TRUE, no.. = TRUE))
  running <- if (reticulate::py_available()) environment_path(dirname(dirname(reticulate::py_config()$python)))
  if (identical(running, environment)) {
    c(sprintf("This R is running the Python of %s.", environment), "Restart R, and install before any other call.")
  } else if (!is_free && !is_ours && !is_venv) {
    c(sprintf("%s exists, and is not a virtual environment.", environment), "Choose another `envname`.")
  } else if (!is_free && !is_ours && !overwrite) {
    c(
      sprintf("%s is your own environment, so it is left as it is.", environment),
      "Choose another `envname`, or pass `overwrite = TRUE` to replace its torch."
    )
  }
}

create_environment <- function(plan, python, call) {
  if (reticulate::virtualenv_exists(plan$environment)) {
    return()
  }
  # Gives the error, if there is one.
  create_from <- function(python) {
    dir.create(plan$environment, recursive = TRUE, showWarnings = FALSE)
    # The mark comes first, so that an interrupted install can be run again.
    writeLines("pt_install() may replace the torch in this environment.", ownership_mark(plan$environment))
    tryCatch(reticulate::virtualenv_create(plan$environment, python = python, packages = FALSE), error = identity)
  }
  if (file.access(first_existing(plan$environment), 2L) != 0L) {
    abort_retorch("setup", sprintf("Cannot write to %s.", plan$environment), "Choose another `envname`.", call = call)
  }
  is_new <- !file.exists(file.path(plan$environment, "pyvenv.cfg"))
  found <- python %||% lasting_starter(plan$python)
  made <- if (!is.null(found)) create_from(found)
  if (is.null(found) || (inherits(made, "error") && is.null(python) && is_new)) {
    if (!is.null(found)) {
      inform_retorch(sprintf("%s cannot make an environment, so retorch provides a Python.", found))
      unlink(file.path(plan$environment, c("bin", "Scripts", "pyvenv.cfg")), recursive = TRUE)
    }
    made <- create_from(provided_python(call))
  }
  if (inherits(made, "error")) {
    abort_retorch("setup", "Could not make the environment.", conditionMessage(made), call = call)
  }
}

# reticulate empties its cache every few months, which would break an environment that was made from a Python there.
lasting_starter <- function(versions) {
  paths <- reticulate::virtualenv_starter(versions, all = TRUE)$path
  paths <- paths[!grepl("/reticulate/uv/", paths, fixed = TRUE)]
  if (length(paths)) paths[[1L]]
}

# Every build of torch from 2.6 on has wheels for it.
provided_version <- "3.12"

provided_python <- function(call) {
  folder <- file.path(tools::R_user_dir("retorch", "data"), "python")
  find <- function() {
    homes <- dir(folder, paste0("^cpython-", provided_version, "[.]"), full.names = TRUE)
    Find(file.exists, file.path(homes, if (.Platform$OS.type == "windows") "python.exe" else "bin/python3"))
  }
  problem <- NULL
  if (is.null(find())) {
    inform_retorch(sprintf("Installing Python %s into %s.", provided_version, folder))
    arguments <- c("python", "install", "--no-bin", "--no-registry", "--install-dir", shQuote(folder), provided_version)
    tryCatch(reticulate::uv_run_tool("uv", arguments), error = function(error) problem <<- conditionMessage(error))
  }
  find() %||% abort_retorch(
    "setup", "No suitable Python was found, and none could be downloaded.",
    c(problem, "Check the network and its proxy, or install Python 3.10 or newer and name it with `python =`."),
    call = call
  )
}
