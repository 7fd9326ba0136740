setup_error <- function(..., before = NULL) {
  in_fresh_r(
    function(before) {
      eval(before)
      lapply(1:2, function(i) tryCatch(torch$ones(1), error = identity))
    },
    before,
    env = c(...)
  )
}

expect_setup_error <- function(errors, pattern) {
  for (error in errors) {
    expect_s3_class(error, "retorch_error_setup")
    expect_match(conditionMessage(error), pattern)
    expect_match(conditionMessage(error), error$python, fixed = TRUE)
  }
}

# A folder that holds a stand-in for the Python package torch.
fake_torch <- function(code, env = parent.frame()) {
  folder <- withr::local_tempdir(.local_envir = env)
  dir.create(file.path(folder, "torch"))
  writeLines(code, file.path(folder, "torch", "__init__.py"))
  bquote(reticulate::import("sys", convert = FALSE)$path$insert(0L, .(folder)))
}

test_that("loading the package starts nothing and says nothing", {
  result <- callr::r(function() {
    said <- utils::capture.output(library(retorch), type = "message")
    utils::capture.output(print(torch), utils::str(nn))
    list(said, reticulate::py_available(), reticulate::py_require()$packages)
  })
  expect_identical(result[1:2], list(character(), FALSE))
  expect_contains(result[[3]], "torch>=2.6")
})

test_that("a Python without torch is named, with the command that mends it", {
  skip_on_os("windows")
  venv <- withr::local_tempdir()
  system2(reticulate::py_exe(), c("-m", "venv", "--without-pip", shQuote(venv)))
  errors <- setup_error(RETICULATE_PYTHON = file.path(venv, "bin", "python"))
  expect_setup_error(errors, "-m pip install torch")
  expect_match(errors[[1]]$python, basename(venv), fixed = TRUE)
  expect_match(conditionMessage(errors[[1]]), "chosen by RETICULATE_PYTHON")
})

test_that("a Python that is not there is a setup error", {
  errors <- setup_error(RETICULATE_PYTHON = "/no/such/python")
  expect_s3_class(errors[[2]], "retorch_error_setup")
  expect_match(conditionMessage(errors[[2]]), "/no/such/python", fixed = TRUE)
})

test_that("an old or broken torch is a setup error", {
  expect_setup_error(setup_error(before = fake_torch("__version__ = '2.5.1+cu121'")), "2.5.1.*--upgrade torch")
  expect_setup_error(setup_error(before = fake_torch("raise OSError('libfoo.so is gone')")), "libfoo.so is gone")
})

test_that("the R package torch, with its own libtorch, is a setup error", {
  skip_on_os(c("windows", "mac"))
  # Any shared library will do as the other libtorch.
  library <- file.path(withr::local_tempdir(), "libtorch_cpu.so")
  file.copy(system.file("libs", "splines.so", package = "splines"), library)
  packages <- install_test_package("torch", sprintf(".onLoad <- function(...) dyn.load(%s)", deparse(library)))
  errors <- setup_error(before = bquote(loadNamespace(.("torch"), lib.loc = .(packages))))
  expect_setup_error(errors, "R package torch has loaded its own libtorch")
  expect_match(conditionMessage(errors[[1]]), library, fixed = TRUE)
})
