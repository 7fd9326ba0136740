# What retorch asks of reticulate before Python starts.

declare_requirements <- function() {
  declared <- requirement_names(reticulate::py_require()$packages)
  wanted <- c("torch>=2.6", "numpy", "nvidia-ml-py", "psutil", "safetensors")
  absent <- wanted[!requirement_names(wanted) %in% declared]
  if (length(absent)) reticulate::py_require(absent)
  prefer_default_environment()
}

requirement_names <- function(requirements) tolower(sub("[^[:alnum:]_.-].*", "", requirements))

prefer_default_environment <- function() {
  if (!reticulate::py_available() && reticulate::virtualenv_exists(default_environment())) {
    reticulate::use_virtualenv(default_environment(), required = FALSE)
  }
}

# pt_install()'s choice, for a Python that reticulate provides. The user's own bounds and backend stand.
managed_choice <- function(download, call) {
  if (nzchar(Sys.getenv("UV_TORCH_BACKEND"))) {
    return(NULL)
  }
  declared <- reticulate::py_require()$packages
  own <- setdiff(declared[requirement_names(declared) == "torch"], "torch>=2.6")
  # A build that is named in the requirement, or a file, needs no choice.
  if (any(grepl("[+@]", own))) {
    return(NULL)
  }
  plan <- plan_build("auto", own, call, download = download)
  if (!is.null(plan)) {
    # reticulate takes a prerelease of Python only if that is all that is asked.
    is_prerelease <- any(grepl("[a-z]", reticulate::py_require()$python_version))
    list(
      requirement = if (!plan$requirement %in% declared) plan$requirement, python = if (!is_prerelease) plan$python,
      backend = if (nzchar(plan$index)) plan$build, build = plan$build, pypi_would_do = plan$pypi_would_do,
      warnings = plan$warnings
    )
  }
}

start_python <- function(call) {
  if (reticulate::py_available() || !identical(chosen_python()$chosen_by, managed_by_reticulate)) {
    return(reticulate::py_config())
  }
  choice <- managed_choice(download = TRUE, call)
  reticulate::py_require(choice$requirement, choice$python)
  for (text in choice$warnings) warn_retorch(text, "install", call)
  the$planned_build <- choice$build
  if (is.null(choice$backend)) {
    return(reticulate::py_config())
  }
  # It stays set, because each later py_require() resolves torch again.
  Sys.setenv(UV_TORCH_BACKEND = choice$backend)
  tryCatch(reticulate::py_config(), error = function(error) {
    Sys.unsetenv("UV_TORCH_BACKEND")
    if (!choice$pypi_would_do) stop(error)
    inform_retorch("PyTorch's index did not serve the CPU build. Taking PyPI's, which is larger, and runs there too.")
    reticulate::py_config()
  })
}

# PyPI may have moved on, and an old uv or an index of the user's own can bring any build.
check_planned_build <- function(call, planned = the$planned_build) {
  if (!isTRUE(startsWith(planned %||% "", "cu"))) {
    return()
  }
  problem <- reticulate::import("retorch.doctor.provided")$problem(planned)
  if (nzchar(problem)) warn_retorch(paste(problem, "Run `pt_install()`, and restart R."), "install", call)
}
