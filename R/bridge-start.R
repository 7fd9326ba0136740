# Starts Python and PyTorch, and returns the dispatcher. `call` is blamed if that fails.
start_bridge <- function(call) {
  declare_requirements()
  tryCatch(
    start_python(call),
    error = function(error) {
      if (inherits(error, "retorch_error")) stop(error)
      abort_retorch(
        "setup", "Python could not be started.",
        c(
          conditionMessage(error),
          "Point RETICULATE_PYTHON at a Python that has torch, or unset it to let reticulate provide one.",
          "`pt_doctor()` finds the cause."
        ),
        call = call, python_message = conditionMessage(error)
      )
    }
  )
  add_helper_to_path()
  problem <- reticulate::import("retorch.startup")$import_torch(r_torch_loaded())
  if (length(problem)) abort_setup(problem[[1]], problem[[2]], call)
  the$operators <- list2env(reticulate::import("retorch.bridge.shortcuts")$for_operators())
  the$dispatch <- reticulate::import("retorch.bridge.dispatch")$start(
    home = path.expand("~"),
    collect_in_r = collect_in_r,
    seed_from_r = function() sample.int(.Machine$integer.max, 1L)
  )
  if (isTRUE(getOption("knitr.in.progress"))) join_chunk()
  the$dispatch
}

helper_folder <- function() system.file("python", package = "retorch")

# The path stays, unlike with import_from_path(), because spawned workers import from it too.
add_helper_to_path <- function() {
  path <- reticulate::import("sys", convert = FALSE)$path
  if (!helper_folder() %in% py_to_r(path)) path$insert(0L, helper_folder())
}

# The CRAN package torch loads its own libtorch with its namespace, if it has one installed.
r_torch_loaded <- function() {
  if (!isNamespaceLoaded("torch")) {
    return(FALSE)
  }
  is_installed <- get0("torch_is_installed", asNamespace("torch"), ifnotfound = function() TRUE)
  isTRUE(is_installed())
}

abort_setup <- function(problem, detail, call) {
  config <- reticulate::py_config()
  python <- config$python
  install <- function(...) {
    command <- paste(shQuote(python), "-m pip install", paste(c(...), collapse = " "))
    paste0("Run `", command, "` in a terminal, and restart R.")
  }
  chosen <- paste0(
    if (!is.null(config$forced)) paste0("This Python was chosen by ", config$forced, ". "),
    "To let reticulate provide one, restart R and first run `Sys.setenv(RETICULATE_PYTHON = \"managed\")`."
  )
  lines <- switch(problem,
    old_python = c(sprintf("retorch needs Python 3.10 or newer, but %s is %s.", python, detail), chosen),
    missing = c(sprintf("%s is not installed for %s.", detail, python), install("torch numpy"), chosen),
    old_torch = c(
      sprintf("retorch needs torch 2.6 or newer, but %s has %s.", python, detail), install("--upgrade torch"), chosen
    ),
    broken = c(
      sprintf("torch is installed for %s, but cannot be imported.", python), detail,
      install("--force-reinstall torch"), chosen
    ),
    libtorch_clash = c(
      sprintf("The R package torch has loaded its own libtorch (%s).", detail),
      sprintf("Loading the one of %s beside it can crash R.", python),
      "Restart R, and use only one of torch and retorch in a session. `callr::r()` can run the other."
    )
  )
  hints <- c(lines[-1], "`pt_doctor()` says more, and `pt_install()` installs the right build for this machine.")
  abort_retorch("setup", lines[[1]], hints, call = call, python = python, python_message = detail)
}
