# The peers of bench/inference.R, in their own environment. Arguments: the work, a file of its data, and one to write.
given <- commandArgs(TRUE)
data <- readRDS(given[[2]])
seconds <- function(code) sum(system.time(code)[1:2])

result <- switch(given[[1]],
  mixed = {
    frame <- data.frame(y = data$y, data$x[, -1], group = factor(data$group))
    fit_to <- function(rows) glmmTMB::glmmTMB(y ~ X1 + X2 + (1 | group), frame[rows, ], poisson)
    fit_to(1:500)
    list(seconds = seconds(fit <- fit_to(TRUE)), check = as.numeric(logLik(fit)))
  },
  posterior = {
    cmdstanr::set_cmdstan_path(file.path(Sys.getenv("CONDA_PREFIX"), "bin", "cmdstan"))
    code <- c(
      "data { int n; int k; matrix[n, k] x; array[n] int y; }", "parameters { vector[k] beta; }",
      "model { beta ~ normal(0, 2.5); y ~ bernoulli_logit_glm(x, 0, beta); }"
    )
    # Beside the environment, so that it is compiled once.
    model <- cmdstanr::cmdstan_model(cmdstanr::write_stan_file(code, Sys.getenv("CONDA_PREFIX")))
    given_data <- c(data, n = nrow(data$x), k = ncol(data$x))
    times <- system.time(fit <- model$sample(given_data, seed = 1, parallel_chains = 1, refresh = 0))
    draws <- fit$draws("beta")
    # The CPU time of CmdStan's own processes.
    list(seconds = sum(times[4:5]), size = min(apply(draws, 3, posterior::ess_bulk)), check = mean(draws))
  }
)
saveRDS(result, given[[3]])
