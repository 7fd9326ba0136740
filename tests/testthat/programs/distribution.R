# A logistic distribution, as the error of a regression and as a variational family.
library(retorch)
distributions <- torch$distributions
constraints <- distributions$constraints

torch$manual_seed(12)

Logistic <- pt_class(
  "Logistic",
  inherit = distributions$Distribution,
  arg_constraints = list(loc = constraints$real, scale = constraints$positive),
  support = constraints$real,
  has_rsample = TRUE,
  initialize = function(loc, scale, validate_args = NULL) {
    both <- distributions$utils$broadcast_all(loc, scale)
    self$loc <- both[[1]]
    self$scale <- both[[2]]
    super$initialize(self$loc$shape, validate_args = validate_args)
  },
  mean = pt_property(function() {
    self$loc
  }),
  variance = pt_property(function() {
    (pi * self$scale)^2 / 3
  }),
  rsample = function(sample_shape = c()) {
    u <- torch$rand(self$`_extended_shape`(sample_shape))
    self$loc + self$scale * (log(u) - log1p(-u))
  },
  log_prob = function(value) {
    if (self$`_validate_args`) {
      self$`_validate_sample`(value)
    }
    z <- (value - self$loc) / self$scale
    -z - 2 * nn$functional$softplus(-z) - log(self$scale)
  },
  entropy = function() {
    log(self$scale) + 2
  }
)

x <- torch$randn(30)
y <- Logistic(2 * x, 0.5)$sample()
loc <- nn$Parameter(torch$tensor(0))
log_scales <- nn$Parameter(torch$zeros(2))
optimizer <- torch$optim$Adam(list(loc, log_scales), lr = 0.1)
losses <- c()
for (step in 1:8) {
  posterior <- Logistic(loc, log_scales[1]$exp())
  slopes <- posterior$rsample(5)
  errors <- distributions$Independent(Logistic(slopes$py[, NULL] * x, log_scales[2]$exp()), 1)
  loss <- -(errors$log_prob(y) + distributions$Normal(0, 3)$log_prob(slopes))$mean() - posterior$entropy()
  optimizer$zero_grad()
  loss$backward()
  optimizer$step()
  losses <- c(losses, loss$item())
}

positive <- distributions$TransformedDistribution(posterior, list(distributions$ExpTransform()))
refused <- tryCatch(
  is.null(Logistic(0, -1)),
  retorch_error_argument = function(error) TRUE
)
result <- list(
  losses = losses,
  moments = torch$stack(list(posterior$mean, posterior$stddev)),
  draws = positive$sample(c(2, 3)),
  density = positive$log_prob(torch$tensor(c(0.5, 2))),
  refused = as.integer(refused)
)
