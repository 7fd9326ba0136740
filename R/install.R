#' Install the right build of PyTorch
#'
#' `pt_install()` chooses the build that suits the driver and the cards, shows its plan, installs into a virtual
#' environment of its own, and proves the result with [pt_doctor()]. It needs only R and, for a GPU, the driver: if the
#' machine has no suitable Python, it downloads one into `tools::R_user_dir("retorch")`.
#'
#' `packages` are installed in the releases that go with that torch, so they never replace it. They come from pip's
#' usual index and from that of torch. Call `pt_install(packages = )` again to add more. A GPU build then stays,
#' unless you name another. It is an error if pip ends with a build that the driver does not run, or that has no code
#' for the card.
#'
#' retorch uses the environment `"r-retorch"` whenever it exists and no other Python is named. Without it, reticulate
#' provides a Python at the first call, and retorch makes the same choice of build for that one. `vignette("gpu")`
#' has the table of builds.
#'
#' An environment that `pt_install()` did not make is left alone, unless `overwrite = TRUE`. Either way only torch and
#' what it needs are replaced, with torchvision and torchaudio if they are there, and other packages stay.
#'
#' @param build `"auto"`, `"cpu"`, a CUDA build such as `"cu126"`, `"xpu"`, a ROCm build such as `"rocm7.2"`, or a
#'   version of torch.
#' @param version A version of torch, such as `"2.7"` or `"2.7.1"`, or bounds as pip reads them, such as
#'   `">=2.7,<2.9"`. By default, the newest that has the build.
#' @param envname The name or path of the virtual environment.
#' @param dry_run Show the plan, and install nothing.
#' @param overwrite Allow a change to an environment that `pt_install()` did not make.
#' @param packages More Python packages to install, such as `"transformers"`.
#' @param index The address of a package index to take torch from, in place of PyTorch's own. `""` is pip's default.
#' @param python The Python to make the environment from. By default, the newest suitable one that reticulate finds,
#'   or else a new one.
#' @return The plan, invisibly: a list of `build`, `requirement`, `index`, `reason`, `python`, `warnings`, `packages`
#'   and `environment`. After an install it also holds the doctor's `report`.
#' @examplesIf pt_is_ready()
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
  is_only_adding <- length(packages) && build == "auto" && is.null(version)
  to_keep <- if (is_only_adding) torch_version_file(environment_path(envname))
  # What another index holds is not known.
  for_python <- if (is.null(index)) settled_python_version(environment_path(envname), python)
  plan <- plan_build(
    build, version %||% "", call, to_keep = to_keep, for_python = for_python, first = python, download = !dry_run
  ) %||% abort_no_python("choose a build", call)
  if (!is.null(index)) plan[c("index", "spare_index", "pypi_would_do")] <- list(index, "", FALSE)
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
  install_packages(plan, is_adding = length(packages) > 0L, call)
  installed <- reticulate::virtualenv_python(plan$environment)
  plan$report <- new_report(examine(120, call, list(path = installed, chosen_by = "pt_install()")))
  print(plan$report)
  if (!plan$report$healthy) warn_retorch(paste("Installed, but the doctor says:", plan$report$verdict), "install", call)
  announce_use(installed)
  invisible(plan)
}

plan_build <- function(build, version, call, ...) {
  plan <- ask_python("plan", build = build, version = version, r_machine = Sys.info()[["machine"]], ..., call = call)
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

install_packages <- function(plan, is_adding, call) {
  files <- file.path(withr::local_tempdir(), c("request.json", "reply.json"))
  wanted <- plan[c("build", "requirement", "index", "spare_index", "reason", "pypi_would_do")]
  wanted$packages <- I(plan$packages)
  processx::run(
    reticulate::virtualenv_python(plan$environment),
    write_request(list(task = "install", plan = wanted, is_adding = is_adding), files),
    echo = TRUE, stderr_to_stdout = TRUE, error_on_status = FALSE, encoding = "UTF-8", cleanup_tree = TRUE,
    windows_hide_window = TRUE
  )
  if (!file.exists(files[[2L]])) {
    abort_retorch("setup", "The install ended early.", "The output above has the reason.", call = call)
  }
  read_reply(files, call)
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
