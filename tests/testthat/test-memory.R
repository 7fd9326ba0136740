allocated_on_cpu <- function() pt_memory("cpu")$allocated_bytes
collections <- function() pt_import("retorch.memory.collector")$collections

test_that("pt_memory() counts tensors, and pt_gc() says what it freed", {
  pt_gc()
  before <- allocated_on_cpu()
  x <- pt_ones(1e6)
  view <- x$view(1000, 1000)
  expect_identical(allocated_on_cpu() - before, 4e6)
  expect_named(pt_memory(), c("device", "allocated_bytes", "cached_bytes", "free_bytes", "total_bytes"))
  # Two collections make them old, so that R's own small ones leave them for pt_gc().
  for (i in 1:2) gc()
  rm(x, view)
  expect_identical(pt_gc()[["cpu"]], 4e6)
  expect_identical(allocated_on_cpu(), before)
})

test_that("garbage is bounded by its bytes, and small tensors cause no collection", {
  most <- in_fresh_r(function() {
    gauges <- pt_import("retorch.memory.gauges")
    most <- 0
    for (i in 1:40) {
      x <- torch$empty(25e6)
      most <- max(most, gauges$tracked_bytes()[[torch$device("cpu")]])
    }
    most
  })
  expect_lte(most, 7e8)

  pt_gc()
  before <- collections()
  for (i in 1:2000) x <- pt_ones(4) + 1
  expect_identical(collections(), before)
})

test_that("memory that only an autograd graph holds is collected too", {
  skip_if_not(pt_import("platform")$libc_ver()[[1]] == "glibc", "needs glibc's count of the heap")
  module <- python_module(
    "import time, torch, weakref",
    "alive = weakref.WeakSet()",
    "def loss(w):",
    "    saved = torch.empty(25_000_000)",
    "    alive.add(saved.untyped_storage())",
    "    time.sleep(0.03)",
    "    return (saved[:1] * w).sum()",
    "def count(): return len(alive)"
  )
  w <- pt_ones(1, requires_grad = TRUE)
  pt_gc()
  before <- collections()
  for (i in 1:40) loss <- module$loss(w)
  expect_gt(collections(), before)
  expect_lt(module$count(), 25)
})

test_that("an out-of-memory condition says what is free, and pins no tensor", {
  module <- python_module("import torch", "def fail(x):", "    held = torch.ones(1_000_000)", "    torch.empty(10**15)")
  pt_gc()
  before <- allocated_on_cpu()
  error <- tryCatch(do.call(module$fail, list(pt_ones(1e6))), error = identity)
  expect_s3_class(error, "retorch_error_out_of_memory")
  pt_gc()
  expect_identical(allocated_on_cpu(), before)
  skip_on_os(c("mac", "windows"))
  expect_match(conditionMessage(error), "was asked for, and .* is free")
  expect_gt(error$free_bytes, 0)
})
