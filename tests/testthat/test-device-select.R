test_that("devices are plain strings, in any spelling", {
  for (spelling in list("cpu", " CPU ", "cpu:0", torch$device("cpu"))) {
    expect_identical(pt_device(spelling), "cpu")
    expect_identical(pt_device_of(torch$ones(1, device = spelling)), "cpu")
  }
  expect_identical(pt_device_of(torch$ones(1, device = "Auto")), pt_device())
  expect_identical(pt_device_of(pt_ones(1)$to("META")), "meta")
  expect_identical(pt_device_of(nn$Linear(1, 1, device = " Meta")), "meta")
  expect_identical(dtype_of(pt_ones(1)$to("cpu", "float64")), "float64")
  expect_identical(as.character(torch$device("CUDA", 1)), "cuda:1")
  expect_true(pt_ones(1)$device == "cpu")
  expect_true(pt_ones(1)$dtype != "float64")
})

test_that("what is no device is an invalid_device error", {
  for (bad in list("cuda:256", "cuda:-1", "cuda:0,1", "tpu", "", -1, 0.5, 256, NA, TRUE, c(0, 1), c("cpu", "cuda"))) {
    expect_error(pt_device(bad), class = "retorch_error_invalid_device")
    expect_error(torch$device(bad), class = "retorch_error_invalid_device")
    expect_error(torch$ones(1, device = bad), class = "retorch_error_invalid_device")
  }
  expect_error(torch$device("cuda", 256), class = "retorch_error_invalid_device")
})

test_that("a missing GPU gives the same cause by every route, every time", {
  skip_if(pt_device() != "cpu", "there is a GPU")
  expect_false(pt_cuda_available())
  cause <- expect_error(pt_device("cuda"), class = "retorch_error_unavailable")
  for (route in gpu_routes()) {
    error <- expect_error(eval(route), class = class(cause)[[1]])
    expect_identical(conditionMessage(error), conditionMessage(cause))
  }
  expect_error(pt_device("mps"), class = "retorch_error_unavailable")
  expect_error(pt_device("xpu"), class = "retorch_error_unavailable")
})

test_that("pt_devices() ends with the CPU", {
  devices <- pt_devices()
  expect_named(devices, c("device", "type", "name", "capability", "total_bytes", "free_bytes", "float64"))
  expect_identical(devices$device[nrow(devices)], "cpu")
  expect_identical(devices$capability[nrow(devices)], NA_character_)
  expect_type(devices$total_bytes, "double")
  expect_contains(devices$device, pt_device())
})

test_that("the default device is set, scoped and restored", {
  expect_identical(pt_set_device("meta"), "cpu")
  made <- list(pt_zeros(1), pt_tensor(1:2), torch$ones(1), torch$tensor(1:2), nn$Linear(1, 1), pt_full(1, value = 2))
  expect_identical(pt_set_device("cpu"), "meta")
  expect_identical(pt_device_of(made), "meta")

  expect_identical(pt_with_device("meta", pt_device(NULL)), "meta")
  expect_error(pt_with_device("meta", stop("inside")), "inside")
  scoped <- function() {
    pt_local_device("meta")
    pt_device_of(pt_ones(1))
  }
  expect_identical(scoped(), "meta")
  expect_error(pt_set_device("tpu"), class = "retorch_error_invalid_device")
  expect_identical(pt_device(NULL), "cpu")
  expect_null(pt_synchronize())
})
