tensor <- function(x) pt_tensor(x, dtype = widest_float(), device = "auto")
in_method <- function(f) pt_module(forward = f)()
expect_values <- function(got, expected, ...) {
  expect_equal(comparable(got), comparable(expected), tolerance = 1e-4, ...)
}
square <- matrix(c(2, 7, 1, 8, 3, 9, 4, 6, 5), 3)
tall <- matrix(c(2, 7, 1, 8, 3, 9), 3)

test_that("a column from R's side and a vector of its length combine element by element", {
  x <- tensor(tall)
  b <- c(0.5, -0.25)
  y <- c(1, 0, 3)
  eta <- tall %*% b
  compiled <- pt_compile(function(b) x %*% b)
  compiled(tensor(b))
  columns <- alist(
    x %*% b, x %*% tensor(b), tensor(eta), (x %*% b)[, 1, drop = FALSE], log(exp(x %*% b)), (x %*% b)$clone(),
    -(x %*% -b), cbind(c(x %*% b)), compiled(tensor(b)), torch$distributions$Normal(x %*% b, 1)$mean,
    nn$Sequential(in_method(function(x) x %*% b), nn$Identity())(x), pt_to(x %*% b, "auto")
  )
  for (column in columns) expect_values(expect_no_warning(tensor(y) - eval(column)), y - eta, info = deparse1(column))
  expect_values(tensor(y) - eta, y - eta)
  expect_values(x %*% b - y - tensor(y), eta - 2 * y)
  expect_values(tensor(y)$to(x %*% b), y)
  slope <- suppressMessages(pt_grad(function(b) sum((tensor(y) - tall %*% b)^2), "auto", widest_float())(b))
  expect_values(slope, c(-2 * crossprod(tall, y - eta)))
  uses <- list(
    function(y, eta) pmax(eta, y), function(y, eta) ifelse(eta > y, y, eta) - y, function(y, eta) (eta > y) * y,
    function(y, eta) sum(dnorm(y, eta, log = TRUE))
  )
  for (f in uses) {
    for (given in list(list(tensor(y), x %*% b), list(y, x %*% b), list(tensor(y), eta))) {
      expect_values(in_method(function() f(given[[1]], given[[2]]))(), f(y, eta), info = deparse1(f))
    }
  }
})

test_that("under `$` such a pair is refused, by any route", {
  x <- tensor(cbind(1, mtcars$wt))
  y <- tensor(mtcars$am)
  b <- tensor(c(0.5, -0.25))
  eta <- x %*% b
  d <- torch$distributions
  module <- python_module("def loss(eta, y): return ((y - eta.exp()) ** 2).sum()", "def later(d, y): return 0")
  routes <- alist(
    d$Bernoulli(logits = eta)$log_prob(y), d$Bernoulli(logits = eta)$log_prob(mtcars$am), y$sub(eta), eta$mul(y),
    d$Poisson(exp(eta + 1))$log_prob(y), d$Normal(eta$detach()$sigmoid(), y + 1), torch$where(y > 0, eta, 0),
    nn$functional$poisson_nll_loss(eta, y), nn$PoissonNLLLoss()(eta, y), torch$add(y, other = eta), y$greater(eta),
    module$loss(eta, y), module$later(d$Normal(eta, 1), y), d$Normal(y, 1)$log_prob(eta), y$sub(cbind(mtcars$wt)),
    y$sub(nn$Identity()(eta)), pt_compile(function(eta) y$sub(eta))(eta), y$sub(torch$tensor(cbind(mtcars$wt))$to(y))
  )
  for (route in routes) {
    expect_error(eval(route), "c(X %*% b)", fixed = TRUE, class = "retorch_error_shape", info = deparse1(route))
  }
  expect_identical(dim(d$Bernoulli(logits = eta)$log_prob(y$view(-1, 1))), c(32L, 1L))
  expect_identical(dim(eta$squeeze()$mul(y)), 32L)
  for (route in alist(eta$sub(t(y)), y$unsqueeze(1)$sub(y), pt_to(nn$Linear(1, 32), "auto", x$dtype)(eta))) {
    expect_identical(dim(eval(route)), c(32L, 32L))
  }
})

test_that("a logistic likelihood gives the estimates of glm(), or is refused", {
  x <- pt_tensor(model.matrix(~wt, mtcars), dtype = "float64")
  y <- pt_tensor(mtcars$am, like = x)
  estimate <- function(log_likelihood) {
    b <- pt_zeros(2, like = x, requires_grad = TRUE)
    optimizer <- torch$optim$LBFGS(list(b), max_iter = 200, line_search_fn = "strong_wolfe")
    optimizer$step(function() {
      optimizer$zero_grad()
      loss <- -sum(log_likelihood(x %*% b))
      loss$backward()
      loss
    })
    as.vector(b)
  }
  bernoulli <- function(eta) torch$distributions$Bernoulli(logits = eta)$log_prob(y)
  expected <- unname(coef(glm(am ~ wt, binomial, mtcars)))
  expect_equal(estimate(function(eta) y * eta - log1p(exp(eta))), expected, tolerance = 1e-4)
  expect_equal(estimate(function(eta) bernoulli(c(eta))), expected, tolerance = 1e-4)
  expect_error(estimate(bernoulli), class = "retorch_error_shape")
})

test_that("a loss pairs its target with a vector", {
  loss_of <- function(loss, ...) {
    fit <- suppressWarnings(
      pt_fit(nn$Linear, mpg ~ wt, mtcars, loss = loss, epochs = 2, seed = 1, verbose = FALSE, ...)
    )
    fit$history$loss
  }
  expected <- loss_of(function(output, target) mean((output - target)^2))
  squeezed <- function(output, target) mean((output$squeeze() - target)^2)
  expect_equal(loss_of(squeezed), expected)
  expect_equal(loss_of(squeezed, compile = TRUE), expected, tolerance = 1e-5)
  expect_equal(loss_of(function(output, target) mean((output - target[, 1])^2)), expected)
})

test_that("what PyTorch has made keeps PyTorch's reading", {
  x <- tensor(square)
  v <- tensor(1:3)
  along <- sweep(square, 2, 1:3)
  for (got in list(x - v, x - exp(log(v)), x - v * c(1, 1, 1), x$sub(c(v)), x - nn$Parameter(v))) {
    expect_values(got, along)
  }
  expect_values(x / x$sum(1), sweep(square, 2, rowSums(square), "/"))
  expect_values(expect_no_warning(v$unsqueeze(1) - v), outer(1:3, 1:3, "-"))
  expect_warning(got <- x$sum(1, keepdim = TRUE) + x$sum(1), "square")
  expect_values(got, outer(rowSums(square), rowSums(square), "+"))
  layer <- pt_to(nn$Linear(3, 1), "auto", x$dtype)
  expect_identical(dim(suppressWarnings(layer(x) + nn$Parameter(v))), c(3L, 3L))
  expect_error(layer(x)$sigmoid() - v, "c(m)", fixed = TRUE, class = "retorch_error_shape")
})

test_that("a vector from one of R's functions is read as its origin says, also in a replay", {
  as_in_r <- list(
    function(x) x / rowSums(x), function(x) (x - rowMeans(x)) / sqrt(apply(x, 1, var) + 1),
    function(x) x / pmax(rowSums(x), 15), function(x) pmin(x, rowMeans(x)), function(x) x * (rowSums(x) > 15),
    function(x) ifelse(x > rowMeans(x), x, 0), function(x) dnorm(x, rowMeans(x)), function(x) x / (rowSums(x) - x[, 1])
  )
  for (f in as_in_r) {
    for (values in list(square, tall)) {
      compiled <- pt_compile(in_method(f))
      compiled(tensor(values + 1))
      expect_values(list(in_method(f)(tensor(values)), compiled(tensor(values))), list(f(values), f(values)))
    }
  }
  x <- tensor(square)
  expect_values(in_method(function(x) x / rowSums(x)$clamp(min = 1))(x), square / rowSums(square))
  for (f in list(function(x) x - colMeans(x), function(x) x - apply(x, 2, mean))) {
    expect_values(in_method(f)(x), sweep(square, 2, colMeans(square)))
  }
  expect_values(x - x[1, ], sweep(square, 2, square[1, ]))
  either <- list(
    function(x) x - x[, 1], function(x) x * drop(x %*% x[1, ]), function(x) x / sqrt(diag(x %*% t(x))),
    function(x) x - rev(rowSums(x)), function(x) pmax(x, x[, 2]), function(x) t(x) - colMeans(x)
  )
  for (f in either) expect_error(in_method(f)(x), "unsqueeze", class = "retorch_error_shape", info = deparse1(f))
  for (f in either[1:5]) expect_values(in_method(f)(tensor(tall)), f(tall), info = deparse1(f))
  expect_values(t(tensor(tall)) - tensor(tall)[, 1], t(tall - tall[, 1]))
  expect_error(in_method(function(x) x$div(rowSums(x)))(x), class = "retorch_error_shape")
  expect_error(in_method(function(x) t(x) / rowSums(x))(tensor(tall)), class = "retorch_error_shape")
})

test_that("sums of the first margins go down an array", {
  cube <- array(sqrt(1:27), c(3, 3, 3))
  x <- tensor(cube)
  expect_values(in_method(function(x) x / rowSums(x))(x), cube / rowSums(cube))
  expect_values(in_method(function(x) x / rowSums(x, dims = 2))(x), prop.table(cube, 1:2))
  expect_values(in_method(function(x) x / apply(x, 3, sum))(x), prop.table(cube, 3))
  expect_error(in_method(function(x) x / apply(x, 2, sum))(x), class = "retorch_error_shape")
})

test_that("a compiled function tells its inputs apart by their readings, and gives those of its outputs", {
  sums <- in_method(function(x) rowSums(x))
  divide <- pt_compile(function(x, v) x / v)
  add_integers <- pt_compile(function(x, v) x$long() + v$long())
  compiled_sums <- pt_compile(sums)
  x <- tensor(square)
  for (time in 1:2) {
    expect_values(divide(x, sums(x)), square / rowSums(square))
    expect_values(divide(x, x$sum(1)), sweep(square, 2, rowSums(square), "/"))
    expect_values(x / compiled_sums(x), square / rowSums(square))
    expect_values(add_integers(x, sums(x)), square + rowSums(square))
  }
})

# The value after each way of storing, sending or copying it.
round_trips <- list(
  file = function(x) {
    pt_save(x, path <- withr::local_tempfile(fileext = ".pt"))
    pt_load(path)
  },
  beside_r_data = function(x) round_trips$file(structure(list(x), class = "analysis"))[[1L]],
  worker = function(x) unserialize(serialize(pt_pack(x), NULL))
)

test_that("a vector keeps its reading when it is stored, sent or copied", {
  x <- tensor(square)
  sums <- in_method(function(x) rowSums(x))(x)
  for (way in c(round_trips, pt_import("copy")$deepcopy)) {
    expect_values(x / pt_to(way(sums), x$device), square / rowSums(square))
  }
  row <- round_trips$file(in_method(function(x) x[1, ])(x)$detach())
  expect_error(t(x) - pt_to(row, x$device), class = "retorch_error_shape")
})

test_that("a logical keeps its NA when it is stored or sent, or else is refused", {
  is_positive <- tensor(c(1, NaN, -1)) > 0
  for (way in round_trips[-1L]) expect_identical(as.vector(way(is_positive)), c(TRUE, NA, FALSE))
  expect_error(round_trips$file(list(x = is_positive)), "as.array(x)", fixed = TRUE, class = "retorch_error")
  expect_identical(as.vector(round_trips$file(tensor(c(1, -1)) > 0)), c(TRUE, FALSE))
  expect_error(in_method(identity)$register_buffer("mask", is_positive), class = "retorch_error_missing_value")
})

test_that("a model reads its buffers and fields alike after it is moved, copied, stored or exported", {
  smoother <- pt_module(
    initialize = function() {
      self$linear <- nn$Linear(3, 3)
      self$register_buffer("weights", pt_tensor(square))
      self$register_buffer("degrees", rowSums(self$weights))
      self$halves <- rowMeans(pt_tensor(diag(c(1.5, 3, 1.5)), device = "auto"))
    },
    forward = function(x) self$linear(x) %*% (self$weights / self$degrees * pt_to(self$halves, x$device, x$dtype))
  )
  expect_smooths <- function(model) {
    x <- pt_tensor(t(tall), like = model$weights)
    expect_values(model(x), as.array(model$linear(x)) %*% (square / rowSums(square) * c(0.5, 1, 0.5)))
  }
  expect_smooths(pt_to(smoother(), "auto", widest_float()))
  expect_smooths(pt_import("copy")$deepcopy(nn$Sequential(smoother())$double())[[1L]])
  fit <- pt_fit(smoother(), x = square, y = square, epochs = 1, validation = 0, verbose = FALSE) |> suppressWarnings()
  expect_smooths(fit$model)
  expect_equal(predict(unserialize(serialize(fit, NULL)), square), predict(fit, square))
  x <- pt_tensor(t(tall), device = "cpu")
  model <- pt_to(smoother(), "auto")
  path <- pt_export(model, withr::local_tempfile(fileext = ".pt2"), x)
  # torch 2.6 warns of a tensor that is no buffer.
  exported <- suppressWarnings(torch$export$load(path)$module())
  expect_values(exported(x), as.array(model(pt_to(x, "auto"))))
  # Another tensor under that name has its own reading.
  model <- smoother()
  model$degrees <- model$weights$sum(1)
  expect_values(model$double()$weights / model$degrees, sweep(square, 2, rowSums(square), "/"))
})

test_that("a buffer's reading comes with a state dict", {
  scaler <- pt_module(
    initialize = function() self$register_buffer("sums", pt_ones(3)),
    learn = function(x) self$sums <- rowSums(x), forward = function(x) x / self$sums
  )
  x <- pt_tensor(square)
  model <- nn$Sequential(scaler())
  model[[1L]]$learn(x)
  for (assign in c(FALSE, TRUE)) {
    other <- nn$Sequential(scaler())
    other$load_state_dict(model$state_dict(), assign = assign)
    expect_values(other(x), square / rowSums(square))
  }
  loaded <- pt_load(pt_save(model, withr::local_tempfile(fileext = ".pt")), into = nn$Sequential(scaler()))
  expect_values(loaded(x), square / rowSums(square))
})
