test_that("covered functions keep the device and the gradient in methods", {
  m <- matrix(c(0.2, 0.9, 0.4, 0.7, 0.1, 0.6), 3)
  centred <- function(x) sweep(x, 2, colMeans(x))
  cases <- alist(
    rowSums(x), sd(x), cor(x), ifelse(x > 0.5, x, 0), pmax(x, 0.5), dnorm(x, 1, x, log = TRUE), c(0, x), max(0, x),
    svd(x)$d, diag(x[, 1]), apply(x, 1, function(row) row$sum()^2), apply(x, 2, sd), matrix(x, 2), centred(x),
    stats::plogis(x), outer(x[, 1], x[, 2], "-"), drop(x %*% c(1, 2)), sum(sapply(1:2, function(j) sd(x[, j]))),
    do.call(pmin, list(x, 0.5)), if (sd(x) > 0 && x[1] > 0) x else -x, {
      z <- numeric(3)
      for (i in 1:2) z[i] <- x[i]^2
      z
    }
  )
  for (code in cases) {
    f <- rlang::new_function(alist(x = ), code)
    in_r <- rlang::new_function(alist(x = ), str2lang(sub("row$sum()", "sum(row)", deparse1(code, "\n"), fixed = TRUE)))
    x <- on_best(m, requires_grad = TRUE)
    expect_no_warning(result <- in_module(f, x))
    expect_identical(pt_device_of(result), pt_device())
    expect_equal(comparable(result), comparable(in_r(m)), tolerance = tolerance_of(1e-8), label = deparse1(code))
    sum(result^2)$backward()
    expect_equal(as.array(x$grad), finite_differences(function(x) sum(in_r(x)^2), m), tolerance = tolerance_of(1e-6))
  }
})

test_that("tensors broadcast in methods, and code that worked gives the same", {
  m <- matrix(c(1, 2, 4, 8), 2)
  x <- on_best(m)
  expect_equal(as.array(in_module(function(x) x - colMeans(x), x)), sweep(m, 2, colMeans(m)))
  expect_equal(as.array(in_module(function(x) pmax(x, x[1, ] * 1.5), x)), pmax(m, rbind(c(1.5, 6), c(1.5, 6))))
  densities <- in_module(function(x) dnorm(x[, 1], x %*% c(1, 1)), x)
  expect_equal(as.vector(densities), dnorm(m[, 1], rowSums(m)), tolerance = tolerance_of(1e-8))
  expect_identical(dim(in_module(function(x) rowSums(x[1, , drop = FALSE]), x)), 1L)
  expect_identical(as.character(in_module(function(x) sd(x), x$float())$dtype), "torch.float32")
  kept <- function(x) {
    rows <- c()
    for (i in 1:2) rows <- c(rows, x[i, ])
    self$f <- sd
    self$note <- list(sprintf("%.1f", sd(x)), as.numeric(x), seq(0, sd(x), len = 2), identical(self$f, stats::sd))
    torch$stack(rows) + torch$stack(sapply(1:2, function(i) x[i, ]))
  }
  net <- pt_module(forward = kept)()
  expect_equal(as.array(net(x)), 2 * m)
  expect_equal(net$note, list(sprintf("%.1f", sd(m)), c(m), c(0, sd(m)), TRUE))
})

test_that("`for` runs over layers and loaders in methods", {
  net <- pt_module(
    initialize = function() self$layers <- nn$ModuleList(list(nn$ReLU(), nn$Tanh())),
    forward = function(x) {
      for (layer in self$layers) x <- layer(x)
      x
    },
    totals = function(loader) {
      found <- NULL
      for (batch in loader) if (length(found <- c(found, sum(batch)$item())) == 2) break
      found
    }
  )()
  expect_equal(as.vector(net(on_best(c(-1, 1)))), c(0, tanh(1)), tolerance = tolerance_of(1e-8))
  expect_equal(as.vector(pt_compile(net)(on_best(c(-1, 1)))), c(0, tanh(1)), tolerance = tolerance_of(1e-8))
  read <- 0
  rows <- pt_class("Rows", `__len__` = function() 100L, `__getitem__` = function(i) read <<- read + 1)()
  expect_identical(c(net$totals(torch$utils$data$DataLoader(rows, batch_size = 2)), read), c(3, 7, 4))
})

test_that("a loss in plain R fits the model that lm() fits, also compiled", {
  nll <- function(output, target) -mean(dnorm(target, output, log = TRUE)) + 0 * sd(output)
  for (compile in c(FALSE, if (!is_simulated()) TRUE)) {
    fit <- quiet_fit(
      nn$Linear, wt ~ hp, mtcars,
      loss = nll, optimizer = "sgd", lr = 0.5, epochs = 40, batch_size = 32, compile = compile, device = pt_device()
    )
    expect_equal(predict(fit, mtcars), unname(fitted(lm(wt ~ hp, mtcars))), tolerance = 1e-4)
  }
})

test_that("a function that a method has made is saved with its rules", {
  net <- pt_module(
    initialize = function(k) {
      self$fc <- nn$Linear(1, 3)
      self$total <- function(x) k * rowSums(x)
    },
    forward = function(x) self$total(self$fc(x))
  )(2)
  fit <- quiet_fit(net, mpg ~ wt, mtcars, epochs = 1, device = "cpu")
  expect_equal(predict(unserialize(serialize(fit, NULL)), mtcars), predict(fit, mtcars))
})

test_that("a method sees a variable or a function that changes after its first call", {
  f <- function(x) gamma(x) * if (is.numeric(gamma)) gamma else 1
  net <- pt_module(forward = f)()
  expect_equal(as.vector(net(on_best(3))), 2)
  gamma <- 5
  expect_equal(as.vector(net(on_best(3))), 10)
  g <- function(x) sd(x)
  net <- pt_module(forward = g)()
  expect_equal(as.vector(net(on_best(c(1, 3)))), sqrt(2), tolerance = tolerance_of(1e-8))
  sd <- function(x) x$sum()
  expect_equal(as.vector(net(on_best(c(1, 3)))), 4)
})

test_that("what a rule gives in a method still serves the R code around it", {
  m <- matrix(c(1, 5, 2, 7, 3, 4, 9, 8, 0.5), 3)
  cases <- alist(
    as.matrix(dist(x)), hclust(dist(x))$height, abs(cmdscale(dist(x))), apply(x, 2, quantile)["50%", ],
    (1:3)[apply(x, 1, sum) > 10], 2 * c(c(NULL, sd(x)), sd(x)), summary(prcomp(x))$importance[2, ],
    vapply(1:3, function(i) sum(x[i, ]), 0)
  )
  for (code in cases) {
    f <- rlang::new_function(alist(x = ), code)
    got <- in_module(f, on_best(m))
    expect_equal(comparable(got), comparable(f(m)), tolerance = tolerance_of(1e-8), label = deparse1(code))
  }
})

test_that("a conversion keeps the gradient, and what is stored or shown is R data", {
  m <- matrix(c(1, 4, 9, 16), 2)
  through_variable <- function(x) {
    copy <- as.numeric(x)
    sum(x * copy[1])
  }
  through_field <- function(x) {
    self$kept <- as.vector(x)
    sum(self$kept^2)
  }
  self <- list()
  for (f in c(function(x) sum(as.matrix(x)^2), through_variable, through_field, function(x) sum(sapply(x, sqrt)))) {
    x <- on_best(m, requires_grad = TRUE)
    in_module(f, x)$backward()
    expect_equal(as.array(x$grad), finite_differences(f, m), tolerance = tolerance_of(1e-6), info = deparse1(f))
  }
  log <- NULL
  state <- new.env()
  net <- pt_module(
    forward = function(x) {
      value <- as.numeric(sum(x))
      self$total <- 1 + value
      log <<- c(log, value)
      state$rows <- data.frame(value, twice = 2 * value)
      if (value * 2 > 0) cat(value, MASS::fractions(as.numeric(x)[1]))
      x
    },
    values = function(x) as.numeric(x), penalty = function(x) sum(as.numeric(x)^2),
    train = function(x) {
      loss <- sum(x^2)
      loss$backward()
      as.numeric(loss) / 2
    }
  )()
  for (i in 1:2) expect_output(net(x), "^30 1$")
  expect_identical(list(net$total, log, state$rows), list(31, c(30, 30), data.frame(value = 30, twice = 60)))
  expect_identical(list(net$values(x), net$train(x)), list(c(m), sum(m^2) / 2))
  expect_true(net$penalty(x)$requires_grad)
})

test_that("a function without a gradient is refused where the chain rule meets it", {
  x <- on_best(c(1, 2), requires_grad = TRUE)
  cases <- alist(besselJ = besselJ(x, 1), ginv = MASS::ginv(as.numeric(x)), ptukey = ptukey(sum(x), 2, 5),
                 spline = spline(x)$y)
  for (name in names(cases)) {
    result <- in_module(rlang::new_function(alist(x = ), bquote(sum(x) + sum(.(cases[[name]])))), x)
    expect_identical(expect_error(result$backward(), class = "retorch_error_lift")$function_name, name)
  }
})

test_that("a helper has the rules by name, in a field, a list, an environment or an argument, and in hooks", {
  spread <- function(x) sd(x) + sum(pmax(x, 2))
  parts <- list(inner = list(spread))
  holder <- list2env(list(f = spread))
  net <- pt_module(
    forward = function(x) self$f(x), given = function(x, f) f(x), listed = function(x) parts$inner[[1]](x),
    each = function(x) lapply(parts$inner, function(f) f(x))[[1]], held = function(x) holder$f(x),
    named = function(x) do.call(paste0("spr", "ead"), list(x)),
    within = function(x) with(list(g = parts$inner[[1]]), g(x))
  )()
  net$f <- spread
  hooked <- nn$Identity()
  hooked$register_forward_hook(function(module, input, output) spread(output))
  custom <- pt_module(inherit = torch$autograd$Function, forward = function(ctx, x) spread(x), backward = \(ctx, g) g)
  expect_equal(custom$apply(on_best(c(1, 3, 4)))$item(), spread(c(1, 3, 4)), tolerance = tolerance_of(1e-8))
  places <- list(net, \(x) net$given(x, spread), net$listed, net$each, net$held, net$named, net$within, hooked)
  for (place in c(places, pt_compile(spread), pt_lift(spread))) {
    x <- on_best(c(1, 3, 4), requires_grad = TRUE)
    place(x)$backward()
    expect_equal(as.vector(x$grad), finite_differences(spread, c(1, 3, 4)), tolerance = tolerance_of(1e-6))
  }
  expect_identical(net$f, spread)
})

test_that("`for` over a matrix tensor, and a tensor of numbers as an index of R data, are refused", {
  expect_error(in_module(function(x) for (row in x) row, on_best(diag(2))), "unbind", class = "retorch_error_argument")
  w <- c(10, 20, 30)
  expect_error(in_module(function(i) w[i$argmax()], on_best(1:3)), "from 0 or from 1", class = "retorch_error_argument")
  expect_identical(in_module(function(x) w[x > 1], on_best(1:3)), c(20, 30))
})

test_that("a tensor broadcasts as in PyTorch inside pt_lift() too", {
  b <- on_best(c(1, 10, 100))
  got <- pt_grad(function(x) sum((x * b)^2), device = pt_device(), dtype = widest_float())(matrix(1, 2, 3))
  expect_equal(got, 2 * rbind(c(1, 100, 1e4), c(1, 100, 1e4)))
})
