expect_conformance <- function(results, at_least) {
  expect_gt(nrow(results), at_least)
  failed <- results[results$outcome != "same", ]
  expect_identical(paste(failed$outcome, failed$code, failed$message), character())
}

test_that("a slice of PyTorch's operator samples gives Python's results", {
  skip_if_not(reticulate::py_module_available("expecttest"), "needs the Python package expecttest")
  withr::local_seed(1)
  indices <- sample(test_module("conformance")$operator_count(), 200)
  expect_conformance(operator_conformance(indices, per_form = 3), at_least = 1000)
})

test_that("every nn constructor builds the layer that Python builds", {
  skip_if_not(reticulate::py_module_available("expecttest"), "needs the Python package expecttest")
  results <- layer_conformance(per_form = 2)
  expect_conformance(results, at_least = 200)
  expect_setequal(results$name, test_module("conformance")$layer_names())
})

test_that("the judge tells a wrong value, dtype and shape from the right one", {
  same <- test_module("conformance")$same
  x <- pt_tensor(c(1, 2))
  expect_true(same(x, x$clone()))
  expect_false(same(x + 0.01, x))
  expect_false(same(x$double(), x))
  expect_false(same(x$view(1, 2), x))
})
