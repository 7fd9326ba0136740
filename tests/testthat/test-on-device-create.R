device <- pt_device()

test_that("shapes are given as numbers or as a vector", {
  for (create in list(pt_zeros, pt_ones, pt_rand, pt_randn, pt_eye)) {
    expect_identical(dim(create(4, 3, device = device)), c(4L, 3L))
    expect_identical(dim(create(c(4, 3), device = device)), c(4L, 3L))
    expect_identical(pt_device_of(create(2, device = device)), device)
    expect_true(create(2, requires_grad = TRUE)$requires_grad)
  }
  expect_identical(as.array(pt_zeros(2, 0, device = device)), matrix(0, 2, 0))
  expect_identical(as.array(pt_ones(2, 3, device = device)), matrix(1, 2, 3))
  expect_identical(as.array(pt_eye(3, device = device)), diag(3))
  expect_identical(as.array(pt_full(2, 3, value = 7L, device = device)), matrix(7L, 2, 3))
  expect_identical(as.array(pt_full(c(2, 3), TRUE, device = device)), matrix(TRUE, 2, 3))
})

test_that("like gives the shape, dtype and device that are left out", {
  model <- pt_ones(2, 3, dtype = "float16", device = device)
  made <- list(
    pt_zeros(like = model), pt_ones(like = model), pt_rand(like = model), pt_randn(like = model),
    pt_eye(like = model), pt_full(value = 2, like = model), pt_tensor(matrix(0.5, 2, 3), like = model)
  )
  for (x in made) expect_identical(list(dim(x), dtype_of(x), pt_device_of(x)), list(c(2L, 3L), "float16", device))
  expect_identical(dim(pt_zeros(5, like = model)), 5L)
  expect_identical(dtype_of(pt_tensor(1:2, like = model)), "int64")
  expect_identical(dtype_of(pt_randn(like = pt_tensor(1:2))), "float32")
  expect_identical(as.vector(pt_full(value = 0.5, like = pt_tensor(1:2))), c(0.5, 0.5))
  expect_identical(dtype_of(pt_zeros(1, like = nn$Linear(1, 1)$double())), "float64")
})

test_that("bad arguments are named", {
  expect_error(pt_zeros(), "shape is missing", class = "retorch_error_argument")
  expect_error(pt_zeros(2, dev = "cpu"), "`dev`", class = "retorch_error_argument")
  expect_error(pt_full(2, 3), "`value`", class = "retorch_error_argument")
  expect_error(pt_full(2, value = 1:2), "`value`", class = "retorch_error_argument")
  expect_error(pt_ones(1, requires_grad = NA), "`requires_grad`", class = "retorch_error_argument")
  expect_error(pt_ones(1, like = 1), "`like`", class = "retorch_error_argument")
  expect_error(pt_seed(0.5), "`seed`", class = "retorch_error_argument")
})

test_that("pt_tensor() of a tensor is a copy", {
  x <- pt_ones(2, device = device)
  pt_tensor(x)$zero_()
  expect_identical(as.vector(x), c(1, 1))
  expect_identical(pt_device_of(pt_tensor(x)), device)
})

test_that("pt_seed() seeds R, NumPy and PyTorch", {
  draw <- function(seed) {
    pt_seed(seed)
    c(runif(1), pt_import("numpy.random")$random(), pt_import("random")$random(), pt_rand(1, device = device)$item())
  }
  expect_identical(draw(-1), draw(-1))
  expect_true(all(draw(1) != draw(2)))
  pt_seed(7)
  expect_identical(pt_rand(1)$item(), python("torch.rand(1, generator=torch.Generator().manual_seed(7)).item()"))
})

test_that("large arrays come back whole, each in memory of its own", {
  withr::local_seed(1)
  for (shape in list(3e5, c(701, 403), c(1, 3e5), c(5, 7, 9001), c(1500, 1500))) {
    values <- array(sample(2^20, prod(shape), TRUE) / 8, shape)
    x <- pt_tensor(values, device = pt_device(), requires_grad = TRUE)
    first <- as.array(x)
    second <- as.array(x * 2)
    expect_true(identical(first, values) && identical(second, values * 2))
    expect_true(identical(as.array(aperm(x)), aperm(values)) && identical(as.vector(x), as.vector(values)))
  }
})
