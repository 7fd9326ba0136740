shown_by <- function(parameter) {
  name <- sub("[:=].*", "", parameter)
  python_module("from typing import *", sprintf("def f(%s): return repr(%s)", parameter, name))$f
}

test_that("containers arrive as Python code would write them", {
  cases <- list(
    list("a: dict[str, int]", list(neg = 0, pos = 1), "{'neg': 0, 'pos': 1}"),
    list("a: Mapping[str, int] | None = None", c(neg = 0, pos = 1), "{'neg': 0, 'pos': 1}"),
    list("a: dict[str, float]", list(n = 1), "{'n': 1.0}"),
    list("a: dict[int, str]", list(`0` = "neg", `1` = "pos"), "{0: 'neg', 1: 'pos'}"),
    list("a: dict[str, str]", list(`0` = "neg"), "{'0': 'neg'}"),
    list("a: dict[str, list[int]]", list(k = 3, j = c(1, 2)), "{'k': [3], 'j': [1, 2]}"),
    list("a: dict", list(), "{}"),
    list("a: list[list[int]]", list(c(1, 2), 3), "[[1, 2], [3]]"),
    list("a: tuple[int, ...]", 3, "(3,)"),
    list("label2id", list(neg = 0), "{'neg': 0}"),
    list("id2label", list(`0` = "neg"), "{0: 'neg'}"),
    list("token_ids", c(1, 2), "[1, 2]"),
    list("kernel_size", c(1, 2), "(1, 2)"),
    list("batch_shape", 3, "torch.Size([3])"),
    list("a", list(list(input_ids = 7, label = 1), list(input_ids = c(7, 8), label = 0)),
         "[{'input_ids': [7], 'label': 1}, {'input_ids': [7, 8], 'label': 0}]"),
    list("a", list(list(label = 1), list(label = 2.5)), "[{'label': 1.0}, {'label': 2.5}]")
  )
  for (case in cases) expect_identical(shown_by(case[[1]])(case[[2]]), case[[3]], info = case[[1]])
  expect_true(pt_import("builtins")$isinstance(nn$ReLU(), list(nn$Linear, nn$Module)))
})

test_that("each container has an explicit spelling, which its error names", {
  expect_identical(shown_by("size")(reticulate::r_to_py(list(1L, 2L))), "[1, 2]")
  expect_identical(shown_by("a: list")(reticulate::tuple(1L, nn$ReLU())), "(1, ReLU())")
  expect_identical(shown_by("a")(reticulate::py_dict(0:1, list("a", "b"))), "{0: 'a', 1: 'b'}")
  module <- python_module(
    "def grow(size): size.append(1)", "def key(a): return {a: 1}", "def first(a): return a[0]", "def count(a): len(a)"
  )
  expect_error(module$grow(c(1, 2)), "reticulate::r_to_py(list(", fixed = TRUE)
  expect_error(module$key(list(1, 2)), "reticulate::tuple(", fixed = TRUE)
  expect_error(module$first(list(`0` = "a")), "reticulate::py_dict(", fixed = TRUE)
  expect_error(module$count(1), "I(x)", fixed = TRUE)
})

test_that("a float32 array is handed on as float32", {
  single <- reticulate::np_array(diag(2), "float32")
  module <- python_module("def dtype(x): return str(x['a'].dtype)", "def of(f): return str(f().dtype)")
  expect_identical(module$dtype(list(a = single)), "float32")
  expect_identical(module$of(function() single), "float32")
  expect_identical(c(dtype_of(torch$from_numpy(single)), dtype_of(pt_tensor(single))), c("float32", "float32"))
  expect_error(nn$Linear(2, 1)(torch$from_numpy(diag(2))), 'np_array(x, "float32")', fixed = TRUE)
})

test_that("operators are those of any object that has them", {
  module <- python_module(
    "class Echo:",
    "    def __add__(self, other): return Echo() if isinstance(other, Echo) else repr(other)",
    "    def __rmul__(self, other): return 'rmul'",
    "    def __matmul__(self, other): return 'matmul'",
    "    def __rmatmul__(self, other): return 'rmatmul'",
    "    def __neg__(self): return 'neg'",
    "    def __invert__(self): return 'invert'",
    "    def size(self, n: int): return list(range(n))"
  )
  echo <- module$Echo()
  x <- pt_ones(1)
  expect_identical(
    c(echo + x, echo + 2, x * echo, 2 * echo, echo %*% x, x %*% echo, -echo, !echo),
    c("tensor([1.])", "2", "rmul", "rmul", "matmul", "rmatmul", "neg", "invert")
  )
  expect_identical((echo + echo)$size(2), 0:1)
  expect_length(nn$Sequential(nn$ReLU()) * 2 + nn$Sequential(nn$Tanh()), 3)
  expect_error(echo - x, "unsupported operand", class = "retorch_error")
})

test_that("pt_slice() is Python's slice, and the hints about slices can be pasted", {
  x <- torch$arange(12)$view(2, 6)
  n <- 2
  slices <- list(":2" = pt_slice(to = n), "-2:" = pt_slice(-n), "1::2" = pt_slice(1, NULL, n))
  slices[["1:4"]] <- pt_slice(x$py[0, 1], 4)
  for (text in names(slices)) {
    expect_identical(as.array(x$py[, slices[[text]]]), as.array(python(sprintf("x[:, %s]", text), x = x)))
  }
  expect_identical(as.array(x$py[, list(-1)]), as.array(python("x[:, [-1]]", x = x)))
  expect_identical(as.array(x$py[, list(0, 1)]), as.array(python("x[:, [0, 1]]", x = x)))
  expect_identical(dim(x$py[paste0(":", 100000)]), c(2L, 6L))
  x$py[, pt_slice(n)] <- 0
  expect_identical(sum(x)$item(), 14L)
  expect_length(nn$Sequential(nn$ReLU(), nn$Tanh(), nn$GELU())[pt_slice(to = -1)], 2)
  expect_error(x$py[, 0:n], "`pt_slice(0, n)`", fixed = TRUE)
  expect_error(x$py[, 1:(n + 1)], "`pt_slice(1, n + 1)`", fixed = TRUE)
  expect_error(x$py[, 0:2], '`"0:2"`', fixed = TRUE)
  for (call in alist(pt_slice(0.5), pt_slice(by = 0), pt_slice(1:2), x[pt_slice(0, 1)], x$py[list("a:b")])) {
    expect_error(eval(call), class = "retorch_error_argument")
  }
})

test_that("a tensor joins a list as a number does", {
  x <- pt_ones(2)
  expect_identical(append(append(list(), x), x), list(x, x))
  expect_identical(c(a = x, list(b = 1), 2), list(a = x, b = 1, 2))
})

test_that("a dict has its reading methods however it was made", {
  module <- python_module(
    "held = {'a': 1, 'b': 'z'}", "def make(): return dict(held)", "def give(f): return f(dict(held))",
    "def nested(): return [{'inner': dict(held)}]"
  )
  passed <- NULL
  module$give(function(x) passed <<- x)
  built <- pt_import("builtins")$dict(a = 1L, b = "z")
  for (x in list(module$held, module$make(), module$nested()[[1]]$inner, passed, built)) {
    expect_identical(list(x$keys(), x$values(), x$get("c", 5L)), list(c("a", "b"), list(1L, "z"), 5L))
    expect_identical(x$items()[[2]], list("b", "z"))
    expect_null(x$absent)
    expect_identical(capture.output(x), capture.output(list(a = 1L, b = "z")))
  }
  path <- pt_save(list(a = list(b = 1)), withr::local_tempfile())
  expect_true(identical(pt_load(path), list(a = list(b = 1))))
})

test_that("a data set's token ids and labels are ints, unless a loss needs floats", {
  dtypes_of <- function(...) {
    rows <- list(...)
    data <- pt_class("Rows", inherit = torch$utils$data$Dataset,
                     `__len__` = function() length(rows), `__getitem__` = function(i) rows[[i + 1]])
    batch <- pt_batches(torch$utils$data$DataLoader(data(), batch_size = 2))[[1]]
    unname(vapply(as.list(batch), dtype_of, ""))
  }
  ids <- c(5, 6, 7)
  for (labels in list(c(-100, 6, 7), c(0, 1, 1), c(8, 9), 1)) {
    expect_identical(dtypes_of(list(input_ids = ids, labels = labels)), c("int64", "int64"))
  }
  expect_identical(dtypes_of(list(input_ids = ids, label = 1, start_positions = 2)), rep("int64", 3))
  expect_identical(dtypes_of(list(pixel_values = diag(2), labels = diag(2))), c("float32", "int64"))
  expect_identical(dtypes_of(list(input_ids = ids, labels = c(0, 1))), c("int64", "float32"))
  expect_identical(dtypes_of(list(input_ids = ids, label = 1), list(input_ids = ids, label = 2.5))[[2]], "float64")
  expect_identical(dtypes_of(list(x = ids, labels = 1)), c("float32", "float64"))
})

test_that("a size that is passed to a module reaches what takes sizes, and is a tensor elsewhere", {
  x <- torch$ones(1, 1, 2, 6)
  through <- function(f, size) pt_module("Sized", forward = function(x, s) f(x, s))()(x, size)
  sized <- list(
    function(x, s) nn$functional$interpolate(x, size = s), function(x, s) x$view(s), function(x, s) torch$zeros(s),
    function(x, s) x$reshape(-1, s[2]), function(x, s) x$view(list(s[1], s[2])), function(x, s) pt_zeros(s),
    function(x, s) nn$functional$adaptive_avg_pool2d(x, s), function(x, s) nn$functional$pad(x, s * 2),
    function(x, s) nn$functional$interpolate(x, scale_factor = s)
  )
  for (f in sized) for (size in list(c(3, 4), 3:4)) expect_identical(dim(through(f, size)), dim(f(x, size)))
  expect_identical(dtype_of(through(function(x, s) s$unsqueeze(0), c(3, 4))), "float32")
  expect_error(through(sized[[2]], c(3, 4.5)), "whole number", class = "retorch_error_argument")
  expect_error(torch$zeros(pt_tensor(257, dtype = "bfloat16")), "rounded", class = "retorch_error_dtype")
})

test_that("a factor is named where text was wanted", {
  module <- python_module(
    "def declared(text: str | list[str] | list[int]): return text",
    "def undeclared(text): return [each.upper() for each in text]"
  )
  for (f in list(module$declared, module$undeclared)) {
    expect_error(f(factor(c("a", "b"))), "factor.*as.character", class = "retorch_error")
  }
  expect_error(module$undeclared(list(factor("a"))), "factor.*as.character")
  expect_identical(shown_by("a: list[int]")(factor(c("b", "a"))), "[1, 0]")
})
