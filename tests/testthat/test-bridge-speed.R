# The requests that reach the dispatcher when `code` is run once more. A collection may come between, so the fewest.
dispatched <- function(code) {
  code <- rlang::enquo(code)
  rlang::eval_tidy(code)
  cross_before <- cross
  seen <- character()
  local_mocked_bindings(cross = function(target, name, ...) {
    seen <<- c(seen, name %||% "call")
    cross_before(target, name, ...)
  })
  runs <- lapply(1:5, function(i) {
    seen <<- character()
    rlang::eval_tidy(code)
    seen
  })
  runs[[which.min(lengths(runs))]]
}

one_layer <- pt_module(initialize = function() self$fc <- nn$Linear(2, 2), forward = function(x) self$fc(x))

test_that("calls without side effects take the shortcut, and others never do", {
  x <- pt_ones(4, 4)
  net <- one_layer()
  quick <- alist(
    x + x, x %*% x, exp(x), x$view(2, 8), x$sum(dim = 1), x$shape, dim(x), torch$cat(list(x, x), dim = 0),
    nn$functional$softmax(x, dim = -1), net$fc, net$fc$weight, net$training, x[1, ]
  )
  for (call in quick) expect_identical(dispatched(!!call), character(), info = deparse1(call))
  changing <- alist(
    x$add_(0), x$bernoulli(), torch$rand_like(x), nn$functional$dropout(x), nn$functional$relu(x, inplace = TRUE),
    torch$add(x, 0, out = x)
  )
  for (call in changing) expect_length(dispatched(!!call), 1)
})

test_that("a plan gives what a first conversion gives", {
  echo <- function() python_module("def f(x, size=None, lr=None, n=None): return repr((x, size, lr, n))")$f
  planned <- echo()
  values <- list(2, 2.5, 3L, TRUE, NULL, "a", c(2, 3), c(2, 3.5), list(1, 2), list(1, 2.5), 2^60, NaN, -1)
  set.seed(1)
  for (i in 1:150) {
    args <- stats::setNames(sample(values, 2, TRUE), c("", sample(c("size", "lr", "n"), 1)))
    expect_identical(do.call(planned, args), do.call(echo(), args), info = deparse1(args))
  }
  for (i in 1:2) {
    expect_identical(c(dtype_of(pt_tensor(1:2)$add(2)), dtype_of(pt_tensor(1:2)$add(2.5))), c("int64", "float32"))
    expect_identical(dtype_of(pt_tensor(1:2, "uint8")$add(2)), "float32")
    expect_identical(dim(pt_ones(4)$view(c(2, 2))), c(2L, 2L))
    expect_error(pt_ones(4)$view(c(2, 2.5)), "whole number", class = "retorch_error_argument")
  }
})

test_that("a module that is written in R runs in R, unless something stands between", {
  net <- one_layer()
  x <- pt_ones(2)
  plain <- as.vector(net(x))
  expect_identical(dispatched(net(x)), "call")
  chain <- nn$Sequential(net, net)
  expect_identical(dispatched(chain(x)), c("call", "call"))
  double <- function(module, input, output) 2 * output
  for (register in list(net$register_forward_hook, nn$modules$module$register_module_forward_hook)) {
    handle <- register(double)
    hooked <- as.vector(net(x))
    handle$remove()
    expect_false(identical(hooked, plain))
    expect_identical(as.vector(net(x)), plain)
  }
  python("setattr(net, 'forward', lambda x: x * 7)", net = net)
  expect_identical(as.vector(net(x)), c(7, 7))
  expect_identical(as.vector(chain(x)), c(49, 49))
})

test_that("forward gives the same, whichever language calls it", {
  x <- pt_ones(2)
  for (value in list(list(a = x, b = x), list(x, 1), diag(2), c(1, 2), NULL, "text")) {
    net <- pt_module(forward = function(x) value)()
    through_python <- python_module("def call(f, x): return f(x)")$call(net, x)
    expect_identical(capture.output(str(net(x))), capture.output(str(through_python)))
  }
})

test_that("a layer that Python has replaced is not remembered", {
  net <- one_layer()
  chain <- nn$ModuleList(list(nn$ReLU()))
  seen <- function() c(class(net$fc)[[1]], class(chain[[1]])[[1]], class(as.list(chain)[[1]])[[1]])
  seen()
  python("net.add_module('fc', torch.nn.Tanh()), chain.insert(0, torch.nn.Tanh())", net = net, chain = chain)
  expect_identical(seen(), rep("torch.nn.modules.activation.Tanh", 3))
  python("delattr(net, 'fc')", net = net)
  expect_error(net$fc, "no member", class = "retorch_error_argument")
})

test_that("a layer that R has replaced is freed, and a result that Python would refuse is refused", {
  chain <- nn$Sequential(nn$Linear(1, 1))
  replaced <- pt_import("weakref")$ref(chain[[1]])
  chain[[1]] <- nn$ReLU()
  gc()
  expect_null(replaced())
  net <- pt_module(forward = function(x) list(x, more = x))()
  expect_error(net(pt_ones(1)), "names", class = "retorch_error_argument")
})
