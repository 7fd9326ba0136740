#' Install the right build of PyTorch
#'
#' `pt_install()` chooses the build that suits the driver and the cards, shows its plan, installs into a virtual
#' environment of its own, and proves the result with [pt_doctor()].
#'
#' retorch uses the environment `"r-retorch"` whenever it exists and no other Python is named. Without it, reticulate
#' provides a Python at the first call, and retorch makes the same choice of build for that one. `vignette("gpu")`
#' has the table of builds.
#'
#' An environment that `pt_install()` did not make is left alone, unless `overwrite = TRUE`. Either way only torch and
#' what it needs are replaced, and other packages stay.
#'
#' @param build `"auto"`, `"cpu"`, a CUDA build such as `"cu126"`, `"xpu"`, a ROCm build such as `"rocm6.4"`, or a
#'   version of torch.
#' @param version A version of torch, such as `"2.7"` or `"2.7.1"`. By default, the newest that has the build.
#' @param envname The name or path of the virtual environment.
#' @param dry_run Show the plan, and install nothing.
#' @param overwrite Allow a change to an environment that `pt_install()` did not make.
#' @param packages More Python packages to install, such as `"transformers"`.
#' @param index The address of a package index to take torch from, in place of PyTorch's own. `""` is pip's default.
#' @param python The Python to make the environment from. By default, the newest suitable one that reticulate finds.
#' @return The plan, invisibly: a list of `build`, `requirement`, `index`, `reason`, `warnings`, `packages` and
#'   `environment`. After an install it also holds the doctor's `report`.
#' @examplesIf retorch:::can_run_examples()
#' pt_install(dry_run = TRUE)
#' @export
pt_install <- function(build = "auto", version = NULL, envname = "r-retorch", dry_run = FALSE, overwrite = FALSE,
                       packages = character(), index = NULL, python = NULL) {
  call <- sys.call()
  check_text(build)
  check_text(envname)
  check_flag(dry_run)
  check_flag(overwrite)
  if (!is.null(version)) check_text(version)
  if (!is.null(python)) python <- usable_python(python, call)
  if (!is.null(index) && !rlang::is_string(index)) abort_argument("index", "one string", index)
  if (!is.character(packages) || !all(grepl("^[[:alnum:]./]", packages)) || "torch" %in% requirement_names(packages)) {
    abort_argument("packages", "names of Python packages other than torch", packages)
  }
  plan <- plan_build(build, version %||% "", call, first = python, download = !dry_run) %||%
    abort_no_python("choose a build", call)
  if (!is.null(index)) plan[c("index", "pypi_would_do")] <- list(index, FALSE)
  plan$packages <- c(plan$packages, packages)
  plan$environment <- environment_path(envname)
  obstacle <- obstacle_to_install(plan$environment, overwrite)
  if (dry_run) plan$warnings <- c(plan$warnings, obstacle[1L])
  print(plan)
  if (dry_run) {
    return(invisible(plan))
  }
  if (!is.null(obstacle)) abort_retorch("setup", obstacle[[1L]], obstacle[-1L], call = call)

  create_environment(plan, python, call)
  install_packages(plan, call)
  installed <- reticulate::virtualenv_python(plan$environment)
  plan$report <- new_report(examine(120, call, list(path = installed, chosen_by = "pt_install()")))
  print(plan$report)
  if (!plan$report$healthy) warn_retorch(paste("Installed, but the doctor says:", plan$report$verdict), "install", call)
  announce_use(installed)
  invisible(plan)
}

default_environment <- function() environment_path("r-retorch")

environment_path <- function(envname) {
  path <- path.expand(if (grepl("[/\\\\]", envname)) envname else file.path(reticulate::virtualenv_root(), envname))
  if (!grepl("^([/\\\\]|[A-Za-z]:)", path)) path <- file.path(getwd(), path)
  normalizePath(path, "/", mustWork = FALSE)
}

usable_python <- function(python, call) {
  check_text(python)
  path <- if (file.exists(python)) path.expand(python) else Sys.which(python)[[1L]]
  if (!nzchar(path)) abort_retorch("setup", sprintf("There is no Python at %s.", python), call = call)
  # Python 2 ends with an error here.
  said <- processx::run(path, c("-c", "import sys; print(*sys.version_info[:2], sep='.')"), error_on_status = FALSE)
  if (!isTRUE(numeric_version(trimws(said$stdout), strict = FALSE) >= "3.10")) {
    abort_retorch("setup", sprintf("%s is not Python 3.10 or newer.", python), call = call)
  }
  path
}

plan_build <- function(build, version, call, ...) {
  plan <- ask_python(
    "plan", build = build, version = version, seconds = 20, r_machine = Sys.info()[["machine"]], ..., call = call
  )
  if (!is.null(plan)) {
    structure(lapply(plan, function(x) if (is.list(x)) as.character(unlist(x)) else x), class = "retorch_plan")
  }
}

#' @export
print.retorch_plan <- function(x, ...) {
  width <- getOption("width")
  writeLines(c(
    hanging("Build    ", paste0(x$build, ". ", x$reason), width),
    hanging("Install  ", paste(x$requirement, "from", if (nzchar(x$index)) mask_private(x$index) else "PyPI"), width),
    hanging("With     ", toString(x$packages), width),
    paste0("Into     ", x$environment),
    unlist(lapply(x$warnings, hanging, label = paste0(cli::col_yellow("!"), " "), width = width))
  ))
  invisible(x)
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
  python <- python %||% reticulate::virtualenv_starter(plan$python)
  if (is.null(python)) {
    abort_retorch(
      "setup", sprintf("No Python %s was found to make the environment from.", plan$python),
      "Install one with `reticulate::install_python()`, or name one with `python =`.",
      call = call
    )
  }
  through_reticulate("make the environment", call, {
    dir.create(plan$environment, recursive = TRUE, showWarnings = FALSE)
    # The mark comes first, so that an interrupted install can be run again.
    writeLines("pt_install() may replace the torch in this environment.", ownership_mark(plan$environment))
    reticulate::virtualenv_create(plan$environment, python = python, packages = FALSE)
  })
}

install_packages <- function(plan, call) {
  install <- function(packages, options = character()) {
    reticulate::virtualenv_install(plan$environment, packages, pip_options = options)
  }
  # Unless forced, pip keeps another build of the same version.
  has_torch <- length(Sys.glob(file.path(plan$environment, c("lib/*", "Lib"), "site-packages", "torch"))) > 0L
  install_torch <- function(index) {
    install(
      plan$requirement, c(if (has_torch) "--force-reinstall", if (nzchar(index)) c("--index-url", shQuote(index)))
    )
  }
  through_reticulate(paste("install", plan$requirement), call, {
    tryCatch(install_torch(plan$index), error = function(error) {
      if (!plan$pypi_would_do) stop(error)
      inform_pypi_instead()
      install_torch("")
    })
  })
  through_reticulate(paste("install", toString(plan$packages)), call, install(plan$packages))
}

through_reticulate <- function(purpose, call, code) {
  problem <- tryCatch(code, error = identity)
  if (inherits(problem, "error")) {
    hint <- "The output above has the reason. If PyTorch's index is out of reach, name a mirror with `index =`."
    abort_retorch("setup", sprintf("Could not %s.", purpose), c(conditionMessage(problem), hint), call = call)
  }
}

inform_pypi_instead <- function() {
  inform_retorch("PyTorch's own index did not serve the CPU build. Taking PyPI's, which is larger, and runs there too.")
}

announce_use <- function(installed) {
  prefer_default_environment()
  chosen <- chosen_python()$path
  if (is.null(chosen) || environment_path(dirname(chosen)) != environment_path(dirname(installed))) {
    command <- sprintf("Sys.setenv(RETICULATE_PYTHON = %s)", encodeString(installed, quote = "\""))
    start <- if (reticulate::py_available()) "restart R and first run" else "run"
    inform_retorch(sprintf("To use this environment, %s `%s`.", start, command))
  }
}
