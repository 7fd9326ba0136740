rows_in <- function(batches, part) do.call(rbind, lapply(batches, function(batch) as.matrix(batch[[part]])))

test_that("every kind of data gives its rows in order, on the device", {
  z <- matrix(as.double(1:21), 7)
  plain <- python_module(
    "import torch",
    "rows = torch.arange(1.0, 22).reshape(3, 7).T",
    "class Rows(torch.utils.data.Dataset):",
    "    def __len__(self): return 7",
    "    def __getitem__(self, i): return rows[i], i",
    "class Stream(torch.utils.data.IterableDataset):",
    "    def __iter__(self): return zip(rows, range(7))"
  )
  from_r <- pt_dataset(length = function() 7, batch = function(i) list(z[i, ], i))
  loader <- torch$utils$data$DataLoader
  sets <- list(
    z, list(z, 1:7), pt_dataset(as.data.frame(z)), from_r, torch$utils$data$TensorDataset(pt_tensor(z)), plain$Rows(),
    plain$Stream(), loader(pt_dataset(z, 1:7), batch_size = 3), loader(from_r, batch_size = 3)
  )
  for (data in sets) {
    batches <- pt_batches(data, 3, device = "auto")
    expect_length(batches, 3)
    expect_identical(rows_in(batches, 1), z)
    expect_identical(pt_device_of(batches[[3]]), pt_device())
  }
})

test_that("a shuffle keeps rows together, and a batch stays the same batch", {
  data <- pt_dataset(x = 1:50, y = -(1:50))
  for (source in list(data, torch$utils$data$DataLoader(data, batch_size = 8, shuffle = TRUE))) {
    batches <- pt_batches(source, 8, shuffle = TRUE)
    x <- rows_in(batches, "x")
    expect_identical(rows_in(batches, "y"), -x)
    expect_identical(sort(x), 1:50)
    expect_false(identical(x, rows_in(pt_batches(source, 8, shuffle = TRUE), "x")))
  }
})

test_that("a mixed data frame has a part for each factor, and a batch splices", {
  batch <- pt_batches(iris, 150)[[1]]
  expect_named(batch, c("x", "Species"))
  expect_identical(as.vector(batch$Species), as.integer(iris$Species) - 1L)
  expect_identical(as.vector(torch$add(!!!pt_batches(list(1:2, 3:4))[[1]])), c(4L, 6L))
  expect_identical(pt_batches(iris, 100, each = function(batch) nrow(batch$x)), list(100L, 50L))
})

test_that("parts that do not match are refused", {
  expect_error(pt_dataset(x = 1:3, y = 1:4), "`y` has 4 rows", class = "retorch_error_shape")
  expect_error(pt_batches(pt_dataset(length = 5, batch = function(i) 1:2))[[1]][[1]], class = "retorch_error_shape")
  for (call in alist(pt_dataset(), pt_dataset(length = 3), pt_batches(1:3, 0), pt_batches(nn$ReLU()))) {
    expect_error(eval(call), class = "retorch_error_argument")
  }
})

test_that("data that is read batch by batch is predicted as it is in memory, with or without its outcome", {
  x <- as.matrix(iris[1:4])
  fit <- standing_fit(nn$Linear, x, iris$Species, seed = 1)
  streams <- list(
    torch$utils$data$DataLoader(pt_dataset(x), 7L),
    pt_dataset(length = 150, batch = function(i) list(x[i, ], iris$Species[i]))
  )
  for (stream in streams) expect_equal(predict(fit, stream, "prob"), predict(fit, x, "prob"), tolerance = 1e-5)
})
