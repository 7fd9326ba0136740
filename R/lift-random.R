# Random numbers with parameters: R draws standard ones, and the device moves and scales them.

recycled_for <- function(n, x) {
  if (length(x) != 1L) x <- rep(x, length.out = if (length(n) == 1L) n else length(n))
  with_attributes(x, list(dim = NULL))
}

# `standard` is a generator of a location and a scale. It draws nothing for a scale of 0, and so has to be told of that.
drawn <- function(n, standard, location, scale) {
  location <- recycled_for(n, location)
  scale <- recycled_for(n, scale)
  signs <- read_values(sign(scale) + 0 * (location + scale))
  if (!isTRUE(all(signs >= 0))) not_covered("parameters that are not valid")
  location + scale * standard(n, 0, signs)
}

random_rules <- function() {
  of_parameters <- function(f) rule(f, names(formals(f))[-1L])
  lapply(FUN = of_parameters, list(
    rnorm = function(n, mean = 0, sd = 1) drawn(n, stats::rnorm, mean, sd),
    rlnorm = function(n, meanlog = 0, sdlog = 1) exp(drawn(n, stats::rnorm, meanlog, sdlog)),
    rlogis = function(n, location = 0, scale = 1) drawn(n, stats::rlogis, location, scale),
    rcauchy = function(n, location = 0, scale = 1) drawn(n, stats::rcauchy, location, scale),
    runif = function(n, min = 0, max = 1) drawn(n, stats::runif, min, recycled_for(n, max) - recycled_for(n, min)),
    rexp = function(n, rate = 1) drawn(n, function(n, location, scale) stats::rexp(n, 1 / scale), 0, 1 / rate)
  ))
}
