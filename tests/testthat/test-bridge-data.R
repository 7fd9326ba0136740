test_that("R data gets the same dtype in pt_tensor() and under $", {
  cases <- list(
    float32 = c(1, 2), int64 = 1:2, bool = c(TRUE, FALSE), complex64 = c(1i, 2), uint8 = as.raw(1:2),
    int64 = factor(c("b", "a")), float32 = matrix(0.5, 2, 2), float32 = 3, int64 = array(1:8, c(2, 2, 2))
  )
  for (i in seq_along(cases)) {
    expect_identical(dtype_of(pt_tensor(cases[[i]])), names(cases)[[i]])
    expect_identical(dtype_of(torch$tensor(cases[[i]])), names(cases)[[i]])
    expect_true(torch$equal(pt_tensor(cases[[i]]), torch$as_tensor(cases[[i]])))
  }
  expect_identical(as.vector(pt_tensor(factor(c("b", "a", "b")))), c(1L, 0L, 1L))
})

test_that("a float64 is not rounded through float32 on its way", {
  values <- c(0.1, 1 / 3)
  expect_identical(as.vector(torch$tensor(values, dtype = torch$float64)), values)
  expect_identical(as.vector(torch$tensor(values, dtype = "float64")), values)
  expect_identical(as.vector(torch$zeros(2)$double()$new_tensor(values)), values)
  expect_identical(as.vector(torch$zeros(2)$double()$add(values)), values)
  expect_identical(as.vector(torch$DoubleTensor(values)), values)
  expect_identical(as.vector(torch$tensor(c(2^40 + 1, 2), dtype = torch$long)), c(2^40 + 1, 2))
})

test_that("data is copied and contiguous", {
  m <- matrix(c(1, 2, 3, 4), 2)
  copy <- m
  torch$from_numpy(m)$mul_(10)
  torch$as_tensor(m, dtype = "float64")$mul_(10)
  pt_tensor(m, dtype = "float64")$mul_(10)
  pt_import("numpy")$copyto(m, 0)
  expect_identical(m, matrix(1:4 + 0, 2))
  expect_identical(copy, matrix(1:4 + 0, 2))
  expect_identical(as.vector(torch$tensor(m)$view(-1)), c(1, 3, 2, 4))
  expect_identical(dim(pt_tensor(m)$resize_(3, 3)), c(3L, 3L))
})

test_that("NA is NaN in a float dtype, and an error with its position in any other", {
  expect_identical(is.na(as.vector(torch$tensor(c(1, NA)))), c(FALSE, TRUE))
  expect_identical(as.vector(pt_tensor(c(1L, NA), dtype = "float32")), c(1, NaN))
  expect_identical(as.vector(pt_tensor(c(TRUE, NA), dtype = "float32")), c(1, NaN))
  for (data in list(c(1L, NA, 3L), c(TRUE, NA), factor(c("a", NA)))) {
    error <- expect_error(torch$tensor(data)$sum(), "position 2", class = "retorch_error_missing_value")
    expect_identical(error$position, 2L)
  }
  expect_error(pt_tensor(c(1, NA), dtype = "int64"), class = "retorch_error_missing_value")
  expect_error(pt_tensor(matrix(c(1:4, NA, 6L), 2)), "[1, 3]", fixed = TRUE, class = "retorch_error_missing_value")
  expect_error(pt_tensor(NA), class = "retorch_error_missing_value")
  expect_error(pt_import("builtins")$len(NA_character_), class = "retorch_error_missing_value")
})

test_that("a value that the dtype cannot hold is never silent", {
  expect_warning(torch$tensor(c(1, 1e40)), "float64", class = "retorch_warning")
  expect_warning(pt_tensor(70000L, dtype = "float16"), "float64", class = "retorch_warning")
  expect_no_warning(pt_tensor(c(Inf, NaN, 3e38, 3e38)))
  expect_error(pt_tensor(c(1, 256), dtype = "uint8"), "256 at position 2", class = "retorch_error_dtype")
  expect_error(torch$tensor(2^63, dtype = "int64"), class = "retorch_error_dtype")
  expect_error(pt_tensor(1i, dtype = "float32"), "imaginary", class = "retorch_error_dtype")
})

test_that("integer64 is exact in and out", {
  skip_if_not_installed("bit64")
  big <- bit64::as.integer64(c("9007199254740993", "-3"))
  expect_identical(as.vector(pt_tensor(big)), big)
  expect_identical(as.vector(torch$tensor(big) + 2), big + 2L)
  expect_identical(pt_tensor(big[1])$item(), big[1])
  expect_error(pt_tensor(bit64::NA_integer64_), class = "retorch_error_missing_value")
})

test_that("an R array becomes the tensor that is wanted", {
  layer <- nn$Linear(2, 3)
  m <- matrix(c(1, 2, 3, 4), 2)
  expected <- m %*% t(as.array(layer$weight)) + rep(as.vector(layer$bias), each = 2)
  expect_equal(as.array(layer(m)), expected, tolerance = 1e-6)
  expect_equal(as.array(layer(matrix(1:4, 2))), expected, tolerance = 1e-6)
  expect_equal(as.array(layer(as.data.frame(m))), expected, tolerance = 1e-6)
  expect_identical(dtype_of(layer$double()(m)), "float64")
  expect_identical(dim(nn$Linear(1, 3)(0.5)), 3L)

  logits <- torch$zeros(2, 4)
  for (labels in list(0:1, c(0, 1), array(0:1), factor(c("a", "b")), matrix(0.25, 2, 4))) {
    expect_equal(nn$CrossEntropyLoss()(logits, labels)$item(), log(4), tolerance = 1e-6)
  }
  expect_equal(nn$functional$cross_entropy(torch$zeros(1, 4), 2)$item(), log(4), tolerance = 1e-6)
  expect_identical(dim(nn$Sequential(nn$Embedding(5, 3))(c(0, 4))), c(2L, 3L))
  expect_identical(as.vector(torch$arange(5)$index_select(0, c(4, 0))), c(4L, 0L))
  expect_identical(as.vector(torch$cat(list(pt_ones(1), c(2, 3)))), c(1, 2, 3))
  expect_identical(as.vector(torch$maximum(pt_tensor(c(-1, 1)), 0)), c(0, 1))
})

test_that("code that does not use torch gets NumPy arrays at full precision", {
  expect_identical(pt_import("numpy")$sum(matrix(c(0.1, 0.2))), 0.1 + 0.2)
  expect_identical(pt_import("numpy")$zeros(c(2, 3)), matrix(0, 2, 3))
})

test_that("what is not numbers is refused by name", {
  expect_error(pt_tensor(iris), "`Species`", class = "retorch_error_dtype")
  expect_error(pt_tensor(data.frame(a = 1, when = Sys.Date())), "`when`", class = "retorch_error_dtype")
  expect_error(pt_tensor(data.frame(a = 1, id = "x")), "`id`", class = "retorch_error_dtype")
  expect_error(pt_tensor(letters), "text", class = "retorch_error_dtype")
  expect_error(torch$tensor(Sys.time()), "POSIXct", class = "retorch_error_dtype")
  expect_error(torch$tensor(list(1:2, 1:3)), "element 2", class = "retorch_error_shape")
  expect_error(pt_tensor(NULL), class = "retorch_error_argument")
})

test_that("lists may be nested only so deep", {
  nested <- 1
  for (i in 1:70) nested <- list(nested)
  expect_error(torch$tensor(nested), "64 deep", class = "retorch_error_argument")
  expect_error(pt_to(nested, "cpu"), "64 deep", class = "retorch_error_argument")
  cyclic <- python_module("def make():", "    x = [1.5]", "    x.append(x)", "    return x")$make()
  expect_identical(cyclic[[1]], 1.5)
  expect_s3_class(cyclic[[2]], "python.builtin.list")
})

test_that("whole doubles beside integers are not rounded through float32", {
  ids <- pt_tensor(20240100:20240102)
  expect_identical(as.vector(torch$isin(ids, c(20240100, 20240102))), c(TRUE, FALSE, TRUE))
  expect_identical(as.vector(ids$eq(c(20240100, 20240100, 20240100))), c(TRUE, FALSE, FALSE))
  expect_identical(as.vector(torch$searchsorted(ids, c(20240101, 20240102))), 1:2)
  expect_identical(as.vector(torch$cat(list(ids, 7))), c(20240100:20240102, 7L))
  expect_identical(dtype_of(torch$index_select(diag(2), 0, pt_tensor(0:1))), "float32")
})

test_that("R data reaches losses, distributions, transforms and samplers", {
  for (target in list(0:1, c(FALSE, TRUE))) {
    expect_equal(nn$BCEWithLogitsLoss()(pt_zeros(2), target)$item(), log(2), tolerance = 1e-6)
  }
  expect_equal(torch$distributions$Normal(0, 1)$icdf(0.975)$item(), qnorm(0.975), tolerance = 1e-6)
  expect_identical(as.vector(torch$einsum("ij,j->i", pt_eye(2), c(1, 2))), c(1, 2))
  expect_identical(as.array(nn$utils$rnn$pad_sequence(list(c(1, 2), 4))), matrix(c(1, 2, 4, 0), 2))
  expect_identical(torch$func$grad(function(x) x^2)(3)$item(), 6)
  expect_identical(torch$func$grad(function(a, b) a * b, argnums = c(0, 1))(2, 5)[[1]]$item(), 5)
  # Forward mode warns of a deprecation inside PyTorch.
  pushed <- suppressWarnings(torch$func$jvp(function(x) x * 3, list(pt_ones(2)), list(c(1, 2))))
  expect_identical(as.vector(pushed[[2]]), c(3, 6))
  expect_identical(as.array(torch$autograd$functional$hessian(function(x) sum(x^2), c(1, 2))), diag(2, 2))
  expect_identical(as.vector(torch$func$vmap(function(a) a %/% 2 + 1)(1:3)), c(1L, 2L, 2L))

  data <- torch$utils$data
  batches <- as.list(data$DataLoader(data$TensorDataset(c(5, 6, 7)), batch_sampler = list(c(2, 0), I(1))))
  expect_identical(lapply(batches, function(batch) as.vector(batch[[1]])), list(c(7, 5), 6))
  own <- python_module("import torch", "def kind(y): return type(y).__name__")
  expect_identical(own$kind(c(1, 2)), "Tensor")
})

test_that("torch$save() loses no R data silently", {
  path <- withr::local_tempfile()
  kept <- list(levels = c("a", "b"), center = c(0.1, 2), epoch = 3, ids = 1:2)
  torch$save(c(kept, list(m = matrix(20240101))), path)
  expect_identical(torch$load(path)[1:4], kept)
  expect_identical(torch$load(path)$m$item(), 20240101)
  expect_error(torch$save(list(y = factor("a")), path), "obj$y", fixed = TRUE, class = "retorch_error_argument")
  expect_error(torch$save(list(list(iris[1:4])), path), "data frame", class = "retorch_error_argument")
  expect_warning(torch$save(list(v = c(a = 1, b = 2)), path), "names", class = "retorch_warning")
})

test_that("a lone number is not taken for the size of uninitialized memory", {
  expect_error(torch$LongTensor(3), "I(x)", fixed = TRUE, class = "retorch_error_argument")
  expect_identical(as.vector(torch$LongTensor(I(3))), 3L)
  expect_identical(dim(torch$Tensor(2, 3)), 2:3)
})

test_that("timestamps and identifiers are not rounded to float32, by any way in", {
  start <- 1709287230
  seconds <- start + c(0, 30, 60)
  x <- pt_zeros(3)
  ways <- alist(
    pt_tensor(seconds), pt_tensor(start), pt_tensor(c(seconds, NA, 0)), pt_tensor(start + 3600 * 0:8000),
    pt_tensor(2^24 + 0:3), pt_tensor(seconds, like = x), pt_to(seconds, "cpu"), pt_full(2, value = start),
    pt_tensor(data.frame(seconds, y = 0.5)), pt_tensor(data.frame(id = 20240101:20240103, y = 0.5)),
    pt_tensor(t(seconds)), pt_tensor(as.list(seconds)), torch$tensor(seconds), torch$tensor(start),
    torch$cat(list(x, seconds)), x$add(seconds), x$add(start), x$clone()$fill_(start), torch$full(2, start),
    nn$Linear(1, 1)(matrix(seconds)), x + seconds, x[] <- seconds, x[1] <- start, x$py[0] <- start
  )
  expect_identical(as.vector(x$add(4)), rep(4, 3))
  for (code in ways) expect_error(eval(code), "float64", class = "retorch_error_dtype", label = deparse1(code))
  expect_identical(as.vector(diff(pt_tensor(seconds, dtype = "int64"))), c(30L, 30L))
  expect_identical(as.vector(x$double() + seconds), seconds)
  expect_identical(as.vector(x$long()$add(start)), rep(as.integer(start), 3))
})

test_that("amounts, round numbers and an explicit float32 are rounded", {
  withr::local_seed(1)
  seconds <- 1709287230 + c(0, 30, 60)
  populations <- c(1411750001, 331893745, 67749633)
  x <- pt_ones(3)
  ways <- alist(
    pt_tensor(populations), pt_tensor(round(runif(1e5, 1e6, 1e9))), pt_tensor(round(rnorm(200, 5e7, 1e6))),
    pt_tensor(c(331002651, 332403651, 333287557)), pt_tensor(populations) - 67749633, pt_tensor(1e12),
    pt_tensor(populations)$sub(67749633), nn$Linear(2, 1)(cbind(populations, 1)), nn$Linear(2, 1)(c(331893745, 2)),
    x * 1e10, x / 331893745, x$mul(331893745), x + 1e11, x$masked_fill(x > 0, -2^32 + 1), replace(x, 1, -1e9),
    pt_tensor(seconds, dtype = "float32"), torch$tensor(seconds, dtype = "float32"),
    nn$Linear(1, 1)(331893745), pt_to(seconds, dtype = "float32"), pt_full(2, value = seconds[[1]], dtype = "float32")
  )
  for (code in ways) expect_identical(dtype_of(expect_no_warning(eval(code))), "float32", label = deparse1(code))
})
