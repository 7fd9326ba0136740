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
      pypi_would_do = plan$pypi_would_do
    )
  }
}

start_python <- function(call) {
  if (reticulate::py_available() || !identical(chosen_python()$chosen_by, managed_by_reticulate)) {
    return(reticulate::py_config())
  }
  choice <- managed_choice(download = TRUE, call)
  if (!is.null(choice$requirement)) reticulate::py_require(choice$requirement)
  if (is.null(choice$backend)) {
    return(reticulate::py_config())
  }
  # It stays set, because each later py_require() resolves torch again.
  Sys.setenv(UV_TORCH_BACKEND = choice$backend)
  tryCatch(reticulate::py_config(), error = function(error) {
    Sys.unsetenv("UV_TORCH_BACKEND")
    if (!choice$pypi_would_do) stop(error)
    inform_pypi_instead()
    reticulate::py_config()
  })
}
