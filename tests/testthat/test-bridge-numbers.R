test_that("whole doubles serve as sizes, in every spelling of a shape", {
  expect_identical(torch$randn(4, 4)$shape, c(4L, 4L))
  expect_identical(torch$zeros(c(2, 3))$shape, c(2L, 3L))
  expect_identical(torch$zeros(list(2, 3))$shape, c(2L, 3L))
  expect_identical(torch$zeros(3)$shape, 3L)
  expect_identical(torch$zeros(c())$shape, integer())
  expect_identical(torch$randint(0, 10, size = c(100))$shape, 100L)
  expect_identical(torch$ones(6)$view(2, -1)$shape, c(2L, 3L))
  expect_identical(torch$ones(2, 3)$permute(c(1, 0))$shape, c(3L, 2L))
  expect_identical(torch$ones(2, 3)$sum(axis = 1, keepdims = TRUE)$shape, c(2L, 1L))
  expect_identical(torch$ones(2, 3)$size(1), 3L)
  expect_identical(torch$ops$aten$view(torch$ones(6), c(3, 2))$shape, c(3L, 2L))
})

test_that("constructors and their later calls need no L", {
  expect_identical(dim(nn$Linear(5, 2)$weight), c(2L, 5L))
  expect_identical(dim(nn$MaxPool2d(2)(torch$ones(1, 4, 4))), c(1L, 2L, 2L))
  expect_identical(dim(nn$LSTM(3, 5, 2, dropout = 0)(torch$ones(7, 1, 3))[[1]]), c(7L, 1L, 5L))
  expect_identical(nn$MultiheadAttention(8, 2)$num_heads, 2L)
  expect_identical(dim(torch$distributions$Normal(c(0, 1), 1)$sample(3)), c(3L, 2L))

  data <- torch$utils$data
  dataset <- data$TensorDataset(matrix(1:200 / 2, 100), 1:100)
  expect_length(data$DataLoader(dataset, batch_size = 32), 4)
  expect_identical(vapply(data$random_split(dataset, c(80, 20)), length, 1L), c(80L, 20L))
  expect_identical(vapply(data$random_split(dataset, c(0.7, 0.3)), length, 1L), c(70L, 30L))
})

test_that("learning rates and data stay floats", {
  optimizer <- torch$optim$SGD(nn$Linear(1, 1)$parameters(), lr = 1, weight_decay = 0.5)
  expect_identical(optimizer$param_groups[[1]]$lr, 1)
  grouped <- torch$optim$Adam(list(list(params = nn$Linear(1, 1)$parameters(), lr = 2)), betas = c(0, 0.5))
  expect_identical(grouped$param_groups[[1]]$lr, 2)
  expect_identical(grouped$param_groups[[1]]$betas, list(0, 0.5))
  expect_identical(dtype_of(torch$tensor(c(1, 2))), "float32")
  expect_identical(dtype_of(torch$full(c(2, 2), 1)), "float32")
  expect_identical(dtype_of(torch$where(torch$ones(2) > 0, 1, 0)), "float32")
})

test_that("a whole number is an int beside int32 and int64, and in arange()", {
  labels <- pt_tensor(1:3)
  expect_identical(dtype_of(labels - 1), "int64")
  expect_identical(dtype_of(labels$int()$sub(1)), "int32")
  expect_identical(dtype_of(labels$clamp(0, 2)), "int64")
  expect_identical(dtype_of(labels$mul(0.5)), "float32")
  expect_identical(as.vector(torch$arange(3)), 0:2)
  expect_identical(as.vector(torch$arange(0, 1, 0.5)), c(0, 0.5))
  bytes <- pt_tensor(as.raw(200))
  expect_identical(as.vector(bytes$mul(2)), 400)
  expect_identical(as.vector(bytes$bitwise_and(15)), 8L)
  expect_identical(as.vector(bytes$clone()$add_(1)), 201L)
})

test_that("a fraction, NA or Inf as a size is an error that names the argument", {
  x <- torch$ones(2, 3)
  for (bad in list(2.5, NA, NA_real_, NA_integer_, Inf)) {
    expect_error(nn$Linear(bad, 2), "`in_features`", class = "retorch_error_argument")
    expect_error(nn$LSTM(2, bad), "`hidden_size`", class = "retorch_error_argument")
    expect_error(torch$zeros(c(2, bad)), "`size`", class = "retorch_error_argument")
    expect_error(x$view(3, bad), "`size`", class = "retorch_error_argument")
    expect_error(x$sum(dim = bad), "`dim`", class = "retorch_error_argument")
    expect_error(x$max(bad), "`dim`", class = "retorch_error_argument")
    expect_error(pt_zeros(2, bad), "`size`", class = "retorch_error_argument")
  }
  expect_error(torch$zeros(NA), class = "retorch_error_missing_value")
  expect_error(x$index_select(0, c(0, 0.5)), "`index`", class = "retorch_error_argument")
  expect_error(x$sum(0, keepdim = NA), "`keepdim`", class = "retorch_error_missing_value")
})

test_that("other libraries' annotations, defaults and names are read", {
  module <- python_module(
    "from __future__ import annotations",
    "def kinds(*values): return [type(v).__name__ for v in values]",
    "def annotated(a: int, b: float, c: tuple[int, ...], d: Missing | int): return kinds(a, b, c[0], d)",
    "def defaulted(a=1, b=1.0, c=1): return kinds(a, b, c)",
    "def named(width, lr, x, shape, points): return kinds(width, lr, x, shape[0], points[0])"
  )
  expect_identical(module$annotated(1, 1, 1, 1), c("int", "float", "int", "int"))
  expect_identical(module$defaulted(2, 2, 2.5), c("int", "float", "float"))
  expect_identical(module$named(1, 1, 1, c(1, 2), c(1, 2)), c("int", "float", "float", "int", "float"))
})

test_that("Python's ints come back exactly", {
  int <- pt_import("builtins")$int
  expect_identical(int("2147483647"), 2147483647L)
  expect_identical(int("-2147483648"), -2147483648)
  expect_identical(int("85899345920"), 80 * 2^30)
  expect_identical(torch$empty(2^16, 2^16, device = "meta")$numel(), 2^32)
  expect_identical(length(torch$empty(2^16, 2^16, device = "meta")), 2^32)
  expect_identical(torch$empty(2^40, device = "meta")$shape, 2^40)
  expect_identical(as.character(int("18446744073709551615")), "18446744073709551615")
  skip_if_not_installed("bit64")
  expect_identical(int("9007199254740993"), bit64::as.integer64("9007199254740993"))
})
