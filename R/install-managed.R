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

# pt_install()'s choice, for a Python that reticulate provides. The user's own version and backend stand.
managed_choice <- function(download, call) {
  if (nzchar(Sys.getenv("UV_TORCH_BACKEND"))) {
    return(NULL)
  }
  declared <- reticulate::py_require()$packages
  own <- setdiff(declared[requirement_names(declared) == "torch"], "torch>=2.6")
  pinned <- sub(
    "^torch *== *([0-9]+[.][0-9]+([.][0-9]+)?).*", "\\1", grep("^torch *== *[0-9]+[.][0-9]", own, value = TRUE)
  )
  # A build that is named in the requirement, or a file, needs no choice.
  if (any(grepl("[+@]", own))) {
    return(NULL)
  }
  plan <- plan_build("auto", c(pinned, "")[[1L]], call, download = download)
  if (!is.null(plan)) {
    list(
      requirement = if (!length(own)) plan$requirement, backend = if (nzchar(plan$index)) plan$build,
      index = plan$index, build = plan$build, pypi_would_do = plan$pypi_would_do
    )
  }
}

start_python <- function(call) {
  if (reticulate::py_available() || !identical(chosen_python()$chosen_by, managed_by_reticulate)) {
    return(reticulate::py_config())
  }
  choice <- managed_choice(download = TRUE, call)
  if (!is.null(choice$requirement)) reticulate::py_require(choice$requirement)
  the$planned_build <- choice$build
  variables <- uv_variables(choice)
  if (!length(variables)) {
    return(reticulate::py_config())
  }
  before <- Sys.getenv(names(variables), NA, names = TRUE)
  # They stay set, because each later py_require() resolves torch again.
  do.call(Sys.setenv, as.list(variables))
  tryCatch(reticulate::py_config(), error = function(error) {
    Sys.unsetenv(names(before))
    if (!all(is.na(before))) do.call(Sys.setenv, as.list(before[!is.na(before)]))
    if (!choice$pypi_would_do) stop(error)
    inform_retorch("PyTorch's index did not serve the CPU build. Taking PyPI's, which is larger, and runs there too.")
    reticulate::py_config()
  })
}

# What makes uv take the chosen build. Up to 1.43, reticulate runs uv in a way that heeds only an index.
uv_variables <- function(choice, reticulate_version = getNamespaceVersion("reticulate")) {
  if (is.null(choice$backend)) {
    return(character())
  }
  is_unheeded <- package_version(reticulate_version) < "1.44" && !choice$pypi_would_do
  indexes <- trimws(paste(Sys.getenv("UV_INDEX"), choice$index))
  c(UV_TORCH_BACKEND = choice$backend, if (is_unheeded) c(UV_INDEX = indexes))
}

# An old uv, or an index of the user's own, can still bring another.
check_planned_build <- function(call, planned = the$planned_build) {
  if (!isTRUE(startsWith(planned %||% "", "cu"))) {
    return()
  }
  cuda <- reticulate::import("torch.version")$cuda
  found <- if (is.null(cuda)) "cpu" else paste0("cu", sub(".", "", cuda, fixed = TRUE))
  if (found != planned) {
    text <- "reticulate has provided the %s build of PyTorch, where this machine needs %s."
    warn_retorch(paste(sprintf(text, found, planned), "Run `pt_install()`, and restart R."), "install", call)
  }
}
