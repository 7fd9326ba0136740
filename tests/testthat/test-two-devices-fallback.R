# What a device lacks is done on the CPU.

# Each message is given once in a process, which runs many files.
forget_messages <- function() {
  skip_if_not(is_simulated(), "needs the simulated device")
  said <- reticulate::import("retorch.notices", convert = FALSE)$`_said`
  said$clear()
}

local_fallback <- function(is_on, env = parent.frame()) {
  simdev <- test_module("simdev")
  before <- simdev$falls_back
  withr::defer(simdev$falls_back <- before, env)
  simdev$falls_back <- is_on
}

test_that("the simulated device refuses what a card would", {
  skip_if_not(is_simulated(), "needs the simulated device")
  local_fallback(FALSE)
  x <- pt_ones(2, device = "sim")
  expect_error(torch$special$ndtri(x), class = "retorch_error_unsupported_operator")
  for (code in alist(
    torch$stack(list(x[[1]], pt_tensor(1))), pt_tensor(1)$add_(x[[1]]), pt_ones(2)$index_select(0, x$long()),
    x$normal_(generator = torch$Generator())
  )) {
    expect_error(eval(code), class = "retorch_error_device_mismatch", label = deparse1(code))
  }
  expect_error(x$long()$dot(x$long()), class = "retorch_error_dtype")
  expect_identical(as.vector(x * pt_tensor(2)), c(2, 2))
  skip_if(has_float64())
  for (code in alist(x$double(), x$to("cpu", torch$float64), pt_ones(2, dtype = "float64")$copy_(x))) {
    expect_error(eval(code), class = "retorch_error_unsupported_dtype", label = deparse1(code))
  }
})

test_that("a step that has no kernel runs on the CPU with its gradient, in replays too, and says so once", {
  forget_messages()
  local_fallback(FALSE)
  slopes <- pt_grad(function(p) sum(qnorm(p)), device = "sim", dtype = "float32")
  expect_message(first <- slopes(c(0.1, 0.7)), "sim:0 has no kernel for `special_ndtri`.*CPU")
  expect_no_message(second <- slopes(c(0.3, 0.9)))
  expect_equal(c(first, second), 1 / dnorm(qnorm(c(0.1, 0.7, 0.3, 0.9))), tolerance = 1e-5)
  m <- matrix(c(2, 1, 0, 3), 2)
  values <- suppressMessages(pt_lift(function(m) eigen(m)$values)(pt_tensor(m, device = "sim")))
  expect_identical(pt_device_of(values), "sim:0")
  expect_equal(as.vector(values), c(3, 2))
})

test_that("PyTorch's own fallback is on, and is told once as a message, by any way in", {
  forget_messages()
  skip_if(has_float64(), "only Apple's rules have that fallback")
  withr::local_envvar(PYTORCH_ENABLE_MPS_FALLBACK = NA)
  expect_identical(in_fresh_r(function() pt_import("os")$getenv("PYTORCH_ENABLE_MPS_FALLBACK")), "1")
  local_fallback(TRUE)
  p <- pt_tensor(c(0.1, 0.7), device = "sim")
  simdev <- test_module("simdev")
  simdev$has_warned <- FALSE
  expect_no_warning(expect_message(z <- torch$special$ndtri(p), "special_ndtri.*CPU"))
  expect_equal(as.vector(z), qnorm(c(0.1, 0.7)), tolerance = 1e-6)
  simdev$has_warned <- FALSE
  forget_messages()
  program <- python_module("import torch", "def run(p): return torch.special.ndtri(p)")
  expect_no_warning(expect_message(program$run(p), "special_ndtri.*CPU"))
})

test_that("work in float64 runs on the CPU where the device has none, and says so once", {
  forget_messages()
  skip_if(has_float64())
  third <- pt_lift(function(x) x / 3, device = "sim")
  expect_message(value <- third(1), "no float64, so lifted code runs on the CPU")
  expect_identical(c(value, expect_no_message(third(2))), 1:2 / 3)
  x <- pt_tensor(c(1, 2), device = "sim")
  expect_identical(as.vector(pt_lift(function(x) x / 3, dtype = "float64")(x)), 1:2 / 3)
  expect_identical(pt_device_of(pt_lift(function(x) x / 3)(x$long())), "sim:0")
  expect_identical(dtype_of(pt_to(x, "cpu", "float64")), "float64")
  expect_identical(dtype_of(pt_tensor(x, "float64", "cpu")), "float64")
  expect_identical(dtype_of(pt_to(pt_to(nn$Linear(1, 1), "sim"), "cpu", "float64")$weight), "float64")

  stamps <- pt_tensor(1700000001:1700000003, device = "sim")
  expect_message(centred <- stamps - mean(stamps), "no float64, so the steps that need it")
  expect_identical(list(as.vector(centred), pt_device_of(centred)), list(c(-1, 0, 1), "sim:0"))

  train <- function(...) quiet_fit(..., mpg ~ wt, mtcars, optimizer = "lbfgs")
  expect_message(fit <- train(nn$Linear, precision = "float64"), "no float64, so this fit runs on the CPU")
  expect_equal(unname(predict(fit, mtcars)), unname(fitted(lm(mpg ~ wt, mtcars))), tolerance = 1e-5)
  expect_identical(c(fit$device, train(nn$Linear(1, 1)$double())$device), c("cpu", "cpu"))
})

test_that("a Cox model with many strata has coxph()'s coefficients", {
  skip_if_not_installed("survival")
  device <- second_device()
  rows <- withr::with_seed(1, {
    rows <- data.frame(x = rnorm(5000), set = rep(1:1000, 5), status = rbinom(5000, 1, 0.7))
    transform(rows, time = rexp(5000, exp(3 * x)))
  })
  strata <- survival::strata
  formula <- survival::Surv(time, status) ~ x + strata(set)
  fit <- suppressMessages(quiet_fit(nn$Linear, formula, rows, optimizer = "lbfgs", batch_size = 5000, seed = 1))
  expect_identical(fit$device, device)
  slope <- diff(predict(fit, data.frame(x = 0:1, set = 1)))
  expect_equal(unname(slope), unname(coef(survival::coxph(formula, rows))), tolerance = 1e-3)
})
