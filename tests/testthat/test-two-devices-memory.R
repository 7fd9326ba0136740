# Caps the simulated device at `bytes` above what is in use.
local_cap <- function(bytes, env = parent.frame()) {
  skip_if_not(is_simulated(), "needs the simulated device")
  simdev <- test_module("simdev")
  pt_gc()
  simdev$cap <- simdev$allocated() + bytes
  withr::defer(simdev$cap <- Inf, env)
  simdev
}

train_under_cap <- function() {
  pt_seed(1)
  net <- nn$Sequential(nn$Linear(50, 400), nn$BatchNorm1d(400), nn$ReLU(), nn$Linear(400, 100)) |> pt_to("sim")
  optimizer <- torch$optim$SGD(net$parameters(), lr = 0.01)
  for (step in 1:25) {
    x <- pt_to(pt_randn(200, 50), "sim")
    optimizer$zero_grad()
    mean(net(x)^2)$backward()
    optimizer$step()
  }
  list(as.array(net[[1]]$weight), net[[2]]$num_batches_tracked$item())
}

test_that("a loop whose live data fits never fails", {
  local_cap(3.1e6)
  x <- pt_zeros(250000, device = "sim")
  for (i in 1:30) x <- x$add(1) * 1
  expect_identical(x[[1]]$item(), 30)
})

test_that("training under a cap takes the same steps as without one", {
  skip_if_not(is_simulated(), "needs the simulated device")
  expected <- train_under_cap()
  local_cap(2.2e6)
  expect_identical(train_under_cap(), expected)
  expect_identical(expected[[2]], 25L)
})

test_that("a device that reports its memory is collected before it fills, and no call with effects runs twice", {
  simdev <- local_cap(5e6)
  simdev$report_memory(TRUE)
  withr::defer(simdev$report_memory(FALSE))
  pt_gc()
  expect_identical(train_under_cap()[[2]], 25L)

  module <- python_module(
    "import torch", "calls = 0",
    "def grow():", "    global calls", "    calls += 1", "    torch.ones(10**7, device='sim')"
  )
  error <- expect_error(module$grow(), class = "retorch_error_out_of_memory")
  expect_identical(module$calls, 1L)
  expect_lte(error$free_bytes, 5e6)
})

test_that("out of memory gives the amount, and the device works afterwards", {
  local_cap(1e6)
  error <- expect_error(pt_ones(1e6, device = "sim"), "sim", class = "retorch_error_out_of_memory")
  expect_identical(error$requested_bytes, 4e6)
  expect_false(error$restart_needed)
  expect_identical(pt_ones(10, device = "sim")$sum()$item(), 10)
})

test_that("pt_memory() and pt_gc() know the device", {
  device <- second_device()
  pt_gc()
  before <- pt_memory(device)$allocated_bytes
  x <- pt_ones(2^18, device = device)
  expect_identical(pt_memory(device)$allocated_bytes - before, 2^20)
  expect_identical(pt_memory()$device, c(device, "cpu"))
  for (i in 1:2) gc()
  rm(x)
  expect_identical(pt_gc()[[device]], 2^20)
})

test_that("a forked child is refused the parent's device", {
  skip_on_os("windows")
  x <- pt_ones(2, device = second_device())
  kinds <- parallel::mclapply(1:2, function(i) tryCatch(x$sum(), error = function(error) error$kind), mc.cores = 2)
  expect_identical(kinds, list("forked", "forked"))
})

test_that("the batches of many fits are cut to fit, whether or not the device reports its memory", {
  y <- withr::with_seed(1, replicate(64, rnorm(2000), simplify = FALSE))
  simdev <- local_cap(4e6)
  withr::defer(simdev$report_memory(FALSE))
  for (is_reported in c(TRUE, FALSE)) {
    simdev$report_memory(is_reported)
    fits <- pt_mle(function(p, y) sum((y - p)^2), 1, each = list(y = y), device = "sim")
    expect_equal(c(coef(fits)), vapply(y, mean, 0), tolerance = 1e-6)
  }
})
