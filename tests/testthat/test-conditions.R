test_that("every recorded device message gets its class", {
  skip_if_not_installed("jsonlite")
  cases <- jsonlite::read_json(test_path("fixtures", "device-errors.json"))
  # The state of this machine must not show: neither why it has no GPU, nor the fault of the case before.
  errors <- in_fresh_r(
    function(cases, folder) {
      pt_device("cpu")
      raising <- pt_import(reticulate::import_from_path("raising", folder)$`__name__`)
      reticulate::py_run_string("from retorch.devices import availability as a")
      reticulate::py_run_string("a._problems.update(cuda=None, mps=None, xpu=None)")
      sticky <- pt_import("retorch.errors.sticky")
      lapply(cases, function(case) {
        sticky$`_first_fault` <- NULL
        tryCatch(raising$raise_error(case$python_type, case$message), error = identity)
      })
    },
    cases, normalizePath(test_path("python"))
  )
  unavailable <- c("no_gpu_build", "no_driver", "driver_too_old", "no_device", "init_failed")
  for (i in seq_along(cases)) {
    kind <- cases[[i]]$kind
    expected <- c(
      if (kind != "other") kind, if (kind %in% unavailable) "unavailable",
      if (!kind %in% c("other", "shape", "dtype")) "device"
    )
    expect_identical(grep("^retorch_error_", class(errors[[i]]), value = TRUE), sprintf("retorch_error_%s", expected))
    expect_s3_class(errors[[i]], "retorch_error")
    expect_identical(errors[[i]]$python_message, cases[[i]]$message)
    expect_identical(errors[[i]]$restart_needed, cases[[i]]$sticky)
    expect_gt(length(hints_of(errors[[i]])), 0)
  }
})

test_that("real errors get their kind", {
  x <- pt_ones(2, 3)
  expect_error(x$mm(x), class = "retorch_error_shape")
  expect_error(x + pt_ones(4, 4), class = "retorch_error_shape")
  expect_error(x$mm(x$t()$double()), class = "retorch_error_dtype")
  expect_error(pt_zeros(1, dtype = "float65"), class = "retorch_error_dtype")
  expect_error(x$sum(wrong = 1), class = "retorch_error_argument")
  expect_error(nn$Dropout(2), class = "retorch_error_argument")
  expect_error(torch$tensr, "Did you mean `tensor`", class = "retorch_error_argument")
  expect_error(x$sofmax, "Did you mean `softmax`", class = "retorch_error_argument")
  expect_error(pt_import("no_such_module"), "pip install no_such_module", class = "retorch_error_setup")
  expect_error(pt_import(c("a", "b")), class = "retorch_error_argument")
  expect_error(pt_import("sys")$exit(1), class = "retorch_error")
  error <- expect_error(torch$empty(1e15), class = "retorch_error_out_of_memory")
  expect_identical(error$requested_bytes, 4e15)
})

test_that("a missing, cut or foreign file is a file error", {
  path <- withr::local_tempfile()
  expect_error(torch$load(path), class = "retorch_error_file")
  expect_error(torch$save(pt_ones(1), file.path(path, "out of memory", "f.pt")), class = "retorch_error_file")
  torch$save(pt_ones(100), path)
  for (content in list(readBin(path, "raw", 300), raw(), charToRaw("a,b\n1,2\n"), serialize(1, NULL))) {
    writeBin(content, path)
    expect_error(suppressWarnings(torch$load(path)), class = "retorch_error_file")
  }
})

test_that("an error blames the user's call", {
  x <- pt_ones(2, 3)
  blamed <- function(expr) conditionCall(tryCatch(expr, error = identity))
  expect_identical(blamed(x$mm(x)), quote(x$mm(x)))
  expect_identical(blamed(nn$Linear(0.5, 1)), quote(nn$Linear(0.5, 1)))
  expect_identical(blamed(x %*% x), quote(x %*% x))
  expect_identical(blamed(x[9, ]), quote(x[9, ]))
  expect_identical(blamed(x$absent), quote(x$absent))
  expect_identical(blamed(pt_zeros(-1)), quote(pt_zeros(-1)))
  expect_identical(blamed(pt_to(list(x), "tpu")), quote(pt_to(list(x), "tpu")))
  expect_identical(blamed(as.array(pt_to(x, "meta"))), quote(as.array(pt_to(x, "meta"))))
})

test_that("messages hide C++ frames, and keep users' text as text", {
  original <- "bad {x} %s\nException raised from f at /a.cpp:1 (most recent call first):\nframe #0: c10::Error"
  error <- expect_error(raise_in_python("RuntimeError", original), class = "retorch_error")
  expect_identical(headline_of(error), "bad {x} %s")
  expect_identical(error$python_message, original)
  expect_no_match(conditionMessage(error), "frame #")
  expect_match(error$python_traceback, "raise_error")
})

test_that("a mismatch reads as the manual shows", {
  net <- pt_to(nn$Linear(4, 2), "meta")
  x <- pt_ones(3, 4)
  expect_snapshot(net(x), error = TRUE)
})

test_that("Python's warnings are R warnings, every time", {
  for (i in 1:2) expect_warning(nn$MSELoss()(pt_ones(3, 1), pt_ones(3)), "target size", class = "retorch_warning")
  module <- python_module("import warnings", "def both():", "    warnings.warn('first')", "    raise OSError('then')")
  expect_warning(expect_error(module$both(), "then"), "first", class = "retorch_warning")
})

test_that("a reference from another process is stale", {
  revive <- function(x) unserialize(serialize(x, NULL))
  x <- revive(pt_ones(2))
  expect_error(x$shape, class = "retorch_error_stale")
  expect_error(x$sum(), class = "retorch_error_stale")
  expect_error(torch$cat(list(pt_ones(1), x)), class = "retorch_error_stale")
  expect_error(revive(nn$Linear(2, 1))(pt_ones(2)), class = "retorch_error_stale")
  expect_identical(revive(torch)$ones(1)$item(), 1)
})

test_that("after a sticky fault, errors keep naming it", {
  errors <- in_fresh_r(
    function(folder) {
      pt_device("cpu")
      raising <- pt_import(reticulate::import_from_path("raising", folder)$`__name__`)
      fail <- function(message) tryCatch(raising$raise_error("RuntimeError", message), error = identity)
      list(
        fail("CUDA error: device-side assert triggered"),
        fail("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`"),
        fail("CUDA error: an illegal memory access was encountered"),
        tryCatch(pt_ones(2)$view(3), error = identity)
      )
    },
    normalizePath(test_path("python"))
  )
  expect_identical(vapply(errors, `[[`, "", "kind"), c(rep("device_assert", 3), "shape"))
  for (error in errors) {
    expect_match(conditionMessage(error), "device-side assert triggered")
    expect_match(conditionMessage(error), "Restart R")
    expect_true(error$restart_needed)
  }
})
