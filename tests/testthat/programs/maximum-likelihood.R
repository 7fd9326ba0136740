# Poisson regression with an offset by maximum likelihood, with standard errors from the Hessian.
library(retorch)

torch$manual_seed(8)

n <- 60
x <- torch$cat(list(torch$ones(n, 1), torch$randn(n, 2)), dim = 1)$double()
exposure <- 1 + 2 * torch$rand(n, dtype = torch$float64)
y <- torch$poisson(exposure * exp(x$matmul(torch$tensor(c(0.5, -0.3, 0.8), dtype = torch$float64))))

negative_log_likelihood <- function(beta) {
  rate <- exp(x$matmul(beta) + log(exposure))
  -torch$distributions$Poisson(rate)$log_prob(y)$sum()
}

beta <- torch$zeros(3, dtype = torch$float64, requires_grad = TRUE)
optimizer <- torch$optim$LBFGS(
  list(beta), lr = 1, max_iter = 50, tolerance_change = 1e-14, line_search_fn = "strong_wolfe"
)
path <- c()

closure <- function() {
  optimizer$zero_grad()
  loss <- negative_log_likelihood(beta)
  loss$backward()
  path <<- c(path, loss$item())
  loss
}

optimizer$step(closure)
estimate <- beta$detach()
hessian <- torch$autograd$functional$hessian(negative_log_likelihood, estimate)
covariance <- solve(hessian)
errors <- sqrt(covariance$diag())
result <- list(
  path = path[1:5],
  estimate = estimate,
  covariance = covariance,
  p_values = 2 * torch$special$ndtr(-abs(estimate / errors)),
  aic = 2 * negative_log_likelihood(estimate)$item() + 2 * length(estimate)
)
