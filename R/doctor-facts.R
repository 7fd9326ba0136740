# The facts that only R knows. inst/python/retorch/doctor/snapshot.py has the format.

# A snapshot holds these variables and no others.
listed_variables <- c(
  "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_LAUNCH_BLOCKING", "NVIDIA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
  "ROCR_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "RETICULATE_PYTHON",
  "RETICULATE_PYTHON_ENV", "RETICULATE_PYTHON_FALLBACK", "RETICULATE_USE_MANAGED_VENV", "VIRTUAL_ENV", "CONDA_PREFIX",
  "PYTHONPATH", "PYTHONHOME", "UV_TORCH_BACKEND", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF",
  "KMP_DUPLICATE_LIB_OK", "MKL_THREADING_LAYER"
)

# The report on this machine, as Python gives it.
examine <- function(timeout, call, python = chosen_python()) {
  folder <- withr::local_tempdir()
  facts <- r_facts(python)
  probe <- prepare_probe(facts, folder, call)
  # chosen_python() takes a named Python on trust. Whether reticulate accepts it is seen while the probe runs.
  refusal <- NULL
  is_on_trust <- identical(python$chosen_by, "RETICULATE_PYTHON") && is.null(python$running)
  reply <- ask_python(
    "gather",
    facts = facts, probe_command = as.list(probe$command), folder = folder, seconds = timeout,
    first = python$path, limit = 2 * timeout + 30, env = probe$env, call = call,
    meanwhile = if (is_on_trust) refusal <- discover_python()$problem
  )
  if (is.null(reply)) {
    return(report_without_python(facts))
  }
  if (!is.null(refusal)) {
    reply$facts$python$problem <- refusal
    return(ask_python("diagnose", facts = reply$facts, call = call))
  }
  # What killed or froze the child would do the same here.
  fresh <- reply$facts$probe
  if (isTRUE(python$running) && fresh$stage == "done" && !reply$facts$driver$hung && !facts$r$torch_package) {
    reply$facts$session_probe <- probe_in_session(folder)
    reply <- ask_python("diagnose", facts = reply$facts, call = call)
  }
  reply
}

r_facts <- function(python) {
  variables <- Sys.getenv(listed_variables, unset = NA)
  late <- setdiff(path_entries(variables[["LD_LIBRARY_PATH"]]), path_entries(library_path_at_start()))
  variables[["LD_LIBRARY_PATH"]] <- library_path_at_start()
  # reticulate leaves an empty one behind.
  if (identical(variables[["PYTHONPATH"]], "")) variables[["PYTHONPATH"]] <- NA
  list(
    format = "retorch-snapshot", version = 1L,
    r = list(
      version = format(getRversion()), front_end = front_end(), retorch = getNamespaceVersion("retorch")[[1]],
      reticulate = getNamespaceVersion("reticulate")[[1]], blas = extSoftVersion()[["BLAS"]],
      torch_package = r_torch_loaded(), libraries = as.list(loaded_libraries()), late_library_path = as.list(late),
      openmp = openmp_of_r(), virtualenv_roots = as.list(virtualenv_roots())
    ),
    variables = as.list(variables[!is.na(variables)]), python = python,
    system = list(os = Sys.info()[["sysname"]], machine = Sys.info()[["machine"]])
  )
}

front_end <- function(gui = .Platform$GUI) {
  console <- if (nzchar(Sys.getenv("POSITRON"))) "Positron" else gui
  if (console == "RStudio" && Sys.getenv("RSTUDIO_PROGRAM_MODE") == "server") {
    return("RStudio Server")
  }
  if (console %in% c("RStudio", "Positron", "Rgui", "AQUA")) {
    return(sub("AQUA", "R.app", console))
  }
  if (isTRUE(getOption("knitr.in.progress"))) "knitr" else if (interactive()) "a terminal" else "Rscript"
}

# The loader reads the variable once, so that a later Sys.setenv(), or .Renviron, has no effect on this process.
library_path_at_start <- function() {
  if (!file.exists("/proc/self/environ")) {
    return(Sys.getenv("LD_LIBRARY_PATH", NA))
  }
  bytes <- readBin("/proc/self/environ", "raw", 2^21)
  entries <- readBin(bytes, "character", sum(bytes == 0))
  sub("^LD_LIBRARY_PATH=", "", entries[grepl("^LD_LIBRARY_PATH=", entries, useBytes = TRUE)][1L])
}

path_entries <- function(path) setdiff(strsplit(as.character(path), ":", fixed = TRUE)[[1]], c(NA, "NA", ""))

# Those of which a second copy can break PyTorch.
loaded_libraries <- function() {
  paths <- if (.Platform$OS.type == "windows") {
    chartr("\\", "/", ps::ps_shared_libs()$path)
  } else if (file.exists("/proc/self/maps")) {
    readLines("/proc/self/maps", warn = FALSE)
  } else if (file.exists("/usr/sbin/lsof")) {
    said <- processx::run("/usr/sbin/lsof", c("-b", "-Fn", "-p", Sys.getpid()), error_on_status = FALSE, timeout = 20)
    strsplit(said$stdout, "\n", fixed = TRUE)[[1L]]
  }
  pattern <- "/lib(cuda|stdc\\+\\+|gomp|omp|iomp5|torch_cpu|R?blas|openblas\\w*|mkl_rt)[.-][^/]*$|/(?i:msvcp140.dll)$"
  paths <- grep(pattern, paths, value = TRUE, perl = TRUE, useBytes = TRUE)
  unique(if (.Platform$OS.type == "windows") paths else sub("^[^/]*", "", paths, useBytes = TRUE))
}

# CRAN's R for macOS brings one, for the packages that use it.
openmp_of_r <- function() {
  path <- file.path(R.home("lib"), "libomp.dylib")
  if (file.exists(path)) normalizePath(path) else ""
}

# The command and variables for a fresh R that is as like this one as matters.
prepare_probe <- function(facts, folder, call) {
  python <- facts$python
  settings <- list(
    helper = helper_folder(), challenge = file.path(folder, "challenge.json"), record = file.path(folder, "probe.json"),
    libraries = unlist(facts$r$libraries)
  )
  # A libtorch, and what came with it, is for the probe to load in its own order, or not at all.
  if (reticulate::py_available() || facts$r$torch_package) {
    settings$libraries <- grep("libstdc[+]{2}|msvcp140", settings$libraries, ignore.case = TRUE, value = TRUE)
  }
  env <- c(
    callr::rcmd_safe_env(),
    R_LIBS = paste(.libPaths(), collapse = .Platform$path.sep), RETICULATE_PYTHON = python$path %||% "managed",
    RETICULATE_CHECK_REQUIRED_PACKAGES = "false", LD_LIBRARY_PATH = facts$variables$LD_LIBRARY_PATH %||% ""
  )
  if (is.null(python$path) && is.null(python$problem)) {
    choice <- tryCatch(managed_choice(download = FALSE, call), retorch_error = function(error) NULL)
    settings$requirements <- reticulate::py_require()[c("packages", "python_version", "exclude_newer")]
    settings$requirements$packages <- c(settings$requirements$packages, choice$requirement)
    settings$requirements["python_version"] <- list(c(settings$requirements$python_version, choice$python))
    settings$pypi_would_do <- choice$pypi_would_do
    env <- c(env, UV_TORCH_BACKEND = choice$backend)
  }
  write_challenge(settings$challenge)
  saveRDS(settings, file.path(folder, "settings.rds"))
  script <- system.file("doctor", "probe.R", package = "retorch")
  list(
    command = if (is.null(python$problem)) c(rscript(), "--vanilla", script, file.path(folder, "settings.rds")),
    env = env
  )
}

rscript <- function() file.path(R.home("bin"), if (.Platform$OS.type == "windows") "Rscript.exe" else "Rscript")

# Whole numbers, whose product is exact in any precision. R multiplies them without BLAS, which may be the culprit.
write_challenge <- function(path) {
  left <- outer(1:64, 1:48, function(i, j) (i * i + 3 * j) %% 17 - 8)
  right <- outer(1:48, 1:32, function(i, j) (5 * i + j * j) %% 13 - 6)
  product <- withr::with_options(list(matprod = "internal"), left %*% right)
  jsonlite::write_json(list(left = left, right = right, product = product), path)
}

probe_in_session <- function(folder) {
  record <- file.path(folder, "session.json")
  add_helper_to_path()
  reticulate::import("retorch.doctor.probe")$main(file.path(folder, "challenge.json"), record, in_session = TRUE)
  jsonlite::read_json(record)
}

# The rules are written in Python, so this one case is R's.
report_without_python <- function(facts) {
  is_pending <- identical(facts$python$chosen_by, managed_by_reticulate)
  if (is_pending) {
    facts$probe <- list(stage = "done", problem = "no_python")
  } else {
    facts$python$problem <- facts$python$problem %||% paste(facts$python$path, "does not run")
  }
  finding <- list(
    cause = if (is_pending) "not_downloaded" else "no_python", topic = "python",
    status = if (is_pending) "note" else "fail",
    evidence = paste("There is no Python to use:", facts$python$problem %||% "reticulate has yet to download one."),
    words = "Let reticulate provide one with PyTorch, and then ask the doctor again:",
    command = "Sys.setenv(RETICULATE_PYTHON = \"managed\"); pt_device()", command_for_cmd = ""
  )
  list(
    verdict = if (is_pending) "PyTorch is not installed yet." else "PyTorch does not work.", healthy = is_pending,
    cause = if (!is_pending) finding$cause, findings = list(finding), facts = facts,
    checks = list(
      id = c("python", "r"), status = c(finding$status, "ok"),
      evidence = c(finding$evidence, paste("R", facts$r$version, "in", facts$r$front_end)),
      fix = c(paste(finding$words, finding$command, sep = "\n"), "")
    )
  )
}
