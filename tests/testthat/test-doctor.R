# A PYTHONPATH on which `import torch` runs `code`.
torch_that <- function(code, env = parent.frame()) {
  folder <- withr::local_tempdir(.local_envir = env)
  dir.create(file.path(folder, "torch"))
  writeLines(code, file.path(folder, "torch", "__init__.py"))
  folder
}

test_that("a healthy report proves the device, fits a screen, and starts no Python", {
  seen <- in_fresh_r(function() {
    set.seed(1)
    list(report = pt_doctor(), started = reticulate::py_available(), next_number = runif(1))
  })
  report <- seen$report
  expect_false(seen$started)
  expect_identical(seen$next_number, withr::with_seed(1, runif(1)))
  expect_true(report$healthy)
  expect_named(report$checks, c("id", "status", "evidence", "fix"))
  expect_contains(report$checks$id, c("r", "python", "torch", "driver", "toolkits", "kernel", "round_trip", "training"))
  expect_match(evidence_of(report, "torch"), torch$`__version__`, fixed = TRUE)
  expect_lte(length(format(report, width = 80)), 24)
})

test_that("a running Python is probed too, and left as it was", {
  pt_seed(1)
  expected <- as.array(pt_randn(2))
  pt_seed(1)
  report <- with(torch$inference_mode(), pt_doctor())
  expect_identical(report$checks$status[report$checks$id == "session"], "ok")
  expect_identical(as.array(pt_randn(2)), expected)
})

test_that("a missing Python is named, with or without another to ask", {
  for (path in c(Sys.getenv("PATH"), withr::local_tempdir())) {
    report <- in_fresh_r(
      function(path) withr::with_envvar(c(PATH = path, RETICULATE_PYTHON = "/no/such/python"), pt_doctor()),
      path
    )
    expect_identical(report$cause, "no_python")
    expect_match(report$checks$evidence[[1]], "/no/such/python", fixed = TRUE)
    expect_match(format(report), "RETICULATE_PYTHON = \"managed\"", all = FALSE)
  }
})

test_that("an import that aborts, fails or hangs is survived and named", {
  skip_on_os("windows")
  faults <- c(import_aborts = "import os; os.abort()", shadowed_module = "1 / 0", import_hangs = "while True: pass")
  for (cause in names(faults)) {
    env <- c(PYTHONPATH = torch_that(faults[[cause]]))
    limit <- if (cause == "import_hangs") 4 else 60
    expect_identical(in_fresh_r(function(limit) pt_doctor(timeout = limit), limit, env = env)$cause, cause)
  }
})

test_that("a ./venv without torch is named as the reason for the choice", {
  skip_on_os("windows")
  project <- withr::local_tempdir()
  system2(reticulate::py_exe(), c("-m", "venv", "--without-pip", shQuote(file.path(project, "venv"))))
  report <- in_fresh_r(
    function(project) {
      Sys.unsetenv(c("RETICULATE_PYTHON", "VIRTUAL_ENV", "PYTHON_SESSION_INITIALIZED"))
      setwd(project)
      pt_doctor()
    },
    project
  )
  expect_identical(report$checks$id[[1]], "python")
  expect_match(report$checks$evidence[[1]], "venv/bin/python, chosen by './venv' existing", fixed = TRUE)
})

test_that("a snapshot is private, and gives the same diagnosis", {
  path <- withr::local_tempfile(fileext = ".json")
  home <- withr::local_tempdir()
  uuid <- "GPU-01234567-89ab-cdef-0123-456789abcdef"
  env <- c(HOME = home, PYTHONPATH = file.path(home, "code"), API_TOKEN = "hunter2", ROCR_VISIBLE_DEVICES = uuid)
  report <- in_fresh_r(
    function(path) {
      report <- pt_doctor()
      pt_snapshot(path, report)
      report
    },
    path,
    env = env
  )
  for (private in c(home, "hunter2", "API_TOKEN", uuid)) expect_no_match(readLines(path), private, fixed = TRUE)
  expect_identical(jsonlite::read_json(path)$variables$PYTHONPATH, "~/code")
  expect_identical(nrow(withr::with_envvar(env, pt_compare(report, path))), 0L)
  user <- Sys.info()[["user"]]
  expect_identical(mask_private(sprintf("/scratch/%s_lab/of-%s/x", user, user)), "/scratch/<user>_lab/of-<user>/x")
  expect_identical(pt_doctor(path)$checks[c("id", "status")], report$checks[c("id", "status")])
})

test_that("another machine's snapshot is diagnosed", {
  local_reproducible_output(width = 100)
  expect_snapshot(pt_doctor(snapshot_fixture("driver-470")))
  expect_snapshot(pt_compare(snapshot_fixture("rstudio-fails"), snapshot_fixture("terminal-works")))
})

test_that("bad files and arguments are classed errors", {
  damaged <- withr::local_tempfile(lines = readLines(snapshot_fixture("no-gpu"), 5))
  expect_error(pt_doctor(damaged), "not whole JSON", class = "retorch_error_file")
  expect_error(pt_compare(damaged, damaged), class = "retorch_error_file")
  expect_error(pt_doctor(tempdir()), class = "retorch_error_file")
  expect_error(pt_snapshot(file.path(tempfile(), "s.json")), "no folder", class = "retorch_error_file")
  for (call in alist(pt_doctor(1), pt_doctor(timeout = NA), pt_snapshot(tempfile(), 1), pt_compare(list()))) {
    expect_error(eval(call), class = "retorch_error_argument")
  }
})

test_that("this R is set beside a clean one from the login shell", {
  skip_on_os("windows")
  home <- withr::local_tempdir()
  writeLines(paste0("export RETICULATE_PYTHON=", shQuote(Sys.getenv("RETICULATE_PYTHON"))), file.path(home, ".profile"))
  differences <- in_fresh_r(function() pt_compare(), env = c(HOME = home, SHELL = "/bin/sh", CUDA_VISIBLE_DEVICES = ""))
  expect_identical(unlist(differences[1, 1:3]), c(what = "CUDA_VISIBLE_DEVICES", x = "\"\"", y = "(not set)"))
  expect_false("Python" %in% differences$what)
})

test_that("the faults of Windows and macOS are named, with a command for each shell", {
  local_reproducible_output(width = 100)
  names <- c("windows-cpu-wheel", "windows-no-cpp-runtime", "windows-rstudio-runtime", "windows-spilling")
  for (name in c(names, "apple-second-openmp")) {
    lines <- format(pt_doctor(snapshot_fixture(name)))
    expect_snapshot(writeLines(lines[seq_len(which(lines == "")[[1]] - 1L)]))
  }
})

test_that("RStudio Server is told from the desktop's", {
  front_end_in <- function(mode) {
    withr::local_envvar(RSTUDIO_PROGRAM_MODE = mode, POSITRON = NA)
    front_end("RStudio")
  }
  expect_identical(c(front_end_in("server"), front_end_in("desktop")), c("RStudio Server", "RStudio"))
})

test_that("the probe meets the OpenMP that this R has loaded, and names the clash", {
  own <- grep("/lib(omp|iomp5)[.]so", test_module("retorch.libraries")$loaded(), value = TRUE)
  skip_if(!length(own), "this torch does not use LLVM's OpenMP")
  # Under another name, the loader takes it for another library, as it does R's and torch's on macOS.
  bytes <- readBin(own[[1]], "raw", file.size(own[[1]]))
  for (place in grepRaw("libomp.so", bytes, fixed = TRUE, all = TRUE)) bytes[[place + 8L]] <- charToRaw("x")
  copy <- file.path(withr::local_tempdir(), "libomp.sx")
  writeBin(bytes, copy)
  report <- callr::r(
    function(copy) {
      dyn.load(copy)
      retorch::pt_doctor()
    },
    list(copy),
    env = c(callr::rcmd_safe_env(), KMP_DUPLICATE_LIB_OK = "FALSE")
  )
  expect_identical(report$cause, "second_openmp")
})
