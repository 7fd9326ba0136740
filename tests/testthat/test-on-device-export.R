# The file's results for `x`, on the CPU.
exported_for <- function(model, x, ...) {
  path <- suppressMessages(pt_export(model, withr::local_tempfile(fileext = ".pt2"), ...))
  # PyTorch 2.6 warns of each constant in a program that it has loaded.
  run <- suppressWarnings(torch$export$load(path)$module())
  as.vector(run(pt_tensor(x, device = "cpu")))
}

test_that("a fit is exported from the device that it was trained on", {
  for (model in list(pt_mlp(8, members = 2), mlp)) {
    fit <- quiet_fit(model, mpg ~ wt + factor(cyl), mtcars, seed = 1)
    before <- predict(fit, mtcars)
    expect_equal(exported_for(fit, model.matrix(fit, mtcars)), unname(before), tolerance = 1e-5)
    expect_identical(list(pt_device_of(fit$model), predict(fit, mtcars)), list(pt_device(), before))
  }
})

test_that("a module is exported wherever it keeps its tensors, and stays as it was", {
  pt_seed(1)
  device <- pt_device()
  outside <- pt_tensor(c(2, 3), device = device)
  other <- pt_to(nn$Linear(2, 2), device)
  net <- pt_module(
    initialize = function() {
      self$first <- nn$Linear(2, 2)
      self$second <- nn$Linear(2, 2)
      self$second$weight <- self$first$weight
      self$pruned <- nn$Linear(2, 2)
      self$field <- pt_tensor(c(1, 2), device = device)
      self$several <- list(shift = pt_tensor(c(5, 7), device = device))
    },
    forward = function(x) {
      x <- self$second(self$first(x$to(device) * self$field + self$several$shift))
      self$pruned(other(x * outside)) + torch$ones(2, device = device)
    }
  )() |> pt_to(device)
  pt_import("torch.nn.utils.prune")$l1_unstructured(net$pruned, "weight", amount = 0.5)
  x <- matrix(1:6 / 4, 3)
  run <- function() as.vector(net(pt_tensor(x, device = device))$detach())
  before <- run()
  expect_equal(exported_for(net, x, example = x), before, tolerance = 1e-5)
  expect_identical(list(run(), pt_device_of(net), pt_device_of(net$field)), list(before, device, device))
  expect_true(net$training)
})
