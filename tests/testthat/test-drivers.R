# A real CUDA build of PyTorch over a mock driver. tools/test-drivers sets both up.
drivers <- list(
  "no driver" = list(kind = "no_driver", says = "No NVIDIA driver"),
  "an old driver" = list(env = c(MOCK_CUDA_VERSION = "11040"), kind = "driver_too_old", says = "supports CUDA 11.4"),
  "no card" = list(env = c(MOCK_CUDA_INIT = "100"), kind = "no_device", says = "No GPU is visible"),
  "hidden cards" = list(env = c(CUDA_VISIBLE_DEVICES = "-1"), kind = "no_device", says = "CUDA_VISIBLE_DEVICES is"),
  "error 803" = list(env = c(MOCK_CUDA_INIT = "803"), kind = "init_failed", says = "Error 803.*Reboot"),
  "error 804" = list(env = c(MOCK_CUDA_INIT = "804"), kind = "init_failed", says = "Error 804.*compat"),
  "error 999" = list(env = c(MOCK_CUDA_INIT = "999"), kind = "init_failed", says = "unknown error.*nvidia_uvm")
)

for (name in names(drivers)) {
  test_that(paste("with", name, "every request for a GPU gives that cause"), {
    mock <- Sys.getenv("RETORCH_MOCK_DRIVER")
    skip_if(mock == "", "needs a CUDA build: run make test-drivers")
    driver <- drivers[[name]]
    skip_if(is.null(driver$env) && nzchar(Sys.which("nvidia-smi")), "this machine has a driver")
    env <- c(RETICULATE_PYTHON = Sys.getenv("RETORCH_CUDA_PYTHON"), driver$env)
    if (!is.null(driver$env)) env[["LD_LIBRARY_PATH"]] <- mock
    for (is_asked_first in c(FALSE, TRUE)) {
      seen <- in_fresh_r(
        function(routes, is_asked_first) {
          if (is_asked_first) suppressWarnings(torch$cuda$is_available())
          errors <- lapply(routes, function(route) tryCatch(suppressWarnings(eval(route)), error = identity))
          warned <- tryCatch(is.null(pt_device()), retorch_warning = function(warning) TRUE)
          list(errors = errors, warned = warned, best = list(pt_device(), pt_cuda_available(), pt_devices()$device))
        },
        gpu_routes(), is_asked_first,
        env = env
      )
      for (error in seen$errors) {
        expect_identical(class(error)[1:2], paste0("retorch_error_", c(driver$kind, "unavailable")))
        expect_match(conditionMessage(error), driver$says)
      }
      expect_identical(seen$best, list("cpu", FALSE, "cpu"))
      expect_identical(seen$warned, driver$kind %in% c("driver_too_old", "init_failed"))
    }
  })
}

diagnoses <- list(
  no_driver = c(MOCK_NVML_INIT = "9"), driver_too_old = c(MOCK_CUDA_VERSION = "12020", MOCK_NVML_DRIVER = "535.104.05"),
  no_device = c(MOCK_CUDA_INIT = "100"), hidden_devices = c(CUDA_VISIBLE_DEVICES = ""),
  error_803 = c(MOCK_CUDA_INIT = "803"), error_804 = c(MOCK_CUDA_INIT = "804"), error_999 = c(MOCK_CUDA_INIT = "999"),
  driver_hangs = c(MOCK_NVML_HANG = "1")
)

for (cause in names(diagnoses)) {
  test_that(paste("the doctor names", cause), {
    mock <- Sys.getenv("RETORCH_MOCK_DRIVER")
    skip_if(mock == "", "needs a CUDA build: run make test-drivers")
    if (cause == "no_driver") {
      skip_if(nzchar(Sys.which("nvidia-smi")), "this machine has a driver")
      nvml <- file.path(mock, "libnvidia-ml.so.1")
      mock <- withr::local_tempdir()
      file.copy(nvml, mock)
    }
    env <- c(RETICULATE_PYTHON = Sys.getenv("RETORCH_CUDA_PYTHON"), LD_LIBRARY_PATH = mock, diagnoses[[cause]])
    report <- in_fresh_r(function() pt_doctor(timeout = 20), env = env)
    expect_identical(report$cause, cause)
    expect_identical(report$findings$cause, cause)
    expect_match(evidence_of(report, "torch"), "for CUDA")
    if (cause == "driver_too_old") {
      expect_match(report$checks$fix[[1]], "-m pip install .*whl/cu126")
      expect_match(evidence_of(report, "cards"), "Mock GPU, capability 8.6, 6 GiB free of 8 GiB")
    }
  })
}
