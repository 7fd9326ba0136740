quietly <- function(code) {
  utils::capture.output(value <- code)
  value
}

# A PATH on which nvidia-smi reports one card.
path_with_card <- function(driver, capability, env = parent.frame()) {
  folder <- withr::local_tempdir(.local_envir = env)
  row <- sprintf("echo 'GPU-1, %s, 5120, 5000, 120, 0, %s, A card'", driver, capability)
  writeLines(c("#!/bin/sh", row), file.path(folder, "nvidia-smi"))
  Sys.chmod(file.path(folder, "nvidia-smi"))
  paste(folder, Sys.getenv("PATH"), sep = ":")
}

test_that("a dry run shows the plan and makes nothing", {
  target <- withr::local_tempfile()
  expect_output(plan <- pt_install("cpu", "2.7", envname = target, dry_run = TRUE), "torch==2.7.*", fixed = TRUE)
  expect_identical(plan$environment, target)
  expect_false(file.exists(target))
})

test_that("pt_install() and the py_require() route make the same choice", {
  skip_if(Sys.info()[["sysname"]] != "Linux" || pt_cuda_available())
  seen <- in_fresh_r(
    function() {
      plan <- pt_install(dry_run = TRUE)
      choice <- retorch:::managed_choice(download = FALSE, NULL)
      reticulate::py_require("torch==2.7.1")
      pinned <- retorch:::managed_choice(download = FALSE, NULL)
      reticulate::py_require(c("torch>=2.6", "torch<2.10", "torch!=2.9.*"), action = "set")
      list(plan = plan, choice = choice, pinned = pinned, bounded = retorch:::managed_choice(download = FALSE, NULL))
    },
    env = c(PATH = path_with_card("580.95.05", "6.1"))
  )
  expect_identical(c(seen$plan$build, seen$plan$requirement), c("cu126", "torch>=2.6,<2.15"))
  expect_identical(c(seen$choice$backend, seen$choice$requirement), c("cu126", "torch>=2.6,<2.15"))
  expect_null(seen$pinned$requirement)
  expect_identical(c(seen$bounded$backend, seen$bounded$python), c("cu126", ">=3.10,<3.14"))
})

test_that("the choice of build and of Python reaches uv", {
  skip_if(Sys.info()[["sysname"]] != "Linux" || pt_cuda_available())
  uv <- file.path(withr::local_tempdir(), "uv")
  pythons <- data.frame(version = paste0("3.", c(17, 15, 12), ".0"), variant = "default", implementation = "cpython")
  pythons[c("symlink", "path", "url")] <- list(NA, NA, "")
  pythons$version_parts <- data.frame(major = 3, minor = c(17, 15, 12), patch = 0)
  script <- c(
    "#!/bin/sh",
    sprintf("[ \"$1\" = tool ] || [ \"$1\" = run ] || { echo '%s'; exit; }", jsonlite::toJSON(pythons, na = "null")),
    "echo \"$UV_TORCH_BACKEND $*\" >> \"$0.log\"; exit 1"
  )
  writeLines(script, uv)
  Sys.chmod(uv)
  error <- in_fresh_r(
    function() tryCatch(pt_device(), error = identity),
    env = c(PATH = path_with_card("570.86.16", "12.0"), RETICULATE_PYTHON = "managed", RETICULATE_UV = uv)
  )
  expect_s3_class(error, "retorch_error_setup")
  expect_match(readLines(paste0(uv, ".log"))[[1]], "^cu128 .*--python 3.12.0 .*--with torch>=2.7,<2.12")
})

test_that("a user's own environment or folder is left alone", {
  skip_on_os("windows")
  own <- withr::local_tempdir()
  writeLines("data", file.path(own, "results.csv"))
  expect_error(
    quietly(pt_install("cpu", envname = own, overwrite = TRUE)), "not a virtual", class = "retorch_error_setup"
  )
  system2(reticulate::py_exe(), c("-m", "venv", "--without-pip", shQuote(own)))
  before <- dir(own, recursive = TRUE)
  expect_error(quietly(pt_install("cpu", envname = own)), "overwrite = TRUE", class = "retorch_error_setup")
  expect_match(quietly(pt_install("cpu", envname = own, dry_run = TRUE))$warnings, "your own environment")
  expect_identical(dir(own, recursive = TRUE), before)
})

test_that("bad wishes are refused before anything is made", {
  calls <- alist(
    pt_install("cuda"), pt_install(NA), pt_install("2.4"), pt_install(version = 2.7), pt_install(dry_run = "yes"),
    pt_install(packages = "--user"), pt_install(packages = "torch==2.1"), pt_install(index = 1)
  )
  for (call in calls) expect_error(eval(call), class = "retorch_error_argument")
})

test_that("a real install is proved, and then used", {
  version <- Sys.getenv("RETORCH_INSTALL_VERSION", NA)
  skip_if(is.na(version), "downloads torch: run make test-pt-install")
  # reticulate has put this process's Python, and so its libtorch, on the library path.
  env <- c(RETICULATE_VIRTUALENV_ROOT = withr::local_tempdir(), LD_LIBRARY_PATH = "")
  plan <- in_fresh_r(
    function(version, python) pt_install("cpu", if (nzchar(version)) version, python = python),
    version, Sys.getenv("RETORCH_INSTALL_PYTHON", reticulate::py_exe()),
    env = env
  )
  expect_true(plan$report$healthy)
  used <- in_fresh_r(
    function() {
      Sys.unsetenv(c("RETICULATE_PYTHON", "VIRTUAL_ENV"))
      list(as.vector(pt_ones(2) + 1), pt_doctor()$facts$python[c("path", "chosen_by")])
    },
    env = env
  )
  expect_identical(
    used, list(c(2, 2), list(path = file.path(plan$environment, "bin/python"), chosen_by = "pt_install()"))
  )
})

test_that("a provided build is warned of only if it cannot use the card", {
  skip_if(Sys.info()[["sysname"]] != "Linux" || torch$backends$cuda$is_built())
  # Python keeps a copy of the variables.
  environ <- reticulate::import("os", convert = FALSE)$environ
  path <- Sys.getenv("PATH")
  with_card <- path_with_card("580.95.05", "8.9")
  environ$update(PATH = with_card)
  withr::defer(environ$update(PATH = path))
  version <- reticulate::import("torch.version")
  withr::defer(reticulate::py_set_attr(version, "cuda", NULL))
  expect_warning(check_planned_build(NULL, "cu130"), "cpu build .* cannot use", class = "retorch_warning_install")
  expect_no_warning(check_planned_build(NULL, "cpu"))
  version$cuda <- "13.4"
  expect_no_warning(check_planned_build(NULL, "cu130"))
  version$cuda <- "14.0"
  expect_warning(check_planned_build(NULL, "cu130"), "driver for CUDA 14, and this is 580.95.05")
})

test_that("a Python that the build has no wheel for is refused before anything is made", {
  skip_on_os("mac")
  target <- withr::local_tempfile()
  local_mocked_bindings(python_version = function(path) "3.14")
  expect_error(
    pt_install("cpu", "<2.9", envname = target, python = reticulate::py_exe()),
    "needs Python >=3.10,<3.14", class = "retorch_error_setup"
  )
  expect_false(file.exists(target))
})

test_that("a new environment stays out of OneDrive, and one that is there is still used", {
  user <- normalizePath(withr::local_tempdir(), "/")
  documents <- file.path(user, "OneDrive - A Firm", "Documents", ".virtualenvs")
  local_mocked_bindings(virtualenv_root = function() documents, .package = "reticulate")
  withr::local_envvar(USERPROFILE = user, WORKON_HOME = NA, RETICULATE_VIRTUALENV_ROOT = NA)
  expect_identical(default_environment(), file.path(user, ".virtualenvs", "r-retorch"))
  dir.create(file.path(documents, "r-retorch"), recursive = TRUE)
  expect_identical(default_environment(), file.path(documents, "r-retorch"))
})

test_that("a Python is provided where there is none, or none that can make an environment", {
  skip_on_os("windows")
  withr::local_envvar(R_USER_DATA_DIR = file.path(withr::local_tempdir(), "my data"), `_R_CHECK_PACKAGE_NAME_` = NA)
  starters <- c("/home/x/.cache/R/reticulate/uv/python/bin/python3", Sys.which("false"))
  made_from <- downloads <- NULL
  local_mocked_bindings(
    .package = "reticulate",
    virtualenv_starter = function(...) data.frame(path = starters),
    virtualenv_create = function(envname, python, ...) {
      made_from <<- c(made_from, python)
      if (basename(python) == "false") stop("no ensurepip")
    },
    uv_run_tool = function(tool, args) {
      downloads <<- c(downloads, tool)
      folder <- paste0(args[[which(args == "--install-dir") + 1L]], "/cpython-3.12.9-linux/bin")
      system(sprintf("mkdir -p %s && touch %s/python3", folder, folder))
    }
  )
  create <- function() create_environment(list(environment = withr::local_tempfile(), python = ">=3.10"), NULL, NULL)
  expect_message(expect_message(create(), "cannot make an environment"), "Installing Python 3.12")
  starters <- starters[1]
  expect_no_message(create())
  provided <- file.path(tools::R_user_dir("retorch"), "python/cpython-3.12.9-linux/bin/python3")
  expect_identical(unname(made_from), c(Sys.which("false")[[1]], provided, provided))
  expect_identical(downloads, "uv")
})

test_that("adding a package keeps a GPU build, also on a machine that would not choose it", {
  skip_on_os("mac")
  environment <- withr::local_tempdir()
  folder <- file.path(environment, "lib", "python3.12", "site-packages", "torch")
  dir.create(folder, recursive = TRUE)
  writeLines("__version__ = '2.9.1+rocm6.4'", file.path(folder, "version.py"))
  plan <- function(...) quietly(pt_install(..., envname = environment, dry_run = TRUE))[c("build", "requirement")]
  expect_identical(plan(packages = "timm"), list(build = "rocm6.4", requirement = "torch==2.9.1"))
  expect_identical(plan("cpu", packages = "timm")$build, "cpu")
  # The matrix has no such release of this build.
  writeLines("__version__ = '2.20.0+cu126'", file.path(folder, "version.py"))
  expect_identical(plan(packages = "timm"), list(build = "cu126", requirement = "torch==2.20.0"))
})
