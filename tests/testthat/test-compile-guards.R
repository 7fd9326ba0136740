# `f` and its compiled form agree before and after `change`, and an unchanged call is replayed.
expect_guarded <- function(f, change, info = deparse1(body(f))) {
  force(info)
  compiled <- pt_compile(f)
  x <- pt_ones(1)
  before <- as.vector(f(x))
  for (i in 1:3) expect_identical(as.vector(compiled(x)), before, info = info)
  cache <- if (inherits(f, "torch.nn.modules.module.Module")) pt_import("retorch.tracing.modules")$cache_of(compiled)
  expect_identical((cache %||% environment(compiled)$state$python$cache)$traced, 1L, info = info)
  force(change)
  expect_false(identical(as.vector(f(x)), before), info = info)
  expect_identical(as.vector(compiled(x)), as.vector(f(x)), info = info)
}

test_that("a Python attribute is guarded, however it is read", {
  optimizer <- torch$optim$SGD(nn$Linear(1, 1)$parameters(), lr = 1)
  schedule <- torch$optim$lr_scheduler$StepLR(optimizer, 1, 0.5)
  halve <- function() c(optimizer$step(), schedule$step())
  expect_guarded(function(x) x * optimizer$param_groups[[1]]$lr, halve())
  expect_guarded(function(x) x * schedule$get_last_lr(), halve())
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

test_that("environments, options and the variables of methods are guarded", {
  state <- new.env()
  state$inner <- list(deeper = list2env(list(k = 2)))
  state$rate <- 2
  name <- "rate"
  expect_guarded(function(x) x * state$rate, state$rate <- 3)
  expect_guarded(function(x) x * state[[name]], state$rate <- 4)
  expect_guarded(function(x) x * state$inner$deeper$k, assign("k", 3, state$inner$deeper))
  expect_guarded(function(x) x * (state$new %||% 1), state$new <- 2)
  account <- methods::setRefClass("Account", list(k = "numeric"), where = environment())$new(k = 2)
  expect_guarded(function(x) x * account$k, account$k <- 3)
  named <- local(function(x) x * get(paste0("k", 1)), list2env(list(k1 = 2), parent = baseenv()))
  expect_guarded(named, assign("k1", 3, environment(named)))
  withr::local_options(retorch_test_gain = 2)
  expect_guarded(function(x) x * getOption("retorch_test_gain"), options(retorch_test_gain = 3))
  rate <- 2
  net <- pt_module(forward = function(x) x * rate, scaled = function(x) x * state$rate)()
  expect_guarded(net, rate <- 3, "a compiled module")
  expect_guarded(function(x) net(x), rate <- 4)
  expect_guarded(function(x) net$scaled(x), state$rate <- 5)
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
  given <- pt_compile(function(x, e) x * e$rate)
  for (value in c(1, 1, 7)) {
    state$rate <- value
    expect_identical(given(pt_ones(1), state)$item(), value)
  }
})

test_that("a variable is guarded behind a formula, eval(), dots and a function's name", {
  scope <- list2env(list(rate = 2, degree = 1, state = list2env(list(k = 2))), parent = globalenv())
  functions <- evalq(envir = scope, {
    model <- y ~ x * rate
    terms <- ~ poly(wt, degree)
    scaled <- function(x) x * rate
    with_state <- function(x, state) x * state$k
    list(
      function(x) eval(model[[3]]), function(x) lapply(list(x), "scaled")[[1]],
      function(x) x * ncol(model.matrix(terms, mtcars)), (function(...) function(x) with_state(x, ...))(state)
    )
  })
  expect_guarded(functions[[1]], scope$rate <- 3)
  expect_guarded(functions[[2]], scope$rate <- 4)
  expect_guarded(functions[[3]], scope$degree <- 2)
  expect_guarded(functions[[4]], assign("k", 3, scope$state))
})

test_that("a hook that keeps an activation sees each call", {
  kept <- list()
  layer <- nn$Identity()
  layer$register_forward_hook(function(module, input, output) kept$h <<- output)
  compiled <- pt_compile(function(x) layer(x * 2))
  for (i in 1:3) {
    compiled(pt_tensor(i + 0))
    expect_identical(kept$h$item(), 2 * i)
  }
})

test_that("a data.table is guarded, as a variable, an argument and a field", {
  skip_if_not_installed("data.table")
  table <- data.table::data.table(k = c(1, 1))
  raise <- function() data.table::set(table, 2L, "k", table$k[[2]] + 1)
  expect_guarded(function(x) x * table$k, raise())
  net <- pt_module(initialize = function() self$table <- table, forward = function(x) x * self$table$k)()
  expect_guarded(net, raise(), "a field")
  given <- pt_compile(function(x, table) x * table$k)
  for (i in 1:3) expect_identical(as.vector(given(pt_ones(1), raise())), table$k)
})

test_that("a function that changes what it reads is never replayed, and one that only keeps a log is", {
  count <- 0
  state <- list2env(list(n = 0))
  counter <- python_module("class C:", "    n = 0", "    def up(self): self.n += 1; return self.n")$C()
  counting <- list(
    function(x) x * (count <<- count + 1), function(x) x * counter$up(),
    function(x) {
      state$n <- state$n + 1
      x * state$n
    }
  )
  for (f in lapply(counting, pt_compile)) expect_identical(replicate(3, f(pt_ones(1))$item()), c(1, 2, 3))
  logging <- pt_compile(function(x) {
    state$n <- state$n + 1
    x
  })
  for (i in 1:3) logging(pt_ones(1))
  expect_identical(state$n, 4)
})

test_that("what cannot be guarded is refused, with its reason as a field", {
  numpy <- pt_import("numpy")
  generator <- numpy$random$default_rng(1)
  module <- python_module(
    "import numpy, types",
    "def noisy(x): return x * numpy.random.rand()",
    "large = types.SimpleNamespace(words=list(range(100_001)))",
    "def uses_large(x): return x * large.words[1]"
  )
  numbers <- pt_import("itertools")$count()
  refused <- list(
    random_numbers = function(x) x * numpy$random$rand(), random_numbers = function(x) x * generator$normal(),
    random_numbers = function(x) x * pt_import("random")$random(), random_numbers = function(x) module$noisy(x),
    random_numbers = function(x) x * runif(1), unseen = function(x) x * pt_import("time")$time(),
    unseen = function(x) x * pt_import("builtins")$`next`(numbers), too_much_state = function(x) module$uses_large(x),
    random_numbers = function(x) x * numpy$random$default_rng()$normal(),
    value_read = function(x) x * x$item(), dynamic_size = function(x) x$nonzero()
  )
  for (i in seq_along(refused)) {
    error <- expect_error(pt_compile(refused[[i]])(pt_ones(1)), class = "retorch_error_compile")
    expect_identical(error$reason, names(refused)[[i]], info = deparse1(refused[[i]]))
  }
  f <- function(x) x + pt_full(3, value = 0.1)
  expect_identical(as.vector(pt_compile(f)(pt_ones(1))), as.vector(f(pt_ones(1))))
})
