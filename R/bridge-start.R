# Starts Python and PyTorch, and returns the dispatcher. `call` is blamed if that fails.
start_bridge <- function(call) {
  declare_requirements()
  tryCatch(
    with_utf8_for_python(start_python(call)),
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
  reticulate::py_set_attr(reticulate::import("retorch.installing"), "is_provided", is_provided(reticulate::py_config()))
  problem <- reticulate::import("retorch.startup")$import_torch(r_torch_loaded())
  if (length(problem)) abort_setup(problem[[1]], problem[[2]], call)
  for_operators <- reticulate::import("retorch.bridge.calls.shortcuts")$for_operators
  the$knows_references <- has_known_references(for_operators)
  if (the$knows_references) the$operators <- list2env(for_operators())
  guard_forks()
  reticulate::import("retorch.graphs.dynamo")$install()
  the$dispatch <- reticulate::import("retorch.bridge.calls.dispatch")$start(
    home = as_utf8(path.expand("~")),
    in_r = list(
      collect = collect_in_r, draw_seed = draw_seed, set_seed = set_seed,
      encode = encode_boxed, record = record_for_python, keep_state = keep_state
    )
  )
  if (isTRUE(getOption("knitr.in.progress"))) join_chunk()
  check_planned_build(call)
  the$dispatch
}

helper_folder <- function() system.file("python", package = "retorch")

# The path stays, unlike with import_from_path(), because spawned workers import from it too.
add_helper_to_path <- function() {
  path <- reticulate::import("sys", convert = FALSE)$path
  folder <- as_utf8(helper_folder())
  if (!folder %in% py_to_r(path)) path$insert(0L, folder)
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
  cure <- unlist(reticulate::import("retorch.installing")$setup_advice(problem, detail))
  chosen <- paste0(
    if (!is.null(config$forced)) paste0("This Python was chosen by ", config$forced, ". "),
    "To let reticulate provide one, restart R and first run `Sys.setenv(RETICULATE_PYTHON = \"managed\")`."
  )
  lines <- switch(problem,
    old_python = c(sprintf("retorch needs Python 3.10 or newer, but %s is %s.", python, detail), chosen),
    missing = c(sprintf("%s is not installed for %s.", detail, python), cure, chosen),
    old_torch = c(sprintf("retorch needs torch 2.6 or newer, but %s has %s.", python, detail), cure, chosen),
    broken = c(sprintf("torch is installed for %s, but cannot be imported.", python), detail, cure, chosen),
    libtorch_clash = c(
      sprintf("The R package torch has loaded its own libtorch (%s).", detail),
      sprintf("Loading the one of %s beside it can crash R.", python),
      "Restart R, and use only one of torch and retorch in a session. `callr::r()` can run the other."
    )
  )
  hints <- c(lines[-1], "`pt_doctor()` says more, and `pt_install()` installs the right build for this machine.")
  abort_retorch("setup", lines[[1]], hints, call = call, python = python, python_message = detail)
}
