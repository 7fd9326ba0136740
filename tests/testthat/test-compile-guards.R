# `f` and its compiled form agree before and after `change`. An unchanged call is replayed, unless there is a `cause`.
expect_guarded <- function(f, change, info = deparse1(body(f)), cause = NULL) {
  force(info)
  compiled <- pt_compile(f)
  x <- pt_ones(1)
  before <- as.vector(f(x))
  said <- capture_messages(for (i in 1:3) expect_identical(as.vector(compiled(x)), before, info = info))
  expect_identical(recordings_of(compiled), if (is.null(cause)) 1L else NA_integer_, info = paste(info, said))
  if (!is.null(cause)) expect_match(said, cause, fixed = TRUE, info = info)
  force(change)
  expect_false(identical(as.vector(f(x)), before), info = info)
  expect_identical(as.vector(compiled(x)), as.vector(f(x)), info = info)
}

test_that("a Python attribute is guarded, however it is read", {
  optimizer <- torch$optim$SGD(nn$Linear(1, 1)$parameters(), lr = 1)
  schedule <- torch$optim$lr_scheduler$StepLR(optimizer, 1, 0.5)
  halve <- function() c(optimizer$step(), schedule$step())
  expect_guarded(function(x) x * optimizer$param_groups[[1]]$lr, halve())
  expect_guarded(function(x) x * schedule$get_last_lr(), halve(), cause = "get_last_lr")
  expect_guarded(function(x) x * schedule$last_epoch, halve())
  module <- python_module(
    "import numpy, torch, types",
    "rate, table, array = 2.0, {'a': [2.0]}, numpy.ones(1)",
    "class Settings:",
    "    gain = 2.0",
    "    def scaled(self, x): return x * self.gain",
    "    @property",
    "    def twice(self): return 2 * self.gain",
    "class Net(torch.nn.Module):",
    "    def __init__(self):",
    "        super().__init__()",
    "        self.config = types.SimpleNamespace(gains=[2.0])",
    "    def forward(self, x): return x * self.config.gains[0] * rate",
    "def scaled(x): return x * rate"
  )
  settings <- module$Settings()
  net <- module$Net()
  expect_guarded(function(x) x * settings$gain, settings$gain <- 3)
  expect_guarded(function(x) x * settings$twice, settings$gain <- 4)
  expect_guarded(function(x) settings$scaled(x), settings$gain <- 5)
  expect_guarded(function(x) x * module$rate, module$rate <- 3)
  expect_guarded(function(x) module$scaled(x), module$rate <- 4)
  expect_guarded(function(x) x * module$table$a, python("m.table['a'].__setitem__(0, 3.0)", m = module))
  expect_guarded(function(x) x * c(module$array), python("m.array.fill(3)", m = module))
  expect_guarded(net, net$config$gains <- 3, "a module's configuration")
  expect_guarded(net, module$rate <- 5, "a module's global")
  tagged <- pt_ones(1)
  tagged$gain <- 2
  expect_guarded(function(x) x * tagged$gain, tagged$gain <- 3)
  mine <- pt_class("Mine", initialize = function() self$gains <- c(1, 2), scaled = function(x) x * sum(self$gains))()
  expect_guarded(function(x) mine$scaled(x), mine$gains[2] <- 5)
})

test_that("the shape and dtype of a tensor from outside are guarded", {
  w <- pt_ones(2)
  expect_guarded(function(x) x * sum(w) / length(w), w$data <- pt_full(4, value = 3))
  expect_guarded(function(x) x * w$shape[1], w$resize_(6))
  expect_guarded(function(x) x * w$element_size(), w$data <- w$double())
})

test_that("the variables of methods, hooks and inner functions are guarded", {
  rate <- 2
  net <- pt_module(forward = function(x) x * rate, scaled = function(x) x * rate)()
  expect_guarded(net, rate <- 3, "a compiled module")
  expect_guarded(function(x) net(x), rate <- 4)
  expect_guarded(function(x) net$scaled(x), rate <- 5)
  hooked <- nn$Identity()
  hooked$register_forward_hook(function(module, input, output) output * rate)
  expect_guarded(hooked, rate <- 6, "a hook")
  caller <- python_module("def call(f): return f()")$call
  with_local_function <- function(x) {
    y <- x * 2
    x <- caller(function() y * rate)
    y <- NULL
    x
  }
  expect_guarded(with_local_function, rate <- 7)
  made <- pt_module(initialize = function(k) {
    self$scaled <- function(x) x * k
    self$set <- function(value) k <<- value
  })(2)
  expect_guarded(function(x) made$scaled(x), made$set(3))
  handle <- NULL
  withr::defer(handle$remove())
  double_all <- function() nn$modules$module$register_module_forward_hook(function(module, input, output) output * 2)
  expect_guarded(function(x) hooked(x), handle <- double_all())
})

test_that("what the user's Python code reads from the world is not replayed", {
  path <- withr::local_tempfile(lines = "2")
  module <- python_module("def scaled(x, path):", "    with open(path) as file: return x * float(file.read())")
  expect_guarded(function(x) module$scaled(x, path), writeLines("3", path), cause = "uses `open`")
  torch$save(pt_ones(1), path)
  expect_guarded(function(x) x * torch$load(path), torch$save(pt_zeros(1), path), cause = "`load()`")
})

test_that("a hook that keeps an activation sees each call", {
  kept <- list()
  layer <- nn$Identity()
  layer$register_forward_hook(function(module, input, output) kept$h <<- output)
  compiled <- pt_compile(function(x) layer(x * 2))
  for (i in 1:3) {
    suppressMessages(compiled(pt_tensor(i + 0)))
    expect_identical(kept$h$item(), 2 * i)
  }
})

test_that("a data.table may change in place, as a variable, an argument and a field", {
  skip_if_not_installed("data.table")
  table <- data.table::data.table(k = c(1, 1))
  raise <- function() data.table::set(table, 2L, "k", table$k[[2]] + 1)
  expect_guarded(function(x) x * table$k, raise(), cause = "`table` is an object of class data.table")
  net <- pt_module(initialize = function() self$table <- table, forward = function(x) x * self$table$k)()
  expect_guarded(net, raise(), "a field", cause = "data.table")
  given <- pt_compile(function(x, table) x * table$k)
  for (i in 1:3) expect_identical(as.vector(suppressMessages(given(pt_ones(1), raise()))), table$k)
})

test_that("Python's generators, clocks, counters and large objects are not replayed", {
  numpy <- pt_import("numpy")
  generator <- numpy$random$default_rng(1)
  module <- python_module(
    "import numpy, types",
    "def noisy(x): return x * numpy.random.rand()",
    "large = types.SimpleNamespace(words=list(range(100_001)))",
    "def uses_large(x): return x * large.words.pop()",
    "class C:", "    n = 0", "    def up(self): self.n += 1; return self.n"
  )
  counter <- module$C()
  numbers <- pt_import("itertools")$count()
  changing <- list(
    function(x) x * numpy$random$rand(), function(x) x * generator$normal(), function(x) module$noisy(x),
    function(x) x * pt_import("random")$random(), function(x) x$double() * pt_import("time")$perf_counter(),
    function(x) x * pt_import("builtins")$`next`(numbers), function(x) module$uses_large(x),
    function(x) x * counter$up()
  )
  for (f in changing) {
    compiled <- pt_compile(f)
    expect_message(values <- replicate(3, compiled(pt_ones(1))$item()), "runs in R", info = deparse1(f))
    expect_length(unique(values), 3L)
  }
})

test_that("Python's standard library is not taken for the user's own code", {
  module <- python_module("import datetime", "def stamped(x): return x * datetime.datetime.now().microsecond")
  expect_message(pt_compile(function(x) module$stamped(x))(pt_ones(1)), "uses `datetime`")
})
