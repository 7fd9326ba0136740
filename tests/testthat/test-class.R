builtins <- function() pt_import("builtins")

test_that("an optimizer keeps its state, and works with schedulers, hooks and state dicts", {
  momentum <- pt_class(
    "Momentum",
    inherit = torch$optim$Optimizer,
    initialize = function(params, lr) super$initialize(params, list(lr = lr)),
    step = function(closure = NULL) {
      with(torch$no_grad(), for (group in self$param_groups) {
        for (p in group$params) {
          state <- self$state[[p]]
          if (!length(state)) state$buffer <- torch$zeros_like(p)
          state$buffer <- 0.9 * state$buffer + p$grad
          p$sub_(group$lr * state$buffer)
        }
      })
    }
  )
  steps <- pt_class(
    "Steps",
    inherit = torch$optim$lr_scheduler$LRScheduler,
    initialize = function(optimizer, milestones) {
      self$milestones <- milestones
      self$rule <- function(passed) 0.5^passed
      super$initialize(optimizer)
    },
    get_lr = function() self$base_lrs * self$rule(sum(self$last_epoch >= self$milestones))
  )
  run <- function(optimizer_of, scheduler_of) {
    w <- pt_ones(2, requires_grad = TRUE)
    path <- withr::local_tempfile()
    calls <- 0
    for (part in 1:2) {
      optimizer <- optimizer_of(list(w), lr = 0.1)
      optimizer$register_step_post_hook(function(...) calls <<- calls + 1)
      scheduler <- scheduler_of(optimizer, c(2, 4))
      if (part == 2) pt_load(path, into = list(optimizer, scheduler))
      for (i in 1:3) {
        optimizer$zero_grad()
        sum(w^2)$backward()
        optimizer$step()
        scheduler$step()
      }
      pt_save(list(optimizer, scheduler), path)
    }
    list(as.vector(w), scheduler$get_last_lr(), calls)
  }
  expected <- run(
    function(...) torch$optim$SGD(..., momentum = 0.9), function(...) torch$optim$lr_scheduler$MultiStepLR(..., 0.5)
  )
  expect_no_warning(got <- run(momentum, steps))
  expect_equal(got, expected, tolerance = 1e-6)
})

test_that("a data set counts from 0 for Python and from 1 for R, and its rows collate as tensors", {
  flowers <- pt_class(
    "Flowers",
    inherit = torch$utils$data$Dataset,
    initialize = function(frame) self$frame <- frame,
    `__len__` = function() nrow(self$frame) + 0,
    `__getitem__` = function(i) list(x = unlist(self$frame[i + 1, 1:4]), y = self$frame$Species[i + 1]),
    classes = pt_property(function() levels(self$frame$Species))
  )(iris)
  expect_length(flowers, 150)
  expect_identical(flowers$frame, iris)
  expect_equal(as.vector(flowers[[2]]$x), unname(unlist(iris[2, 1:4])), tolerance = 1e-6)
  expect_identical(python("len(list(d))", d = flowers), 150L)
  batch <- pt_batches(torch$utils$data$DataLoader(flowers, batch_size = 150))[[1]]
  expect_equal(as.array(batch$x), unname(as.matrix(iris[1:4])), tolerance = 1e-6)
  expect_identical(as.vector(batch$y), as.integer(iris$Species) - 1L)
  fit <- quiet_fit(nn$Linear(4, 3), flowers)
  expect_identical(levels(predict(fit, flowers)), levels(iris$Species))
})

test_that("a sampler or a stream gives a vector, a list, a function, or itself", {
  data <- torch$utils$data
  rows <- function(...) lapply(as.list(data$DataLoader(...)), function(batch) as.vector(batch))
  sampler <- function(value) pt_class("S", inherit = data$Sampler, `__iter__` = function() value)()
  numbers <- pt_class("D", inherit = data$Dataset, `__getitem__` = function(i) c(10L, 20L, 30L)[i + 1])()
  expect_identical(rows(numbers, sampler = sampler(c(2, 0)), batch_size = 2), list(c(30L, 10L)))
  expect_identical(rows(numbers, sampler = sampler(1)), list(20L))
  expect_identical(rows(numbers, batch_sampler = sampler(split(c(2, 0, 1), c(1, 1, 2)))), list(c(30L, 10L), 20L))

  countdown <- function(n) function() if (n > 0) (n <<- n - 1L)
  streams <- list(
    list(`__iter__` = function() countdown(3L)), list(`__iter__` = function() 2:0),
    list(`__iter__` = function() builtins()$range(2, -1, -1)),
    list(
      `__iter__` = function() {
        self$n <- 3L
        self
      },
      `__next__` = function() if (self$n > 0) (self$n <- self$n - 1L)
    )
  )
  for (methods in streams) {
    stream <- pt_class("Stream", !!!methods, inherit = data$IterableDataset)()
    for (epoch in 1:2) expect_identical(rows(stream, batch_size = 2), list(2:1, 0L))
  }
})

test_that("a distribution has constraints, and properties where its parent has them", {
  d <- torch$distributions
  laplace <- pt_class(
    "Laplace",
    inherit = d$Distribution,
    arg_constraints = list(scale = d$constraints$positive), support = d$constraints$real, has_rsample = TRUE,
    initialize = function(scale) {
      self$scale <- scale
      super$initialize(scale$shape)
    },
    variance = function() 2 * self$scale^2,
    log_prob = function(value) -abs(value) / self$scale - log(2 * self$scale)
  )
  scale <- pt_tensor(c(1, 3))
  expect_equal(as.vector(laplace(scale)$stddev), as.vector(d$Laplace(0, scale)$stddev))
  joint <- function(each) d$Independent(each, 1)$log_prob(c(0.5, -2))$item()
  expect_equal(joint(laplace(scale)), joint(d$Laplace(0, scale)), tolerance = 1e-6)
  expect_identical(laplace(scale)$batch_shape, 2L)
  expect_error(laplace(-scale), "scale", class = "retorch_error")
  expect_no_warning(pt_class("Free", inherit = d$Distribution, arg_constraints = list())())
})

test_that("special methods, properties and fields work from both languages", {
  money <- pt_class(
    "Money",
    `__init__` = function(self, amount) self$amount <- amount,
    `__add__` = function(other) money(self$amount + if (is.numeric(other)) other else other$amount),
    `__eq__` = function(other) self$amount == other$amount,
    `__call__` = function(times) self$amount * times,
    `__repr__` = function() sprintf("<%g coins>", self$amount),
    `__enter__` = function() self$amount,
    `__exit__` = function(...) self$amount <- 0,
    cents = pt_property(function() 100 * self$amount, function(value) self$amount <- value / 100),
    fixed = pt_property(function() TRUE),
    parts = c(1, 2)
  )
  x <- money(2)
  expect_true(x + money(1) + 1 == money(4))
  expect_identical(x(3), 6)
  expect_output(print(x), "<2 coins>")
  x$cents <- 50
  expect_identical(python("(x.amount, x.cents, sum(x.parts))", x = x), list(0.5, 50, 3))
  expect_error(x$fixed <- FALSE, class = "retorch_error")
  expect_error(python("x.parts.append(3)", x = x), "only R can change it")
  expect_identical(with(x, as = amount, amount), 0.5)
  expect_identical(x$amount, 0)
})

test_that("super follows Python's order through several parents, in R and in Python", {
  base <- python_module(
    "class Base:",
    "    def __init__(self, n: int): self.n = list(range(n))",
    "    def who(self): return 'base'",
    "    @classmethod",
    "    def make(cls): return 'python'",
    "    @staticmethod",
    "    def twice(x): return x"
  )$Base
  side <- function(name) pt_class(name, inherit = base, who = function() paste(name, super$who()))
  both <- pt_class(
    "Both",
    inherit = list(side("left"), side("right")), initialize = function() super$initialize(2),
    make = function() paste(self$`__name__`, super$make()), twice = function(x) 2 * x
  )
  expect_identical(both()$who(), "left right base")
  seen <- python("(k().who(), k().n, k.make(), k.twice(1.5))", k = both)
  expect_identical(seen, list("left right base", 0:1, "Both python", 3))
  mixed <- pt_module(inherit = list(nn$Linear, pt_class("Named", label = function() "mine")))(2, 1)
  expect_identical(list(mixed$label(), length(mixed$parameters())), list("mine", 2L))
})

test_that("a decorated method has its self, and inherits() knows the class", {
  scaler <- pt_class("Scaler", by = 2, scale = torch$no_grad()(function(x) x * self$by))
  result <- scaler()$scale(pt_ones(1, requires_grad = TRUE))
  expect_identical(list(result$item(), result$requires_grad), list(2, FALSE))
  expect_identical(c(inherits(scaler(), scaler), inherits(nn$ReLU(), scaler)), c(TRUE, FALSE))
})

test_that("metaclasses and __new__ have their say, and initialize still gets R's values", {
  module <- python_module(
    "import abc",
    "class Counting(type):",
    "    made = []",
    "    def __call__(cls, *args, **kwargs):",
    "        Counting.made.append(args[0])",
    "        return super().__call__(*args, **kwargs)",
    "class Counted(metaclass=Counting): pass",
    "class Shape(abc.ABC):",
    "    @abc.abstractmethod",
    "    def area(self): ..."
  )
  keep <- function(name, value) self$value <- value
  child <- pt_class("Child", inherit = module$Counted, initialize = keep)
  expect_identical(child("a", value = iris[1:2, ])$value, iris[1:2, ])
  expect_identical(pt_class("Own", metaclass = module$Counting, initialize = keep)("b", factor("f"))$value, factor("f"))
  expect_identical(module$Counting$made, c("a", "b"))
  expect_error(pt_class("Blob", inherit = module$Shape)(), "area", class = "retorch_error_argument")
  expect_identical(pt_class("Dot", inherit = module$Shape, area = function() 0)()$area(), 0)
  table <- pt_class("Table", inherit = builtins()$dict, `__missing__` = function(key) toupper(key))(a = "b")
  expect_identical(c(table[["a"]], table[["c"]]), c("b", "C"))
})

test_that("a method that ends in an assignment gives None, and its changes to a dict reach the caller", {
  module <- python_module(
    "def run(callback):",
    "    logs = {'loss': 0.5}",
    "    return callback.on_log(logs=logs, other=1), logs"
  )
  callback <- pt_class("Callback", on_log = function(logs, ...) logs$thrice <- 3 * logs$loss)()
  expect_identical(module$run(callback), list(NULL, list(loss = 0.5, thrice = 1.5)))
})

test_that("arguments are evaluated at the call, in the order written", {
  encoder <- nn$Linear(2, 2)
  straight_through <- function(z) {
    rounded <- with(torch$no_grad(), z$round())
    z + (rounded - z)$detach()
  }
  parent <- pt_module(round = straight_through, initialize = function(z) with(torch$no_grad(), self$z <- z))
  child <- pt_module(inherit = parent, again = function(x) super$round(encoder(x)), order = function(a, b) c(a, b))
  x <- pt_ones(1, 2)
  net <- child(encoder(x))
  for (result in list(net$z, net$round(encoder(x)), net$again(x), straight_through(encoder(x)))) {
    expect_true(result$requires_grad)
  }
  count <- 0
  expect_identical(net$order(b = (count <- count + 1), a = (count <- count + 1)), c(2, 1))
  once <- c(net$order(!!!list(b = 0), a = (count <- count + 1)), child(count <- count + 1)$z)
  once <- c(once, child(!!!list(z = (count <- count + 1)))$z, count)
  expect_identical(once, c(3, 0, 4, 5, 5))
  without_grad <- function(code, is_off = TRUE) if (is_off) with(torch$no_grad(), force(code)) else code
  expect_false(without_grad(encoder(x))$requires_grad)
})

test_that("a long list in a field takes as many calls to grow as a short one, and stays right", {
  net <- pt_module(initialize = function() self$saved <- list(), forward = function(x) {
    self$saved[[length(self$saved) + 1]] <- x
    x
  })()
  expected <- lapply(1:200, function(i) pt_tensor(i + 0))
  converted <- 0
  as_field_before <- as_field
  local_mocked_bindings(as_field = function(...) {
    converted <<- converted + 1
    as_field_before(...)
  })
  for (x in expected[1:100]) net(x)
  converted <- 0
  for (x in expected[101:200]) net(x)
  expect_identical(converted, 100)
  net$saved[[7]] <- expected[[7]] <- "seven"
  expect_identical(python("len(net.saved), net.saved[6], net.saved[199].item()", net = net), list(200L, "seven", 200))
  python("setattr(net.saved, '0', 0.5)", net = net)
  expect_identical(net$saved[[1]], 0.5)
  expect_identical(twin_of(net)$saved[[200]]$item(), 200)
})

test_that("a long list of parameters is registered in order, and follows functional_call()", {
  net <- pt_module(
    initialize = function() for (i in 1:40) self$gains[[paste0("g", i)]] <- nn$Parameter(pt_tensor(i + 0)),
    gains = list(), forward = function(x) x * Reduce(`+`, self$gains)
  )()
  net$gains$g35 <- nn$Parameter(pt_tensor(0))
  expect_named(net$named_parameters(), paste0("gains.g", 1:40))
  expect_identical(net(pt_ones(1))$item(), 820 - 35)
  expect_identical(torch$func$functional_call(net, list(gains.g1 = pt_tensor(101)), list(pt_ones(1)))$item(), 885)
  expect_identical(net(pt_ones(1))$item(), 820 - 35)
})

test_that("the default of a field does not hide the layer or parameter that replaces it", {
  net <- pt_module(
    layer = NULL, gain = NULL, activation = "none",
    initialize = function() {
      self$layer <- nn$Linear(1, 1)
      self$gain <- nn$Parameter(pt_tensor(2))
      self$activation <- nn$ReLU()
    }
  )()
  expect_named(net$named_parameters(), c("gain", "layer.weight", "layer.bias"))
  expect_identical(c(net$gain$item(), net$layer$in_features, net$activation(pt_tensor(-1))$item()), c(2, 1, 0))
})

test_that("a fit that holds an object of an R class is saved whole", {
  gain <- pt_class("Gain", initialize = function(by) self$by <- by, `__call__` = function(x) x * self$by[[2]])
  net <- pt_module(
    initialize = function() {
      self$layer <- nn$Linear(4, 3)
      self$gain <- gain(c(1, 3))
    },
    forward = function(x) self$gain(self$layer(x))
  )
  fit <- quiet_fit(net(), flowers(), iris$Species)
  path <- withr::local_tempfile()
  pt_save(fit, path)
  expect_equal(predict(pt_load(path), flowers(), "prob"), predict(fit, flowers(), "prob"))
})

test_that("a class that cannot be made is refused", {
  calls <- alist(
    pt_class(1), pt_class("A", sum), pt_class("A", inherit = 1), pt_class("A", initialize = 1), pt_property(1),
    pt_class("A")(1), pt_class("A", inherit = torch$relu)(), pt_class("A", inherit = builtins()$bool)(),
    pt_class("A", f = function() super$absent)()$f(), pt_module("A", f = identity), pt_class(n = "a", "A")
  )
  for (call in calls) expect_error(eval(call), class = "retorch_error_argument", info = deparse1(call))
  expect_error(torch$save(pt_class("A")(), withr::local_tempfile()), "pt_save", class = "retorch_error")
})

test_that("an inherited constructor refuses an argument that is given twice", {
  layer <- pt_module("Layer", inherit = nn$Linear)
  expect_error(layer(2, out_features = 3, out_features = 4), "given twice", class = "retorch_error_argument")
})
