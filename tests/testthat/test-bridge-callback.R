test_that("R functions serve as closures, schedules and hooks", {
  w <- pt_tensor(0, requires_grad = TRUE)
  optimizer <- torch$optim$LBFGS(list(w), max_iter = 20)
  optimizer$step(function() {
    optimizer$zero_grad()
    loss <- (w - 3)^2
    loss$backward()
    loss
  })
  expect_equal(w$item(), 3, tolerance = 1e-4)

  schedule <- torch$optim$lr_scheduler$LambdaLR(torch$optim$SGD(list(w), lr = 1), function(epoch) 0.5^(epoch + 1))
  expect_identical(schedule$get_last_lr(), 0.5)
  expect_identical(torch$func$grad(function(x) x^3)(pt_tensor(2))$item(), 12)
})

test_that("a hook that ends in an assignment changes nothing", {
  layer <- nn$Identity()
  seen <- NULL
  layer$register_forward_hook(function(module, input, output) seen <<- output * 0)
  expect_identical(as.vector(layer(pt_ones(1))), 1)
  expect_identical(as.vector(seen), 0)
  layer$register_forward_hook(function(module, input, output) output + 1)
  expect_identical(as.vector(layer(pt_ones(1))), 2)
})

test_that("the user's own conditions come out as themselves", {
  layer <- nn$Identity()
  error <- expect_error(layer$apply(function(m) rlang::abort("no", class = "mine", fact = 1)), class = "mine")
  expect_identical(error$fact, 1)
  expect_false(inherits(error, "retorch_error"))
  expect_warning(layer$apply(function(m) rlang::warn("careful", class = "mine")), class = "mine")
  expect_message(layer$apply(function(m) message("hello")), "hello")
  expect_error(layer$apply(function(m) pt_ones(2)$view(3)), class = "retorch_error_shape")
})

test_that("a jump out of a callback lets Python unwind first", {
  module <- python_module(
    "unwound = 0",
    "def guarded(f):",
    "    global unwound",
    "    try: f()",
    "    finally: unwound += 1",
    "def wrapping(f):",
    "    try: f()",
    "    except Exception as error: raise ValueError('wrapped') from error"
  )
  expect_identical(tryCatch(module$guarded(function() warning("w")), warning = conditionMessage), "w")
  expect_identical(tryCatch(module$guarded(function() message("m")), message = conditionMessage), "m\n")
  expect_error(withRestarts(module$guarded(function() invokeRestart("out")), out = list), class = "retorch_error")
  expect_identical(module$unwound, 3L)
  expect_error(module$wrapping(function() rlang::abort("no", class = "mine")), class = "mine")
})

test_that("a Python exception keeps its type through R functions, and its R condition too", {
  module <- python_module(
    "class Mine(Exception): pass",
    "def fail(): raise Mine('fact', 2)",
    "def call(f): return f()",
    "def seen(f):",
    "    try: f()",
    "    except Mine as error: return 'Mine', error.args",
    "    except Exception as error: return type(error).__name__",
    "def translated(f):",
    "    try: f()",
    "    except Mine: raise KeyError('other')"
  )
  mine <- list("Mine", list("fact", 2L))
  expect_identical(module$seen(function() torch$linalg$cholesky(-torch$eye(2))), "_LinAlgError")
  expect_identical(module$seen(function() module$fail()), mine)
  expect_identical(module$seen(function() module$call(function() module$fail())), mine)
  expect_identical(module$seen(function() tryCatch(module$fail(), error = function(e) stop(e))), mine)
  expect_identical(module$seen(function() stop(module$Mine("fact", 2L))), mine)
  expect_identical(module$seen(function() python("1 / 0")), "ZeroDivisionError")
  expect_identical(module$seen(function() tryCatch(module$fail(), error = function(e) stop("no"))), "RConditionError")
  failing <- function() pt_ones(2)$view(3)
  error <- expect_error(module$call(function() module$call(failing)), class = "retorch_error_shape")
  expect_identical(conditionCall(error), quote(pt_ones(2)$view(3)))
  expect_identical(expect_error(module$translated(function() module$fail()))$python_type, "KeyError")
})

test_that("gradient checkpointing gives the plain gradient, whichever call stops the recomputation", {
  checkpoint <- pt_import("torch.utils.checkpoint")$checkpoint
  layer <- nn$Linear(2, 2)
  nested <- pt_module(forward = function(x) layer(x)$tanh())()
  blocks <- list(\(x) layer(x)$relu(), \(x) exp(x) * x, \(x) x$sin()$exp(), nested, \(x) x %*% x)
  for (block in blocks) {
    gradient <- function(run) {
      x <- pt_tensor(matrix(1:4 / 4, 2), requires_grad = TRUE)
      sum(run(x))$backward()
      as.array(x$grad)
    }
    for (is_reentrant in c(FALSE, FALSE, FALSE, TRUE)) {
      expect_equal(gradient(function(x) checkpoint(block, x, use_reentrant = is_reentrant)), gradient(block))
    }
  }
})
