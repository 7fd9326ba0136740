random <- function(...) pt_to(pt_randn(..., device = "cpu"), pt_device())
as_r <- function(x) if (is.list(x)) lapply(x, as_r) else if (inherits(x, "torch.Tensor")) as.array(x) else x

# `f` compiled, with the number of times that its R code has run in `runs()`.
counted <- function(f) {
  compiled <- pt_compile(f)
  list(f = compiled, runs = function() as.double(recordings_of(compiled)))
}

test_that("a replay gives what the function gives, on new values, without running R", {
  pt_seed(1)
  weight <- random(3, 3)
  functions <- list(
    function(x, y) (x %*% t(y) / 2 - 1)$relu() %*% weight,
    function(x, y) list(a = exp(x)[2:3, -1], more = list(sum(y), NULL, "text"), n = nrow(x), top = x$max(dim = 1)),
    function(x, y) {
      x[x < 0] <- 0
      x[1, ] <- c(7, 8, 9, Inf)
      cbind(first = x, y)
    },
    function(x, y) pt_tensor(c(1, 2, 3, 4), like = x)$add_(x[1, ]) + y$clamp(min = -Inf, max = 0.5),
    function(x, y) list((x * 9)$long() %% 4 + 1, mean(x), max(y), cumsum(x), round(y, 1), x$py[0, "1:3"]),
    function(x, y) torch$as_tensor(c(1, 2, 3, 4), device = x$device)$add_(x[1, ]) * y$new_tensor(2) + torch$tensor(3),
    function(x, y) list(sort(x), sum(log(y), na.rm = TRUE)),
    function(x, y) torch$distributions$Normal(x, exp(y))$log_prob(y),
    function(x, y) nn$functional$one_hot(x$argmax(dim = 1), 4) * nn$functional$max_pool1d(torch$cat(list(x, y), 1), 2)
  )
  for (f in functions) {
    compiled <- counted(f)
    for (i in 1:3) {
      x <- random(3, 4)
      y <- random(3, 4)
      expect_equal(as_r(compiled$f(x, y = y)), as_r(f(x, y)), tolerance = 1e-6)
    }
    expect_identical(compiled$runs(), 1)
  }
})

test_that("each signature has a trace of its own", {
  compiled <- counted(function(x, y, power = 1) (x - 2 * y)^power * nrow(x))
  x <- random(2, 2)
  calls <- list(
    list(x, x), list(x, x + 1), list(random(3, 2), x[1, ]), list(x, x + 1, power = 2), list(x, x + 1, power = 3),
    list(x$t(), x), list(x$long(), x)
  )
  for (args in c(calls, calls)) {
    expected <- (args[[1]] - 2 * args[[2]])^(args$power %||% 1) * nrow(args[[1]])
    expect_equal(as.array(do.call(compiled$f, args)), as.array(expected), tolerance = 1e-6)
  }
  expect_equal(compiled$runs(), length(calls))
})

test_that("the cache is bounded, and says when it is outgrown", {
  compiled <- counted(function(x) x + 1)
  for (size in 1:32) compiled$f(pt_ones(size))
  compiled$f(pt_ones(1))
  expect_warning(compiled$f(pt_ones(33)), "traced 33 times", class = "retorch_warning")
  compiled$f(pt_ones(1))
  expect_identical(compiled$runs(), 33)
  compiled$f(pt_ones(2))
  expect_identical(compiled$runs(), 34)
})

test_that("gradients flow, stop at no_grad(), and follow a custom backward", {
  reversed <- pt_module(
    inherit = torch$autograd$Function, forward = function(ctx, x) x * 1, backward = function(ctx, grad) -grad
  )
  weight <- pt_full(1, value = 3, device = pt_device(), requires_grad = TRUE)
  f <- pt_compile(function(x) sum(weight * x^2 + with(torch$no_grad(), x * 100) + reversed$apply(x)))
  for (i in 1:3) {
    x <- random(4)$requires_grad_()
    weight$grad <- NULL
    f(x)$backward()
    expect_equal(as.vector(x$grad), 6 * as.vector(x) - 1, tolerance = 1e-5)
    expect_equal(as.vector(weight$grad), sum(as.vector(x)^2), tolerance = 1e-5)
    expect_false(with(torch$no_grad(), f(x))$requires_grad)
  }
})

test_that("a step with backward() inside changes its weights once a call", {
  w <- pt_ones(1, device = pt_device(), requires_grad = TRUE)
  step <- pt_compile(function() {
    sum(w^2)$backward()
    with(torch$no_grad(), w$sub_(0.25 * w$grad))
    w$grad$zero_()
    NULL
  })
  for (i in 1:4) expect_null(step())
  expect_equal(as.vector(w), 0.5^4)
})

test_that("random operators stay random, and follow the seed", {
  f <- function(x) nn$functional$dropout(x, 0.5) + pt_randn(50, like = x)
  draws <- function(f) {
    pt_seed(1)
    replicate(3, as.vector(f(pt_ones(50, device = pt_device()))))
  }
  expect_identical(draws(pt_compile(f)), draws(f))
  expect_false(anyDuplicated(t(draws(pt_compile(f)))) > 0)
})

test_that("a changed variable is seen, also through another function", {
  rate <- 2
  shift <- pt_zeros(1)
  scaled <- function(x) x * rate
  f <- pt_compile(function(x) scaled(x) + shift)
  twice <- function() c(as.vector(f(pt_ones(1))), as.vector(f(pt_ones(1))))
  expect_identical(twice(), c(2, 2))
  rate <- 3
  expect_identical(twice(), c(3, 3))
  shift$add_(10)
  expect_identical(twice(), c(13, 13))
  shift <- pt_ones(1)
  expect_identical(twice(), c(4, 4))
  expect_identical(as.vector(pt_compile(function(x) f(f(x)))(pt_ones(1))), 13)
  expect_identical(as.vector(unserialize(serialize(local(pt_compile(sqrt), globalenv()), NULL))(pt_tensor(9))), 3)
})

test_that("a variable is seen however it is reached", {
  one <- pt_ones(1)
  rate <- 1
  scaled <- function(x) x * rate
  helpers <- list(scaled = scaled)
  format.rate <- function(x, ...) rate
  functions <- list(
    function(x, p) {
      rate <- rate / length(x)
      x * rate
    },
    function(x, p) {
      if (length(x) > 1) rate <- 0
      x * rate
    },
    function(x, p) p(x),
    function(x, p, by = rate) x * by,
    function(x, p) helpers$scaled(x),
    function(x, p) do.call("scaled", list(x)) + 0 * get("one"),
    function(x, p) x * format(structure(0, class = "rate")),
    function(x, p) rlang::as_function(~ .x * rate)(x)
  )
  for (i in seq_along(functions)) {
    f <- pt_compile(functions[[i]])
    for (rate in c(2, 2, 5)) expect_identical(f(one, if (i == 3) scaled)$item(), rate, info = i)
  }
})

test_that("a variable that only shares its name with a local or a function costs no new trace", {
  quiet <- counted(function(x) {
    for (i in 1:2) loss <- sum(t(x))
    loss
  })
  for (t in 1:3) for (i in 1:2) loss <- quiet$f(pt_ones(1, 1))
  expect_identical(quiet$runs(), 1)
})

test_that("an argument that is also a captured tensor is told apart from it", {
  prior <- random(2)$requires_grad_()
  away <- pt_compile(function(w) w$to(w$dtype) - prior)
  expect_identical(as.vector(away(prior)), c(0, 0))
  expect_equal(as.vector(away((prior + 4)$detach()$requires_grad_())), c(4, 4), tolerance = 1e-5)
  raised <- pt_compile(function(x) x$add_(1))
  x <- pt_zeros(1)
  expect_identical(as.vector(raised(raised(x))$add_(x)), 4)
})

test_that("a module's fields are watched also when the module itself is not called", {
  net <- pt_module(gain = 2, scale = function(x) x * (if (self$training) self$gain else 1))()
  drop <- nn$Dropout(1)
  f <- pt_compile(function(x) net$scale(x) + 10 * drop$forward(x))
  seen <- function() c(f(pt_ones(1))$item(), f(pt_ones(1))$item())
  expect_identical(seen(), c(2, 2))
  net$gain <- 3
  expect_identical(seen(), c(3, 3))
  net$eval()
  expect_identical(seen(), c(1, 1))
  drop$eval()
  expect_identical(seen(), c(11, 11))
})

test_that("a compiled module shares its state, and follows its mode and its fields", {
  net <- pt_module(
    initialize = function() {
      self$layers <- nn$Sequential(nn$Linear(4, 3), nn$BatchNorm1d(3))
      self$gain <- 2
    },
    forward = function(x) self$layers(x) * self$gain
  )() |> pt_to("auto")
  plain <- twin_of(net)
  compiled <- pt_compile(net)
  agree <- function() {
    for (i in 1:2) {
      x <- matrix(rnorm(20), 5)
      expect_equal(as.array(compiled(x)), as.array(plain(x)), tolerance = 1e-5)
    }
  }
  agree()
  for (each in list(net, plain)) each$eval()
  agree()
  for (each in list(compiled, plain)) each$gain <- 3
  agree()
  expect_identical(recordings_of(compiled), 3L)
  expect_equal(weights_of(compiled), weights_of(plain), tolerance = 1e-5)
})

test_that("a compiled module is trained, copied and saved as the original is", {
  compiled <- pt_compile(mlp(4, 3))
  fit <- quiet_fit(compiled, flowers(), iris$Species, device = "cpu")
  path <- withr::local_tempfile()
  pt_save(fit, path)
  expect_equal(predict(pt_load(path), flowers(), "raw"), as.array(twin_of(compiled)(flowers())), tolerance = 1e-6)
})

test_that("what a graph would freeze runs in R, and gives the plain function's result", {
  layer <- nn$Linear(2, 2) |> pt_to("auto")
  optimizer <- torch$optim$SGD(layer$parameters())
  frozen <- list(
    function(x) if (sum(x)$item() > 0) x else -x,
    function(x) if (as.logical(any(x > 0))) x else -x,
    function(x) x * as.array(x)[[1]],
    function(x) x * x$tolist()[[1]][[1]],
    function(x) if (torch$equal(x, x$t())) x else -x,
    function(x) tryCatch(x * x$sum()$item(), error = function(error) x),
    function(x) sum(x[x > 0]),
    function(x) x[x[, 1] > 0, ],
    function(x) x$nonzero(),
    function(x) x + rnorm(1),
    function(x) list(torch$manual_seed(1)$initial_seed(), x),
    function(x) list(pt_seed(1), x),
    function(x) optimizer$step(function() x$sum()),
    function(x) list(optimizer$step(), x * optimizer$param_groups[[1]]$lr),
    function(x) torch$func$grad(function(x) x$square()$sum())(x)
  )
  inputs <- list(random(2, 2)$abs(), -random(2, 2)$abs())
  results <- function(f) withr::with_seed(1, lapply(inputs, function(x) as_r(f(x))))
  for (f in frozen) {
    compiled <- pt_compile(f)
    expect_length(capture_messages(got <- results(compiled)), 1L)
    expect_equal(got, results(f), info = deparse1(f))
    expect_output(print(compiled), "runs in R at every call")
  }
  counting <- pt_module(initialize = function() self$n <- 0, forward = function(x) x + (self$n <- self$n + 1))()
  compiled <- pt_compile(counting)
  expect_message(expect_identical(replicate(3, compiled(pt_zeros(1))$item()), c(1, 2, 3)), "assigns `self\\$n`")
  expect_output(print(compiled), "assigns `self\\$n`")

  middle <- pt_compile(function(x) quantile(x, 0.5, na.rm = TRUE))
  expect_identical(suppressMessages(sapply(c(2, NA), function(x) middle(pt_tensor(c(1, x, 9)))$item())), c(2, 5))
  # A second run would add again.
  total <- pt_zeros(1)
  adding <- pt_compile(function(x) total$add_(1) * nn$functional$one_hot(x))
  adding(pt_tensor(0:1))
  expect_error(adding(pt_tensor(1:2)), "depends on a tensor's values", class = "retorch_error_compile")
  expect_identical(total$item(), 2)
  expect_identical(dim(suppressMessages(adding(pt_tensor(1:2)))), 2:3)
  expect_identical(total$item(), 3)
})

test_that("the function's own errors come out as themselves, and bad arguments are named", {
  expect_error(pt_compile(function(x) rlang::abort("no", "mine"))(pt_ones(1)), class = "mine")
  expect_error(pt_compile(function(x) x %*% x)(pt_ones(2, 3)), class = "retorch_error_shape")
  expect_error(pt_compile(1), "`f`", class = "retorch_error_argument")
  expect_error(pt_compile(identity, "xla"), "`backend`", class = "retorch_error_argument")
})

test_that("a compiled module whose Python code is not listed runs without a replay", {
  layer <- nn$Linear(1, 1)
  layer$clock <- reticulate::py_eval("lambda: open")
  expect_message(compiled <- pt_compile(layer)(pt_ones(1)), "uses `open`")
  expect_identical(compiled$item(), layer(pt_ones(1))$item())
})
