# test-on-device-*.R run on whichever device is best, test-two-devices.R needs one beside the CPU, and test-gpu.R a
# real card. RETORCH_TEST_DEVICE=sim makes the simulated device the best one, and =apple does so with Apple's rules.
is_simulated <- function() Sys.getenv("RETORCH_TEST_DEVICE") %in% c("sim", "apple")

has_float64 <- function() pt_import("retorch.devices.availability")$has_float64(torch$device(pt_device()))

widest_float <- function() if (has_float64()) "float64" else "float32"

# A tolerance that suits widest_float().
tolerance_of <- function(tolerance) if (has_float64()) tolerance else 1e-4

can_simulate <- function() {
  pt_device() == "cpu" && reticulate::py_module_available("yaml") &&
    "_setup_privateuseone_for_python_backend" %in%
      reticulate::py_list_attributes(reticulate::import("torch.utils.backend_registration"))
}

start_simulated_device <- function(is_apple = Sys.getenv("RETORCH_TEST_DEVICE") == "apple") {
  simdev <- test_module("simdev")
  if (is_apple) simdev$imitate_apple()
  availability <- pt_import("retorch.devices.availability")
  availability$GPU_TYPES <- c("sim", availability$GPU_TYPES)
  stopifnot(pt_device() == "sim:0")
}

second_device <- function() {
  testthat::skip_if(pt_device() == "cpu", "no second device in this process")
  pt_device()
}

reads_during <- function(code) {
  testthat::skip_if_not(is_simulated(), "needs the simulated device")
  before <- test_module("simdev")$reads
  force(code)
  test_module("simdev")$reads - before
}

skip_without_gpu <- function() testthat::skip_if_not(pt_cuda_available(), "needs a real CUDA GPU")

# Makes Python raise `message`, as a GPU would.
raise_in_python <- function(type, message) {
  test_module("raising")$raise_error(type, message)
}

# The ways to ask for a CUDA card.
gpu_routes <- function() {
  alist(
    pt_ones(1)$cuda(), pt_device("cuda"), pt_device("gpu"), pt_randn(2, device = "cuda:0"), pt_ones(1)$to(0),
    pt_to(list(1:2), "cuda"), nn$Linear(1, 1)$cuda(), nn$Linear(1, 1)$to("cuda"), torch$ones(1, device = "CUDA"),
    torch$ones(1, device = torch$device("cuda")), torch$cuda$init(), torch$cuda$set_device(0),
    torch$cuda$get_device_name(0), torch$cuda$Stream(), torch$Generator("cuda"), pt_set_device("cuda"),
    pt_synchronize("cuda"), pt_ones(1)$cuda()
  )
}

# Keeps what a real GPU said, for fixtures/device-errors.json, when tools/test-on-gpu-host asks for it.
record_message <- function(error) {
  path <- Sys.getenv("RETORCH_MESSAGES")
  if (nzchar(path)) {
    fact <- list(python_type = error$python_type, kind = error$kind, message = error$python_message)
    cat(jsonlite::toJSON(fact, auto_unbox = TRUE), "\n", file = path, append = TRUE)
  }
}

in_module <- function(f, ...) pt_module(forward = f)()(...)

on_best <- function(x, ...) pt_tensor(x, device = pt_device(), dtype = widest_float(), ...)
