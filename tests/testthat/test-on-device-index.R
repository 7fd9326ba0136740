vector_of_four <- function() pt_tensor(c(10, 20, 30, 40), device = pt_device())
two_by_two <- function() pt_tensor(matrix(c(1, 2, 3, 4), 2), device = pt_device())

test_that("indices count from 1, however they are written", {
  x <- vector_of_four()
  m <- two_by_two()
  i <- 1:2
  expect_identical(as.vector(x[1]), 10)
  expect_identical(as.vector(x[-1]), c(20, 30, 40))
  expect_identical(as.vector(x[1:4]), c(10, 20, 30, 40))
  expect_identical(as.vector(x[i]), as.vector(x[1:2]))
  expect_identical(as.vector(x[factor(c("b", "a"))]), c(20, 10))
  expect_identical(dim(m[1, , drop = FALSE]), 1:2)
  expect_identical(dim(m[1:2, 1:2]), c(2L, 2L))
  row_of <- function(m, i, j) m[i, j]
  expect_identical(as.vector(row_of(m, 2)), c(2, 4))
  expect_identical(as.vector(lapply(list(x), `[`, 2)[[1]]), 20)
})

test_that("values are copied on change", {
  x <- vector_of_four()
  y <- x
  y[y > 15] <- 0
  y[[1]] <- 5
  dim(y) <- c(2, 2)
  for (part in list(x[1:2], x[], x[[1]], t(x), rev(x), c(x), head(x), +x, Re(x), aperm(x), round(x))) part$zero_()
  expect_identical(as.vector(x), c(10, 20, 30, 40))
  expect_identical(as.array(y), matrix(c(5, 0, 0, 0), 2))
})

test_that("out of range, NA and 0 are errors before any kernel runs", {
  # On meta no kernel can notice.
  for (x in list(vector_of_four(), pt_zeros(4, device = "meta"))) {
    for (index in list(5, -5, Inf, rep(TRUE, 5), cbind(5))) {
      expect_error(x[index], class = "retorch_error_shape")
      expect_error(x[index] <- 1, class = "retorch_error_shape")
    }
    for (index in list(NA, c(1, NA), c(TRUE, NA), NaN)) expect_error(x[index], class = "retorch_error_missing_value")
    expect_error(x[0], "x[1]`, or in PyTorch's own indexing `x$py[0]", fixed = TRUE, class = "retorch_error_argument")
    expect_error(x[c(-1, 2)], class = "retorch_error_argument")
    expect_error(x["a"], class = "retorch_error_argument")
    expect_error(x[1, 1], class = "retorch_error_shape")
    expect_error(x[[1:2]], class = "retorch_error_argument")
  }
  labels <- pt_tensor(1:3)
  expect_error(labels[2] <- NA, class = "retorch_error_missing_value")
})

test_that("where the languages disagree, both spellings are shown", {
  x <- vector_of_four()
  expect_error(x[x$argmax()], "x\\$py\\[i\\].*as.array", class = "retorch_error_argument")
  expect_error(two_by_two() + c(1, 2), "array\\(v, dim.*pt_tensor", class = "retorch_error_argument")
  expect_error(x$py[1:3], "\"1:3\".*c\\(1:3\\)", class = "retorch_error_argument")
  expect_error(x$py[1:3] <- 0, class = "retorch_error_argument")
  expect_error(sum(two_by_two(), dim = 1), "x$sum(dim", fixed = TRUE, class = "retorch_error_argument")
  expect_error(mean(two_by_two(), dim = 1), class = "retorch_error_argument")
  expect_identical(as.array(two_by_two() + pt_tensor(c(10, 20), like = x)), matrix(c(11, 12, 23, 24), 2))
})

test_that("x$py[] is PyTorch's indexing", {
  x <- pt_tensor(array(1:24, c(4, 3, 2)), device = pt_device())
  perm <- pt_tensor(c(2L, 0L), device = pt_device())
  same <- function(got, text) expect_identical(as.array(got), as.array(python(text, x = x, perm = perm)))
  same(x$py[0], "x[0]")
  same(x$py[-1, , 1], "x[-1, :, 1]")
  same(x$py[perm, "1:3", "..."], "x[perm, 1:3, ...]")
  same(x$py["::2", NULL, "-2:"], "x[::2, None, -2:]")
  same(x$py[c(0, 3), c(1, 2)], "x[[0, 3], [1, 2]]")
  same(x$py[c(TRUE, FALSE, TRUE, FALSE)], "x[[0, 2]]")
  same(x$cpu()$py[x$cpu() > 20], "x.cpu()[x.cpu() > 20]")
  expect_error(x$py["1:x"], class = "retorch_error_argument")
  expect_error(x$py[0.5], class = "retorch_error_argument")
  expect_error(x$py[c(0, NA)], class = "retorch_error_missing_value")
  expect_error(x$py[4], class = "retorch_error_shape")
})

test_that("x$py[] gives views, and assigns in place", {
  x <- vector_of_four()
  alias <- x
  x$py["0:2"]$zero_()
  x$py[-1] <- 7
  x$py[c(0, 2)] <- c(1, 2)
  expect_identical(as.vector(alias), c(1, 0, 2, 7))
  layer <- nn$Linear(2, 1)
  with(torch$no_grad(), layer$weight$py[0, ] <- c(1, 2))
  expect_identical(as.vector(layer$weight), c(1, 2))
  expect_contains(utils::.DollarNames(x, "^p"), c("py", "permute"))
})

test_that("Python's ways to change a part in place are refused, not ignored", {
  layer <- nn$Linear(2, 2)
  w <- layer$weight
  with(torch$no_grad(), {
    expect_error(w[1, ]$fill_(0), "x$py[...]", fixed = TRUE, class = "retorch_error_argument")
    expect_error(nn$init$ones_(w[1, ]), "is a copy", class = "retorch_error_argument")
    expect_error(w[1] <- 0, "x$py[i] <- value", fixed = TRUE, class = "retorch_error_argument")
    nn$init$ones_(w$py[0])
    layer$weight$py[1]$fill_(2)
  })
  layer$weight$data[1, 1] <- 3
  expect_identical(as.array(layer$weight), matrix(c(3, 2, 1, 2), 2))
  expect_true(two_by_two()[1, ]$requires_grad_()$requires_grad)
})

test_that("an R array on the device is indexed, assigned and joined as in base R, in a replay too", {
  withr::local_seed(1)
  dtype <- if (has_float64()) "float64" else "float32"
  # In float32, NA is NaN.
  expect_same <- if (has_float64()) expect_identical else expect_equal
  cases <- alist(
    x[c(3, 1, 3), ], x[, 2], x[2, 3], x[-1, c(TRUE, FALSE, TRUE)], x[2, , drop = FALSE], x[c(1, NA), ], x[0, ],
    x[integer(), 1], x[-9, 2:3], x[c(0, 2), 1], x[x[, 1] > 0, ], x[, 1][c(2, 9)], x[, 1][[2]], x[, 1][cbind(1:2)],
    array(x, 12)[2:3], array(x, 12)[2], array(x, c(2, 3, 2))[, 2, ], as.table(x)[1:2, ], (x > 0.5)[, 1],
    `[<-`(x, 2, , value = x[1, ]), `[<-`(x, c(1, 1), 2, value = 1:2), `[<-`(x, , 1:2, value = x[, 3]),
    `[<-`(x, 14, value = 1), `[[<-`(x, 2, 2, value = 0), c(x, a = 1, NULL), c(x > 0.5, 2L), cbind(1, x, b = x[, 1]),
    rbind(x[1, ], NULL, x), cbind(x, numeric()), rev(x), rev(x[, 1]), aperm(x), aperm(x, resize = FALSE), diff(x),
    diff(x[, 1] > 0.5), diff(x, 9), na.omit(x * c(1, NA)), na.omit(x[, 1] * c(1, NA)), na.omit(x)
  )
  for (labels in list(NULL, list(row = letters[1:4], column = LETTERS[1:3]))) {
    for (code in c(cases, if (length(labels)) alist(x["b", -1], aperm(x, c("column", "row"))))) {
      f <- rlang::new_function(alist(x = ), code, globalenv())
      lifted <- pt_lift(f, device = pt_device(), dtype = dtype)
      for (pass in 1:2) {
        x <- matrix(sample(12) / 16, 4, dimnames = labels)
        expect_same(suppressMessages(lifted(x)), f(x), label = deparse1(code))
      }
    }
  }
})

test_that("rows, columns and joins of an R array on the device need no index of its elements", {
  local_mocked_bindings(device_index = function(where) stop("An index was made."))
  f <- function(x) list(x[c(3, 1), ], x[2, ], cbind(x, 1), rbind(x, x), rev(x), aperm(x), diff(x))
  x <- matrix(1:12 / 4, 4)
  expect_equal(pt_lift(f)(x), f(x))
})

test_that("base R's errors about subscripts hold for an R array on the device", {
  for (f in c(\(x) x[5, ], \(x) x[c(-1, 1), ], \(x) x["a", ], \(x) x[1, 1, 1], \(x) `[<-`(x, 1, , value = 1:3))) {
    expect_error(pt_lift(f)(diag(2)), tryCatch(f(diag(2)), error = conditionMessage), fixed = TRUE)
  }
})

test_that("a tensor of numbers is no subscript for any data, and a logical one is a mask", {
  i <- pt_tensor(1L, device = pt_device())
  w <- c(a = 10, b = 20)
  uses <- alist(x[i], x[[i]], w[i], w[[i]], as.list(w)[[i]], x[i] <- 0, w[i] <- x[1], w[[i]] <- 0, w[i] <- i)
  for (f in lapply(uses, rlang::new_function, args = alist(x = ), env = environment())) {
    expect_error(pt_lift(f)(w), "as.array(i) + 1", fixed = TRUE, class = "retorch_error_argument")
  }
  mask <- pt_tensor(c(FALSE, TRUE), device = pt_device())
  expect_equal(pt_lift(\(x) c(x[mask], w[mask]))(w), c(b = 20, b = 20))
})

test_that("text subscripts work on a tensor that carries R's names", {
  x <- two_by_two()
  attr(x, "in_r") <- list(dimnames = list(c("a", "b"), c("u", "v")))
  expect_identical(as.vector(x["b", ]), c(2, 4))
  expect_identical(dim(x["b", , drop = FALSE]), 1:2)
  expect_null(dim(x["b", ]["v"]))
  expect_identical(as.vector(x[["a", "v"]]), 3)
  x[, "u"] <- 0
  expect_identical(as.vector(x["a", ]), c(0, 3))
  expect_error(x["c", ], class = "retorch_error_argument")
})

test_that("a class's own way of subsetting holds on the device", {
  registerS3method("[", "backwards", function(x, i) unclass(x)[length(x) + 1L - i], baseenv())
  f <- function(x) list(structure(x, class = "backwards")[1:2], rev(structure(x, class = "backwards")))
  expect_equal(pt_lift(f)(c(1, 2, 3)), f(c(1, 2, 3)))
  series <- ts(c(1, 4, 9, 16), start = 2000)
  expect_equal(pt_lift(\(p) diff(series * p, 2))(2), diff(series * 2, 2))
})

test_that("an R array on the device is a subscript of a tensor, from 1", {
  x <- vector_of_four()
  f <- function(i) c(x[i], x[[i[1]]], `[<-`(x, i, value = 0))
  expect_equal(as.vector(pt_lift(f)(c(2, 4))), c(20, 40, 20, 10, 0, 30, 0))
})

test_that("c() keeps a tensor's whole numbers exact wherever it stands", {
  ids <- pt_tensor(2^53, dtype = "int64", device = pt_device())$add(1L)
  joined <- pt_module(forward = function(ids) c(0L, ids))()(ids)
  expect_true(torch$equal(joined[2], ids))
})

test_that("NA in a logical tensor moves with its elements, and is no subscript", {
  x <- pt_tensor(c(1, NA, 3), device = pt_device())
  expect_identical(as.vector(c(rev(x > 2)[2:3], TRUE)), c(NA, FALSE, TRUE))
  expect_error(x[x > 2], "!is.na", fixed = TRUE, class = "retorch_error_missing_value")
  x[x < 2] <- 0
  expect_identical(is.na(as.vector(x)), c(FALSE, TRUE, FALSE))
})

test_that("a traced assignment is right at its own size, and fails at another", {
  skip_if_not(reticulate::py_has_attr(reticulate::import("torch.jit"), "trace"), "this PyTorch has no jit.trace()")
  net <- pt_module(forward = function(x) `[<-`(x, , 2, value = 0))()
  traced <- suppressWarnings(torch$jit$trace(net, pt_ones(2, 2, device = "cpu")))
  expect_identical(as.vector(traced(pt_ones(2, 2, device = "cpu") * 3)), c(3, 3, 0, 0))
  expect_error(traced(pt_ones(3, 2, device = "cpu")), "TorchScript interpreter")
})

test_that("a traced cbind() takes any number of rows", {
  skip_if_not(reticulate::py_has_attr(reticulate::import("torch.jit"), "trace"), "this PyTorch has no jit.trace()")
  net <- pt_module(forward = function(x) cbind(x, x))()
  traced <- suppressWarnings(torch$jit$trace(net, pt_ones(2, 2, device = "cpu")))
  expect_identical(dim(traced(pt_ones(3, 2, device = "cpu"))), c(3L, 4L))
})
