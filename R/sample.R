#' Draws from a posterior, by many chains at once
#'
#' `pt_sample()` draws from a density that is written in plain R and known up to a constant. It runs Hamiltonian Monte
#' Carlo on all chains as one batch. The warm-up adapts the step size, the mass matrix and the length of each draw's
#' path, so there is nothing to tune. [pt_lift()] lists the functions that the density may use, and
#' `vignette("likelihood")` is a guide. It needs the package posterior.
#'
#' Write the density of the parameters on their own scale, and give the bounds as `lower` and `upper`. The sampler
#' transforms them, and adds the Jacobian itself. The chains begin at random points near `start`, so they do not find a
#' mode that is far from it. At any point but `start`, an R error or `NaN` counts as a density of 0.
#'
#' The length of the path follows a variant of the criterion ChEES, and is at most 250 steps.
#' The mass matrix takes correlations into account for up to 500 parameters.
#'
#' @section When the draws cannot be trusted:
#' | Condition | When |
#' |---|---|
#' | `retorch_warning_divergent` | Over 1 in 1,000 paths diverged, so the chains may miss a narrow region. |
#' | `retorch_warning_mixing` | An R-hat is above 1.01, or an effective size in the bulk or the tails is below 400. |
#' | `retorch_warning_error` | The function gave an error after the warm-up. Return `-Inf` where that is meant. |
#' | `retorch_error_improper` | The chains drift without end, since the density has no finite integral. |
#' | `retorch_error_not_finite` | The density or its gradient is not finite at `start`. |
#' | `retorch_warning_interrupted` | Ctrl-C has ended the run. You get the draws so far, and none from the warm-up. |
#'
#' The field `parameters` names those at fault. Of over 100 parameters, the 100 whose chains differ most are checked.
#' Chains beyond the 16th share the starts of the first 16. From 64 chains on, the check uses
#' [posterior::rhat_nested()], which short chains can pass. Many short chains make the best use of a GPU.
#'
#' @param log_density A function that gives the logarithm of the density, such as a log-likelihood plus a log prior. Its
#'   first argument gets the parameters, in the form of `start`.
#' @param start Numbers, or a named list of vectors and matrices, strictly within the bounds.
#' @param lower,upper Bounds: one number for all, one for each parameter in the order of `unlist()`, or a named vector
#'   or list for some, such as `c(sd = 0)`.
#' @param chains The number of chains.
#' @param warmup,draws The iterations of each chain that adapt the sampler, and those that are then kept.
#' @param seed A whole number, which repeats the draws on the same machine and device. By default it is drawn from R's
#'   generator, so [set.seed()] works too.
#' @inheritParams pt_mle
#' @return A `draws_array` of the package posterior, with variables such as `sd`, `beta[1]` and `S[1,2]`. Its attribute
#'   `sampler` has the number of `divergences`, and that of `gradients` for each chain.
#' @examplesIf pt_is_ready() && requireNamespace("posterior", quietly = TRUE)
#' log_density <- function(p) sum(dnorm(precip, p$mean, p$sd, log = TRUE)) + dexp(p$sd, 0.1, log = TRUE)
#' draws <- pt_sample(log_density, list(mean = 0, sd = 1), lower = c(sd = 0), seed = 1)
#' summary(draws)
#' @export
pt_sample <- function(log_density, start, ..., lower = -Inf, upper = Inf, chains = 16, warmup = 500, draws = 1000,
                      seed = NULL, device = NULL, dtype = "float64") {
  if (!is.null(again <- with_full_names(sys.call(), parent.frame(), "log_density"))) {
    return(eval(again, parent.frame()))
  }
  check_installed("posterior", "hold and check the draws")
  parameters <- parameters_of(log_density, start, lower, upper, "log_density")
  refuse_start(
    parameters, parameters$values == parameters$lower | parameters$values == parameters$upper, "is on a bound"
  )
  check_count(chains)
  check_count(warmup, 0L)
  check_count(draws)
  seed <- seed %||% sample.int(.Machine$integer.max, 1L)
  check_count(seed, -.Machine$integer.max)
  model <- list(
    f = log_density, name = "log_density", parameters = parameters, args = list(...), device = device, dtype = dtype
  )
  objective <- new_objective(model)
  sampler <- helper(
    "inference.hmc.Sampler", objective$python, I(parameters$values), I(parameters$lower), I(parameters$upper),
    c(chains, warmup, draws), as.integer(seed)
  )
  progress <- local_progress("Sampling", warmup + draws)
  done <- 0L
  was_interrupted <- is_interrupted(while (done >= 0L && done < warmup + draws) {
    if (done <= warmup) assign("error", NULL, cache_of(objective$state))
    done <- helper("inference.hmc.advance", sampler, call = user_call())
    progress(set = max(done, 0L))
  })
  found <- helper("inference.hmc.result", sampler)
  dimnames(found$draws) <- list(NULL, NULL, parameters$labels)
  tell_if_apart(objective, "log_density", "chains")
  if (was_interrupted) {
    warn_retorch(
      sprintf("Sampling was interrupted, after %s of each chain.", count_of(nrow(found$draws), "draw")), "interrupted"
    )
  }
  if (!is.null(error <- cache_of(objective$state)$error)) {
    warn_retorch(paste("`log_density` gave an error at some points, which count as a density of 0:", error), "error")
  }
  check_draws(found, parameters$labels)
  structure(posterior::as_draws_array(found$draws), sampler = found[c("divergences", "gradients")])
}

check_draws <- function(found, labels) {
  abort_improper <- function(names) {
    abort_retorch(
      "improper",
      sprintf("The chains drift without end in %s, so the density seems to be improper.", quoted(names, "`")),
      c(
        "Give those parameters a proper prior, or bounds.",
        "Check the sign: the function must give a log density, not its negative."
      ),
      parameters = names
    )
  }
  if (any(found$has_overflowed)) abort_improper(labels[found$has_overflowed])
  draws <- found$draws
  if (!nrow(draws)) {
    return()
  }
  places <- sort(utils::head(order(found$disagreement, decreasing = TRUE, na.last = FALSE), 100L))
  figures <- vapply(places, function(j) mixing_of(matrix(draws[, , j], nrow(draws))), c(0, 0))
  is_drifting <- found$is_drifting[places] & figures[1L, ] > 1.1
  if (any(is_drifting, na.rm = TRUE)) abort_improper(labels[places[which(is_drifting)]])
  count <- nrow(draws) * ncol(draws)
  non_centred <- "Write a hierarchical effect as `sd * z`, with a standard normal `z`"
  if (found$divergences > count / 1000) {
    text <- "%s of %s paths diverged, so the draws may miss a narrow region of the density. %s, or use tighter priors."
    warn_retorch(sprintf(text, with_commas(found$divergences), with_commas(count), non_centred), "divergent")
  }
  is_good <- figures[1L, ] <= 1.01 & figures[2L, ] >= 400
  if (length(names <- labels[places[!is_good %in% TRUE]])) {
    text <- paste(
      "The chains have not mixed well in %s: R-hat is up to %.3f, and the effective size as low as %.0f.",
      "Raise `warmup` and `draws`. The density may also be improper, or have several modes or a funnel. %s."
    )
    warn_retorch(
      sprintf(text, quoted(names, "`"), max(figures[1L, ]), min(figures[2L, ]), non_centred), "mixing",
      parameters = names
    )
  }
}

# R-hat, and the least effective size.
mixing_of <- function(x) {
  starts <- ncol(x) %/% 16L
  is_nested <- starts >= 4L
  rhat <- if (!is_nested) posterior::rhat(x) else
    posterior::rhat_nested(x[, seq_len(16L * starts), drop = FALSE], rep(1:16, starts))
  # Chains that agree give a draw each, however short they are. posterior warns where it caps a size.
  size <- suppressWarnings(min(posterior::ess_bulk(x), posterior::ess_tail(x)))
  c(rhat, if (is_nested) max(size, ncol(x), na.rm = TRUE) else size)
}
