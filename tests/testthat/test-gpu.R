test_that("a tensor goes to the card and back", {
  skip_without_gpu()
  x <- pt_randn(4, 4)
  expect_match(pt_device(), "^cuda:[0-9]+$")
  expect_identical(pt_device_of(list(x$cuda(), x$to(0), pt_to(x, "cuda"))), "cuda:0")
  expect_identical(as.array(x$cuda()$cpu()), as.array(x))
  expect_equal(as.array(x$cuda() %*% x$cuda()), as.array(x) %*% as.array(x), tolerance = 1e-5)
  expect_null(pt_synchronize())
  card <- pt_devices()[1, ]
  expect_gt(card$total_bytes, card$free_bytes)
  expect_match(card$capability, "^[0-9]+[.][0-9]+$")
})

test_that("CUDA's own mismatches are explained", {
  skip_without_gpu()
  x <- pt_ones(1, 1, 4, 4)
  for (net in list(nn$Linear(4, 2), nn$Conv2d(1, 1, 2), nn$BatchNorm2d(1))) {
    net$cuda()
    error <- expect_error(net(x), "The model is on cuda:0 but `x` is on cpu", class = "retorch_error_device_mismatch")
    record_message(error)
  }
})

test_that("the card recovers from running out of memory", {
  skip_without_gpu()
  total <- pt_devices()$total_bytes[[1]]
  error <- expect_error(torch$empty(2 * total, dtype = "uint8", device = 0), class = "retorch_error_out_of_memory")
  record_message(error)
  expect_equal(error$requested_bytes, 2 * total, tolerance = 0.01)
  expect_lte(error$free_bytes, total)
  expect_identical(pt_ones(10, device = 0)$sum()$item(), 10)
})

test_that("a device-side assert is named by every later error", {
  skip_without_gpu()
  errors <- in_fresh_r(function() {
    logits <- pt_randn(2, 3, device = "cuda")
    list(
      tryCatch(nn$functional$cross_entropy(logits, c(0, 3))$item(), error = identity),
      tryCatch(logits$mm(logits$t())$cpu(), error = identity),
      tryCatch(pt_ones(1, device = "cuda")$item(), error = identity)
    )
  })
  for (error in errors) {
    record_message(error)
    expect_s3_class(error, "retorch_error_device_assert")
    expect_true(error$restart_needed)
    expect_match(conditionMessage(error), "Restart R")
  }
})

test_that("an R hook in backward does not deadlock", {
  skip_without_gpu()
  gradient <- in_fresh_r(function() {
    x <- pt_ones(2, device = "cuda", requires_grad = TRUE)
    y <- x * 3
    y$register_hook(function(grad) grad * 2)
    y$sum()$backward()
    as.vector(x$grad)
  })
  expect_identical(gradient, c(6, 6))
})
