# Finds Pythons without starting one in this process, and puts requests to inst/python/retorch/doctor/main.py.

managed_by_reticulate <- "py_require()"

# The Python that reticulate uses or would use, and why.
chosen_python <- function() {
  if (reticulate::py_available()) {
    return(describe_config(reticulate::py_config(), running = TRUE))
  }
  # The usual case, which is worth telling apart because discovery runs the Python, and conda too.
  named <- path.expand(Sys.getenv("RETICULATE_PYTHON"))
  if (utils::file_test("-f", named) && grepl("^(/|[A-Za-z]:)", named)) {
    return(list(path = named, chosen_by = "RETICULATE_PYTHON"))
  }
  discover_python()
}

discover_python <- function() {
  config <- tryCatch(
    withr::with_options(list(show.error.messages = FALSE), suppressWarnings(reticulate::py_discover_config())),
    error = identity
  )
  if (inherits(config, "error")) {
    return(list(problem = conditionMessage(config)))
  }
  if (!is.null(config) && is.null(config$libpython)) {
    return(list(problem = paste(config$python, "was built without the shared library that reticulate needs.")))
  }
  if (!is.null(config)) {
    return(describe_config(config, running = FALSE))
  }
  is_forbidden <- tolower(Sys.getenv("RETICULATE_USE_MANAGED_VENV")) %in% c("false", "0", "no")
  if (is_forbidden && Sys.getenv("RETICULATE_PYTHON") != "managed") {
    return(list(problem = "none is on the PATH, and RETICULATE_USE_MANAGED_VENV forbids reticulate to provide one."))
  }
  list(chosen_by = managed_by_reticulate)
}

describe_config <- function(config, running) {
  is_ours <- identical(dirname(dirname(config$python)), default_environment()) &&
    grepl("required = FALSE", toString(config$forced))
  reason <- if (is_ours) "pt_install()" else config$forced %||% "its name, r-reticulate"
  list(path = config$python, chosen_by = reason, running = running)
}

# One of reticulate's own Pythons, with no packages, for a machine that has no other.
bare_python <- function(download) {
  find <- function(download) {
    if (!download) options(download.file.method = "none")
    reticulate::py_require(character(), action = "set")
    reticulate::py_config()$python
  }
  env <- c(callr::rcmd_safe_env(), RETICULATE_PYTHON = "managed", if (!download) c(UV_OFFLINE = "1"))
  tryCatch(callr::r(find, list(download), env = env, timeout = 600), error = function(error) NULL)
}

# The reply of the first Python that can give one, or NULL if there is none. `first` is tried first.
# `meanwhile` is code for R to run as it waits.
ask_python <- function(task, ..., first = NULL, limit = 60, env = character(), download = FALSE, meanwhile = NULL,
                       call = NULL) {
  folder <- withr::local_tempdir()
  files <- file.path(folder, c("request.json", "reply.json", "output.txt"))
  arguments <- write_request(list(task = task, ...), files)
  answers <- function(python) {
    child <- tryCatch(
      withr::with_envvar(env, processx::process$new(
        python, arguments,
        stdout = files[[3]], stderr = "2>&1", cleanup_tree = TRUE, windows_hide_window = TRUE
      )),
      error = function(error) NULL
    )
    if (!is.null(child)) {
      on.exit(if (child$is_alive()) child$kill_tree())
      force(meanwhile)
      child$wait(limit * 1000)
    }
    file.exists(files[[2]])
  }
  installed <- reticulate::virtualenv_python(default_environment())
  running <- if (reticulate::py_available()) reticulate::py_config()$python
  pythons <- unique(c(first, running, Sys.getenv("RETICULATE_PYTHON"), installed, Sys.which(c("python3", "python"))))
  is_answered <- !is.null(Find(answers, pythons[utils::file_test("-f", pythons)])) ||
    !is.null(Find(answers, bare_python(download)))
  if (is_answered) read_reply(files, call)
}

# Gives the arguments that make a Python answer it. `files` are those of the request and the reply.
write_request <- function(request, files) {
  request <- rapply(request, as_utf8, "character", how = "replace")
  jsonlite::write_json(request, files[[1]], auto_unbox = TRUE, digits = NA, null = "null")
  code <- "import sys; sys.path[0] = sys.argv[1]; from retorch.doctor.main import main; main(*sys.argv[2:])"
  c("-E", "-X", "utf8", "-c", code, helper_folder(), files[1:2])
}

read_reply <- function(files, call) {
  reply <- jsonlite::read_json(files[[2]])
  if (!is.null(reply$error)) {
    abort_retorch(reply$error$kind, reply$error$message, as.character(reply$error$hints), call = call)
  }
  reply$value
}

abort_no_python <- function(purpose, call) {
  abort_retorch(
    "setup", sprintf("A Python is needed to %s, and none was found.", purpose),
    "Any Python from 3.8 with pip will do. `reticulate::install_python()` installs one.",
    call = call
  )
}

# The columns of a table that came as JSON.
json_table <- function(columns) as_table(lapply(columns, function(column) as.character(unlist(column))))
