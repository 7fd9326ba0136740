test_that("forked children train on the CPU of a machine that has a GPU, and are refused the GPU", {
  skip_on_os("windows")
  skip_if_not(can_simulate(), "needs the simulated device")
  got <- in_fresh_r(function(folder) {
    pt_device("cpu")
    reticulate::import_from_path("simdev", folder)
    availability <- pt_import("retorch.devices.availability")
    availability$GPU_TYPES <- c("sim", availability$GPU_TYPES)
    best <- pt_device()
    nll <- function(b) -sum(dpois(1:3, exp(b[[1]] + b[[2]] * 1:3), log = TRUE))
    work <- function(device) {
      fit <- pt_fit(nn$Linear, mpg ~ wt, mtcars, lr = 0.1, device = device, seed = 1, verbose = FALSE)
      list(pt_grad(nll)(1:2 / 4), pt_hessian(nll)(1:2 / 4), predict(fit, mtcars))
    }
    in_child <- function(code) parallel::mccollect(parallel::mcparallel(suppressMessages(code)))[[1]]
    class_of <- function(code) class(tryCatch(code, error = identity))[[1]]
    list(best = best, parent = work("cpu"), child = in_child(list(
      work("auto"), class_of(pt_device("sim")), torch$sim$is_available(),
      class_of(torch$func$grad(function(x) x$sum())(pt_ones(2)))
    )))
  }, normalizePath(test_path("python")))
  expect_identical(got$best, "sim:0")
  expect_equal(got$child, list(got$parent, "retorch_error_forked", FALSE, "retorch_error_forked"), tolerance = 1e-6)
})
