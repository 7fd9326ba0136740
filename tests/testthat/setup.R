if (is_simulated()) {
  start_simulated_device()
}

# Many tests collect garbage. Python need not search PyTorch's own half a million objects for it each time.
if (nzchar(Sys.getenv("TESTTHAT_PARALLEL"))) {
  pt_import("torch._dynamo")$config
  pt_import("gc")$freeze()
}
