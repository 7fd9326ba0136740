test_that("a product's column that broadcasts against a vector is a warning, by any route", {
  x <- pt_tensor(cbind(1, mtcars$wt), device = "auto")
  y <- pt_tensor(mtcars$am, like = x)
  b <- pt_tensor(c(0.5, -0.25), like = x)
  d <- torch$distributions
  module <- python_module("def loss(eta, y): return ((y - eta.exp()) ** 2).sum()")
  routes <- alist(
    d$Bernoulli(logits = eta)$log_prob(y), d$Bernoulli(logits = eta)$log_prob(mtcars$am), y$sub(eta), eta$mul(y),
    d$Poisson(exp(eta + 1))$log_prob(y), d$Normal(eta$detach()$sigmoid(), y + 1), torch$where(y > 0, eta, 0),
    nn$functional$poisson_nll_loss(eta, y), nn$PoissonNLLLoss()(eta, y), torch$add(y, other = eta), y - eta,
    module$loss(eta, y), d$Normal(y, 1)$log_prob(eta), y$sub(d$Normal(eta, 1)$mean), y$sub(eta[, 1, drop = FALSE]),
    y$sub(nn$Identity()(eta)), pt_compile(function(eta) y$sub(eta))(eta)
  )
  for (route in routes) {
    for (eta in list(x %*% b, x %*% c(0.5, -0.25), t(x)$t() %*% b)) {
      expect_warning(eval(route), "32 x 32", class = "retorch_warning", info = deparse1(route))
    }
  }
  in_r <- cbind(1, mtcars$wt) %*% c(0.5, -0.25)
  net <- nn$Sequential(pt_module(forward = function(x) x %*% b)(), nn$Softplus())
  compiled <- pt_compile(function(b) x %*% b)
  compiled(b)
  routes <- alist(y - in_r, y$sub(in_r), y$sub(pt_tensor(in_r, like = y)), y$sub(net(x)), y$sub(compiled(b)))
  for (route in routes) expect_warning(eval(route), "32 x 32", class = "retorch_warning", info = deparse1(route))
  quiet <- alist(
    y$sub(c(eta)), y$sub(x$matmul(b)), eta$sub(t(y)), y$unsqueeze(1)$sub(y), eta$squeeze()$mul(y), cbind(eta, y),
    d$Bernoulli(logits = eta)$log_prob(y$view(-1, 1)), pt_to(nn$Linear(1, 32), "auto")(eta), eta$add(b)
  )
  for (route in quiet) expect_no_warning(eval(route))
})

test_that("a logistic likelihood gives the estimates of glm(), or warns", {
  x <- pt_tensor(model.matrix(~wt, mtcars), dtype = "float64")
  estimate <- function(times) {
    b <- pt_zeros(2, like = x, requires_grad = TRUE)
    optimizer <- torch$optim$LBFGS(list(b), max_iter = 200, line_search_fn = "strong_wolfe")
    optimizer$step(function() {
      optimizer$zero_grad()
      loss <- -torch$distributions$Bernoulli(logits = times(x, b))$log_prob(mtcars$am)$sum()
      loss$backward()
      loss
    })
    as.vector(b)
  }
  expect_match(tryCatch(estimate(`%*%`), warning = conditionMessage), "c(X %*% b)", fixed = TRUE)
  expected <- unname(coef(glm(am ~ wt, binomial, mtcars)))
  expect_equal(estimate(function(x, b) c(x %*% b)), expected, tolerance = 1e-4)
})
