# Likelihoods as a statistician writes them. Each gives the function `nll` and a point `at`.

logistic <- function(rows, columns) {
  x <- matrix(rnorm(rows * columns), rows)
  y <- rbinom(rows, 1, plogis(x %*% rnorm(columns, sd = 0.2)))
  list(nll = function(b) -sum(dbinom(y, 1, plogis(x %*% b), log = TRUE)), at = rnorm(columns, sd = 0.1))
}

logistic_by_hand <- function(rows, columns) {
  x <- matrix(rnorm(rows * columns), rows)
  y <- rbinom(rows, 1, plogis(x %*% rnorm(columns, sd = 0.2)))
  nll <- function(b) {
    eta <- x %*% b
    -sum(y * eta - log1p(exp(eta)))
  }
  list(nll = nll, at = rnorm(columns, sd = 0.1))
}

negative_binomial <- function(rows) {
  x <- cbind(1, matrix(rnorm(rows * 4), rows))
  y <- rnbinom(rows, size = 2, mu = exp(x %*% c(1, 0.3, -0.2, 0.1, 0)))
  nll <- function(p) -sum(dnbinom(y, size = exp(p[6]), mu = exp(x %*% p[1:5]), log = TRUE))
  list(nll = nll, at = c(0.9, 0.2, -0.1, 0.1, 0.1, 0.5))
}

poisson_groups <- function(rows, groups) {
  group <- sample(groups, rows, TRUE)
  x <- rnorm(rows)
  y <- rpois(rows, exp(0.5 + 0.3 * x + rnorm(groups, sd = 0.5)[group]))
  nll <- function(p) {
    u <- p[-(1:3)]
    -sum(dpois(y, exp(p[1] + p[2] * x + u[group]), log = TRUE)) - sum(dnorm(u, 0, exp(p[3]), log = TRUE))
  }
  list(nll = nll, at = c(0.4, 0.2, -0.5, rnorm(groups, sd = 0.3)))
}

mixture <- function(count) {
  y <- rnorm(count, sample(c(-1, 2), count, TRUE))
  nll <- function(p) {
    w <- plogis(p[1])
    -sum(log(w * dnorm(y, p[2], exp(p[3])) + (1 - w) * dnorm(y, p[4], exp(p[5]))))
  }
  list(nll = nll, at = c(0.1, -0.8, 0.1, 1.7, -0.1))
}

gaussian_process <- function(count) {
  x <- sort(runif(count, 0, 10))
  y <- sin(x) + rnorm(count, sd = 0.3)
  squares <- outer(x, x, "-")^2
  nll <- function(p) {
    k <- exp(p[1]) * exp(-squares / (2 * exp(p[2]))) + diag(exp(p[3]), count)
    as.numeric(determinant(k)$modulus + sum(y * solve(k, y))) / 2
  }
  list(nll = nll, at = c(0.1, 0.2, -2))
}

kalman <- function(steps) {
  y <- cumsum(rnorm(steps)) + rnorm(steps)
  nll <- function(p) {
    drift <- exp(p[1])
    noise <- exp(p[2])
    level <- total <- 0
    variance <- 10
    for (t in seq_along(y)) {
      variance <- variance + drift
      spread <- variance + noise
      error <- y[t] - level
      total <- total + 0.5 * (log(spread) + error^2 / spread)
      gain <- variance / spread
      level <- level + gain * error
      variance <- variance * (1 - gain)
    }
    total
  }
  list(nll = nll, at = c(0.1, -0.1))
}

hidden_markov <- function(steps) {
  y <- rpois(steps, rep(c(2, 7), each = 10, length.out = steps))
  nll <- function(p) {
    stay <- plogis(p[1:2])
    moves <- matrix(c(stay[1], 1 - stay[2], 1 - stay[1], stay[2]), 2)
    densities <- cbind(dpois(y, exp(p[3])), dpois(y, exp(p[4])))
    shares <- c(0.5, 0.5)
    total <- 0
    for (t in seq_along(y)) {
      shares <- (shares %*% moves) * densities[t, ]
      total <- total - log(sum(shares))
      shares <- shares / sum(shares)
    }
    total
  }
  list(nll = nll, at = c(2, 1.5, 0.5, 2))
}

runge_kutta <- function(steps) {
  y <- exp(-(seq_len(steps) - steps / 2)^2 / steps^2 * 20) / 4
  nll <- function(p) {
    slope <- function(s) c(-p[1] * s[1] * s[2], p[1] * s[1] * s[2] - p[2] * s[2])
    state <- c(0.99, 0.01)
    infected <- numeric(steps)
    for (t in seq_len(steps)) {
      k1 <- slope(state)
      k2 <- slope(state + 0.25 * k1)
      k3 <- slope(state + 0.25 * k2)
      k4 <- slope(state + 0.5 * k3)
      state <- state + (k1 + 2 * k2 + 2 * k3 + k4) / 12
      infected[t] <- state[2]
    }
    -sum(dnorm(y, infected, exp(p[3]), log = TRUE))
  }
  list(nll = nll, at = c(0.4, 0.15, -2))
}

# With the most that a gradient should cost, in evaluations by base R.
likelihoods <- list(
  "Logistic regression, 100,000 x 50" = list(quote(logistic(1e5, 50)), 0.7),
  "The same, written with log1p(exp(eta))" = list(quote(logistic_by_hand(1e5, 50)), NA),
  "Negative binomial regression, 100,000 x 5" = list(quote(negative_binomial(1e5)), 0.6),
  "Poisson with 2,000 group effects, 100,000 rows" = list(quote(poisson_groups(1e5, 2000)), 0.2),
  "Mixture of two normals, 100,000 values" = list(quote(mixture(1e5)), 0.6),
  "Gaussian process, 300 points" = list(quote(gaussian_process(300)), 3),
  "Logistic regression, 1,000 x 10" = list(quote(logistic(1000, 10)), 4),
  "Negative binomial regression, 100 x 5" = list(quote(negative_binomial(100)), 17),
  "Kalman filter, a loop of 300 steps" = list(quote(kalman(300)), 10),
  "Hidden Markov model, 300 steps" = list(quote(hidden_markov(300)), NA),
  "Epidemic by Runge-Kutta, 100 steps" = list(quote(runge_kutta(100)), NA)
)
