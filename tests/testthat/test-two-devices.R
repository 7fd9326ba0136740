test_that("tensors, arrays and nested lists move, and the rest stays", {
  device <- second_device()
  m <- matrix(1:6 / 2, 2)
  expect_identical(pt_device_of(pt_to(m, device)), device)
  expect_identical(as.array(pt_to(pt_to(m, device), "cpu")), m)
  expect_identical(pt_device("gpu"), device)
  expect_contains(pt_devices()$device, device)
  expect_error(pt_device(sub(":.*", ":99", device)), device, class = "retorch_error_invalid_device")

  batch <- list(x = m, more = list(y = 1:2, z = pt_ones(1), none = NULL), id = c("a", "b"), lr = 0.1, day = Sys.Date())
  moved <- pt_to(batch, device, "float16")
  expect_identical(pt_device_of(moved), device)
  expect_identical(c(dtype_of(moved$x), dtype_of(moved$more$y)), c("float16", "int64"))
  expect_identical(moved[3:5], batch[3:5])
  expect_named(moved$more, c("y", "z", "none"))
  expect_identical(pt_device_of(list(pt_ones(1), moved)), c("cpu", device))

  dict <- reticulate::dict(a = list(pt_ones(1)))
  expect_identical(pt_device_of(pt_to(dict, device)), device)
  expect_error(pt_to(sum, device), class = "retorch_error")
})

test_that("a model and its optimizer move mid-training, and take the same steps", {
  device <- second_device()
  train <- function(move_to) {
    pt_seed(1)
    net <- nn$Linear(3, 1, bias = FALSE)
    optimizer <- torch$optim$Adam(net$parameters(), lr = 0.1)
    for (step in 1:4) {
      if (step == 3) pt_to(list(net, optimizer), move_to)
      optimizer$zero_grad()
      net(diag(3))$square()$sum()$backward()
      optimizer$step()
    }
    expect_identical(pt_device_of(optimizer), move_to)
    state <- pt_to(optimizer$state_dict(), "cpu")
    expect_identical(state$param_groups, optimizer$state_dict()$param_groups)
    expect_identical(pt_device_of(state), "cpu")
    as.array(net$weight)
  }
  expect_equal(train(device), train("cpu"), tolerance = 1e-6)
})

test_that("R arrays land beside the tensor or module", {
  device <- second_device()
  x <- pt_ones(2, 2, device = device)
  results <- list(x$mm(diag(2)), diag(2) %*% x, x + diag(2), pt_to(nn$Linear(2, 1), device)(diag(2)), x$add(1:2))
  expect_identical(pt_device_of(results), device)
})

# Runs the line of code that the message offers.
apply_cure <- function(error, env = parent.frame()) {
  eval(str2lang(sub(".*`(.*pt_to.*)`.*", "\\1", hints_of(error)[[1]])), env)
}

test_that("a mismatch says what is where, and its cure works", {
  device <- second_device()
  net <- pt_to(nn$Linear(4, 2), device)
  x <- pt_ones(3, 4)
  error <- expect_error(net(x), class = "retorch_error_device_mismatch")
  expect_identical(headline_of(error), sprintf("The model is on %s but `x` is on cpu.", device))
  expect_setequal(error$devices, c(device, "cpu"))
  apply_cure(error)
  expect_identical(pt_device_of(net(x)), device)

  left_behind <- nn$Linear(4, 2)
  error <- expect_error(left_behind(x), "`x` is on .* but the model is on cpu")
  apply_cure(error)
  expect_identical(pt_device_of(left_behind(x)), device)

  split <- nn$Sequential(net, nn$Linear(2, 1))
  error <- expect_error(split(x), "`1.weight` is on cpu", class = "retorch_error_device_mismatch")
  apply_cure(error)
  expect_identical(pt_device_of(split(x)), device)
})

test_that("a mismatch names operands, keywords and elements of lists", {
  device <- second_device()
  there <- pt_ones(2, 2, device = device)
  here <- pt_ones(2, 2)
  both <- list(there, here)
  expect_error(there + here, "`here` is on cpu", class = "retorch_error_device_mismatch")
  expect_error(here$mm(there), "`here` is on cpu", class = "retorch_error_device_mismatch")
  expect_error(torch$add(other = here, there), "`here` is on cpu", class = "retorch_error_device_mismatch")
  expect_error(torch$cat(both), "`both[[2]]` is on cpu", fixed = TRUE, class = "retorch_error_device_mismatch")
  expect_error(do.call(torch$add, both), "argument 2 is on cpu", class = "retorch_error_device_mismatch")
  expect_error(torch$add(!!!both), "argument 2 is on cpu", class = "retorch_error_device_mismatch")
  expect_error(there$numpy(), "as.array", class = "retorch_error_device_mismatch")
})

test_that("an optimizer whose state stayed behind says so", {
  device <- second_device()
  net <- nn$Linear(2, 2)
  optimizer <- torch$optim$Adam(net$parameters())
  net(diag(2))$sum()$backward()
  optimizer$step()
  pt_to(net, device)
  error <- expect_error(optimizer$step(), "optimizer's `exp_avg` is on cpu", class = "retorch_error_device_mismatch")
  apply_cure(error)
  expect_null(optimizer$step())
})

test_that("an R hook runs in backward", {
  x <- pt_ones(2, device = second_device(), requires_grad = TRUE)
  y <- x * 3
  y$register_hook(function(grad) grad * 2)
  y$sum()$backward()
  expect_identical(as.vector(x$grad), c(6, 6))
})
