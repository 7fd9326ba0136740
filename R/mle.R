#' Maximum likelihood, with random effects and many fits at once
#'
#' `pt_mle()` minimises a negative log-likelihood that is written in plain R, with exact derivatives, and gives
#' estimates with standard errors. The parameters need no scaling. [mle_verbs] has the methods for the result,
#' [pt_lift()] lists the functions that `nll` may use, and `vignette("likelihood")` is a guide.
#'
#' @section When there is no estimate:
#' Each standard error is checked against the function's own values. A parameter that fails has a standard error of
#' `NA`, its `status` in `tidy()` says why, and a warning names it, also in the field `parameters`.
#'
#' | Status | Warning | Meaning |
#' |---|---|---|
#' | `bound` | `retorch_warning_bound` | The estimate is on a bound. The other standard errors take it as known. |
#' | `unidentified` | `retorch_warning_unidentified` | The data does not determine it, as with collinear predictors. |
#' | `infinite` | `retorch_warning_unbounded` | The best value is infinite, as for the log of a variance of 0. |
#' | `unbounded` | `retorch_warning_unbounded` | `nll` falls without limit. |
#' | `unconverged` | `retorch_warning_unconverged` | The search has found no smooth minimum. |
#' | `interrupted` | `retorch_warning_interrupted` | Ctrl-C has ended the search. |
#'
#' With the last three, the whole fit has no standard errors and no likelihood, and `coef()` only shows where the search
#' ended. A function that is not finite at `start` is a `retorch_error_not_finite`. At any other point, an R error or
#' `NaN` means that the point is impossible. So drop missing rows beforehand, since `na.rm = TRUE` would hide that.
#' The minimum is a local one, so try several starts for a mixture.
#'
#' @section Random effects:
#' `nll` must include the density of the random effects. They are integrated out by the Laplace approximation, as in
#' lme4 and glmmTMB, which is exact for a linear mixed model. It is maximum likelihood, and not REML.
#' Effects that fall into independent groups are found and solved as one batch, so the number of groups has no limit.
#' At most 3,000 effects may depend on each other, as crossed and serial ones do, and the time grows with their number.
#'
#' @section Many fits:
#' Fits run as one batch where their data has the same shape and differs only in numbers. Others run one at a time, with
#' a message. That is so where factors or text differ, or where `nll` branches on the data. Row numbers, as in
#' `x[rows, ]`, are the quickest way to a bootstrap. A fit that fails spoils no other: `coef()` has `NA` for what is no
#' estimate, and `glance()` has each fit's `converged` and `status`, which may also be `"not finite"` or `"error"`.
#'
#' @param nll A function that gives the negative log-likelihood. Its first argument gets the parameters, in the form of
#'   `start`.
#' @param start Numbers, or a named list of vectors and matrices. At most 5,000, not counting random effects.
#' @param ... Further arguments of the function.
#' @param lower,upper Bounds: one number for all, one for each parameter in the order of `unlist()`, or a named vector
#'   or list for some, such as `c(sd = 0)`. Random effects have none. Equal bounds hold a parameter fixed.
#' @param random The names of the elements of `start` that are random effects.
#' @param each A named list of further arguments of `nll`, each a list or a vector with one value for every fit.
#' @param device Where to compute, such as `"auto"`: see [pt_device()]. `NULL` is the default device. A GPU pays only
#'   for large data, many fits or many chains.
#' @param dtype `"float64"` or `"float32"`, which suits only small and well-scaled problems. On a device that has no
#'   float64, work in float64 runs on the CPU, with a message.
#' @return An object of class `retorch_mle`. It is plain R data, and survives [saveRDS()].
#' @examplesIf pt_is_ready()
#' x <- model.matrix(~ wool + tension, warpbreaks)
#' nll <- function(p, rows = 1:54) {
#'   -sum(dnbinom(warpbreaks$breaks[rows], size = p$size, mu = exp(x[rows, ] %*% p$beta), log = TRUE))
#' }
#' fit <- pt_mle(nll, list(beta = c(3, 0, 0, 0), size = 1), lower = c(size = 0))
#' summary(fit)
#'
#' resamples <- replicate(100, sample(54, replace = TRUE), simplify = FALSE)
#' pt_mle(nll, list(beta = c(3, 0, 0, 0), size = 1), lower = c(size = 0), each = list(rows = resamples))
#' @export
pt_mle <- function(nll, start, ..., lower = -Inf, upper = Inf, random = NULL, each = NULL, device = NULL,
                   dtype = "float64") {
  if (!is.null(again <- with_full_names(sys.call(), parent.frame(), "nll"))) {
    return(eval(again, parent.frame()))
  }
  parameters <- parameters_of(nll, start, lower, upper, "nll", random)
  if (sum(!parameters$is_random) > 5000L) {
    abort_argument("start", "at most 5,000 numbers, beside the random effects", hints = "See `random`, or `pt_grad()`.")
  }
  model <- list(
    f = original_of(nll), name = "nll", parameters = parameters, args = list(...),
    each = checked_each(each, nll, ...names()), device = device, dtype = dtype
  )
  fits <- if (is.null(each)) list(fit_alone(model, 1L, local_progress("Fitting", NA))) else fit_each(model)
  fit <- new_mle(fits, model, without_values(match.call()))
  warn_of_problems(fit)
  fit
}

# With one of these statuses, the whole fit has failed.
failures <- c("unconverged", "unbounded", "not finite", "error", "interrupted")

new_likelihood <- function(objective, parameters) {
  given <- lapply(parameters[c("lower", "upper", "is_random")], I)
  helper(
    "inference.mle.likelihood_of", objective$python, I(objective$start), given$lower, given$upper, given$is_random,
    call = user_call()
  )
}

fit_alone <- function(model, member, progress) {
  parameters <- model$parameters
  best <- list(x = parameters$values[!parameters$is_random], value = Inf)
  note <- function(x, value) {
    if (value < best$value) best <<- list(x = x, value = value)
    progress(status = sprintf("negative log-likelihood %.8g", best$value))
  }
  was_interrupted <- is_interrupted({
    objective <- new_objective(model, member)
    likelihood <- new_likelihood(objective, parameters)
    start <- objective$start[!parameters$is_random]
    found <- searched(likelihood, parameters, start, start, note)
    # A parameter may have been driven off while the others were still far from their estimates.
    if (!is.null(found) && any(found$is_astray) && !all(found$is_astray)) {
      again <- searched(likelihood, parameters, ifelse(c(found$is_astray), start, found$estimates), start, note)
      has_failed <- function(x) any(x$status %in% failures)
      to_beat <- found$value + if (has_failed(found)) 1e-3 else -1e-5
      if (isTRUE(again$value < to_beat) && !has_failed(again)) found <- again
    }
    if (is.null(found)) {
      names <- unique(parameters$owners[parameters$is_random])
      message <- sprintf("The random effects %s have no mode at the start.", quoted(names, "`"))
      abort_retorch(
        "not_finite", message, "`nll` has to include their density, which must be smooth.", parameters = names
      )
    }
  })
  c(if (was_interrupted) failed_fits(parameters, "interrupted", 1L, best$x) else found, list(members = member))
}

# nlminb() does the search, and Newton's method the last digits. NULL if the function is not finite at `from`.
searched <- function(likelihood, parameters, from, start, note) {
  is_free <- !parameters$is_random
  has_hessian <- all(is_free) && length(from) <= 100L
  last <- best <- list(found = list(Inf))
  part <- function(i) {
    function(x) {
      if (!identical(x, last$x)) {
        last <<- list(x = x, found = helper("inference.mle.derivatives", likelihood, I(x), has_hessian, call = NULL))
        if (last$found[[1L]] < best$found[[1L]]) best <<- last
        note(x, last$found[[1L]])
      }
      last$found[[i]]
    }
  }
  if (is.finite(part(1L)(from))) {
    stats::nlminb(
      from, part(1L), part(2L), if (has_hessian) part(3L), scale = helper("inference.mle.scales", likelihood, I(from)),
      lower = parameters$lower[is_free], upper = parameters$upper[is_free],
      control = list(eval.max = 1000, iter.max = 500)
    )
    helper("inference.mle.fit", likelihood, I(best$x), I(start), call = user_call())
  }
}

failed_fits <- function(parameters, status, count, x = NA_real_) {
  size <- sum(!parameters$is_random)
  list(
    estimates = matrix(x, count, size), status = matrix(status, count, size),
    value = rep(NA_real_, count), df = rep(size, count), covariance = array(NA_real_, c(count, size, size))
  )
}

# `fits` are Python's results for some members each. A later one replaces an earlier one, and the rest were interrupted.
new_mle <- function(fits, model, call) {
  names <- model$parameters$names[!model$parameters$is_random]
  count <- max(length(model$each[[1L]]), 1L)
  all <- failed_fits(model$parameters, "interrupted", count)
  effects <- vector("list", count)
  for (found in fits) {
    i <- found$members
    all$estimates[i, ] <- found$estimates
    all$status[i, ] <- found$status
    all$covariance[i, , ] <- found$covariance
    all$value[i] <- found$value
    all$df[i] <- found$df
    if (!is.null(found$modes)) effects[i] <- do.call(Map, c(list, lapply(found[effect_fields], asplit, 1L)))
  }
  ending <- rep("ok", count)
  for (problem in names(problems)) ending[rowSums(all$status == problem) > 0L] <- problem
  has_failed <- ending %in% failures
  dimnames(all$estimates) <- dimnames(all$status) <- list(names(model$each[[1L]]), names)
  status <- all$status
  status[has_failed, ] <- ending[has_failed]
  structure(class = "retorch_mle", list(
    estimates = all$estimates, covariance = all$covariance, status = status, is_blamed = all$status == status,
    log_likelihood = replace(-all$value, has_failed, NA), df = all$df, converged = ending %in% c("ok", "bound"),
    ending = ending, effects = replace(effects, has_failed, list(NULL)),
    error = unlist(lapply(fits, `[[`, "error"))[1L], model = model, call = call, version = 1L
  ))
}

effect_fields <- c("modes", "inverse", "slopes", "blocks")

# The kind of warning and its text for each status, from the mildest to the gravest.
problems <- list(
  bound = c("bound", "The estimate of %s is on a bound, where it has no standard error."),
  unidentified = c("unidentified", paste(
    "The data does not determine %s, or `nll` is not smooth there.",
    "Leave out a parameter that repeats others, or centre the predictors."
  )),
  infinite = c("unbounded", paste(
    "There is no finite estimate of %s: the further out, the better the fit.",
    "That happens where predictors separate the outcomes, and to the log of a variance of 0."
  )),
  unconverged = c("unconverged", paste(
    "The search has not converged in %s, so there are no estimates.",
    "Try another start, and check that `nll` has no kink or jump at its minimum."
  )),
  unbounded = c(
    "unbounded", "`nll` falls without limit in %s, so there are no estimates. Check its sign, or add bounds."
  ),
  `not finite` = c("not_finite", "`nll` or its derivative in %s is not finite at the start."),
  error = c("error", "`nll` has given an error, so %s has no estimate."),
  interrupted = c("interrupted", "The search for %s was interrupted.")
)

problems_of <- function(fit) {
  lapply(intersect(names(problems), fit$status), function(status) {
    is_it <- fit$status == status & fit$is_blamed
    found <- list(kind = problems[[status]][[1L]], parameters = colnames(is_it)[colSums(is_it) > 0L])
    found$fits <- unname(which(rowSums(is_it) > 0L))
    text <- paste(
      c(sprintf(problems[[status]][[2L]], quoted(found$parameters, "`")), if (status == "error") fit$error),
      collapse = " "
    )
    where <- sprintf(
      "In %s of %s (%s): ", with_commas(length(found$fits)), count_of(nrow(is_it), "fit"),
      toString(found$fits, width = 40L)
    )
    c(found, list(text = paste0(if (!is.null(fit$model$each)) where, text)))
  })
}

warn_of_problems <- function(fit) {
  is_flat <- all(fit$status %in% c("unidentified", "infinite"))
  hint <- "Check too that `nll` takes logarithms, and that `na.rm` does not drop the terms of impossible parameters."
  for (problem in problems_of(fit)) {
    text <- paste(c(problem$text, if (is_flat) hint), collapse = " ")
    warn_retorch(text, problem$kind, parameters = problem$parameters, fits = problem$fits)
  }
}
