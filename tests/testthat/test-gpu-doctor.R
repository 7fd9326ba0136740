doctor_with <- function(...) in_fresh_r(function() pt_doctor(), env = c(...))

test_that("the doctor proves a real card", {
  skip_without_gpu()
  report <- doctor_with()
  record_snapshot(report, "healthy")
  expect_true(report$healthy)
  expect_match(report$device, "^cuda:")
  expect_match(report$verdict, pt_devices()$name[[1]], fixed = TRUE)
  expect_match(evidence_of(report, "cards"), paste("capability", pt_devices()$capability[[1]]), fixed = TRUE)
  expect_match(evidence_of(report, "training"), report$device, fixed = TRUE)
})

test_that("nvidia-smi tells what NVML tells", {
  skip_without_gpu()
  skip_if(Sys.which("nvidia-smi") == "")
  nvidia <- pt_import("retorch.devices.nvidia")
  facts <- function(report) {
    card <- report$cards[[1]]
    list(report$driver, card$name, card$uuid, card$capability, round(card$total_bytes / 2^30))
  }
  expect_identical(facts(nvidia$from_smi(30)), facts(nvidia$read()))
})

test_that("the doctor names what hides a real card", {
  skip_without_gpu()
  for (case in list(c("", "hidden_devices"), c("99", "bad_visible_devices"), c("0,0", "bad_visible_devices"))) {
    report <- doctor_with(CUDA_VISIBLE_DEVICES = case[[1]])
    record_snapshot(report, paste0("visible-", case[[1]]))
    expect_identical(report$cause, case[[2]])
  }
})

test_that("the doctor sees what is wrong with this R process alone", {
  skip_without_gpu()
  late <- in_fresh_r(function() {
    pt_ones(1, device = "cuda")
    Sys.setenv(CUDA_VISIBLE_DEVICES = "")
    pt_doctor()
  })
  record_snapshot(late, "too-late")
  expect_identical(late$cause, "set_too_late")
  ruined <- in_fresh_r(function() {
    try(nn$functional$cross_entropy(pt_randn(2, 3, device = "cuda"), c(0, 3))$item(), silent = TRUE)
    pt_doctor()
  })
  record_snapshot(ruined, "earlier-fault")
  expect_identical(ruined$cause, "earlier_fault")
})

test_that("the doctor names a compatibility library that is older than the driver", {
  skip_without_gpu()
  compat <- sub(".*libcuda[.]so[.]", "", Sys.glob("/usr/local/cuda/compat/libcuda.so.*.*"))
  driver <- pt_import("retorch.devices.nvidia")$read()$driver
  skip_if(length(compat) != 1 || numeric_version(compat) >= driver, "needs an older cuda-compat")
  report <- doctor_with(LD_LIBRARY_PATH = "/usr/local/cuda/compat")
  record_snapshot(report, "compat")
  expect_identical(report$cause, "error_803")
  expect_match(report$checks$fix[[1]], "compat off LD_LIBRARY_PATH")
})

test_that("the doctor names a toolkit's stub that shadows the driver", {
  skip_without_gpu()
  stub <- Sys.glob("/usr/local/cuda/lib64/stubs/libcuda.so")
  skip_if(length(stub) == 0, "needs a CUDA toolkit")
  folder <- withr::local_tempdir()
  file.symlink(stub, file.path(folder, "libcuda.so.1"))
  report <- doctor_with(LD_LIBRARY_PATH = folder)
  record_snapshot(report, "stub")
  expect_identical(report$cause, "shadowed_libcuda")
})
