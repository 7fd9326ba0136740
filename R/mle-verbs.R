#' Methods for a fit of `pt_mle()`
#'
#' `coef()` and `vcov()` give the parameters that are not random, in the order and with the names of `unlist(start)`.
#' `logLik()` counts those that are not fixed, less any that only repeat others, so `AIC()` works. The number of
#' observations is not known: for the BIC of `n` rows, use `AIC(fit, k = log(n))`. `anova()` gives likelihood-ratio
#' tests, which are valid for nested models of the same data, and conservative where a variance is tested against 0.
#'
#' `confint(method = "profile")` refits the model, so it needs the data that `nll` reads, unchanged. It also works for
#' an estimate on a bound or at infinity. A limit that the likelihood never reaches is the bound, or infinite.
#'
#' `predict()` gives any function of the parameters, random ones too, with standard errors by the delta method.
#' `ranef()`, which nlme and lme4 export, gives the modes of the random effects, with a data frame for each element.
#' Its `std.error` includes the uncertainty of the other parameters, as glmmTMB's does. Its `conditional.sd` takes them
#' as known, as lme4's does.
#'
#' With `each`, `coef()` has a row for every fit, and `vcov()` and `confint()` have a third dimension for the fits.
#' The data frames have a column `fit`, and `anova()` compares two sets of fits, one by one.
#'
#' @param object,x A result of [pt_mle()].
#' @param parm The names or positions of the parameters. By default, all.
#' @param level,conf.level The confidence level.
#' @param method `"wald"` for an interval from the standard error, or `"profile"` for one from the likelihood.
#' @param f A function of the parameters, which it gets in the form of `start`. It gives numbers.
#' @param conf.int Whether to add Wald intervals.
#' @param ... For `predict()`, further arguments of `f`. For `anova()`, further fits.
#' @return `predict()` gives a data frame of `estimate`, `std.error`, `conf.low` and `conf.high`. The others give what
#'   their generics usually do.
#' @examplesIf pt_is_ready()
#' fit <- pt_mle(function(p) -sum(dgamma(rivers, p$shape, p$rate, log = TRUE)), list(shape = 1, rate = 1), lower = 0)
#' confint(fit, method = "profile")
#' predict(fit, function(p) c(mean = p$shape / p$rate, median = qgamma(0.5, p$shape, p$rate)))
#' @name mle_verbs
NULL

is_many <- function(fit) !is.null(fit$model$each)

# An array with the fits last, or the matrix of a single fit.
by_fit <- function(fit, values, rows, columns) {
  values <- array(values, c(length(rows), length(columns), nrow(fit$status)), list(rows, columns, rownames(fit$status)))
  if (is_many(fit)) values else matrix(values, length(rows), dimnames = list(rows, columns))
}

# `columns` have the same number of rows for each fit, in turn.
with_fit_column <- function(fit, columns) {
  labels <- rownames(fit$status) %||% seq_len(nrow(fit$status))
  c(if (is_many(fit)) list(fit = rep(labels, each = length(columns[[1L]]) / length(labels))), columns)
}

# A fixed parameter is known exactly.
covariance_of <- function(fit, i) {
  is_unknown <- !fit$status[i, ] %in% c("ok", "fixed")
  replace(matrix(fit$covariance[i, , ], length(is_unknown)), outer(is_unknown, is_unknown, `|`), NA)
}

# With a column for each fit.
standard_errors <- function(fit) {
  variances <- vapply(seq_len(ncol(fit$status)), function(j) fit$covariance[, j, j], fit$df)
  t(sqrt(ifelse(fit$status == "ok", variances, NA_real_)))
}

estimates_of <- function(fit) {
  if (is_many(fit)) replace(fit$estimates, !fit$status %in% c("ok", "fixed", "bound"), NA) else fit$estimates
}

#' @rdname mle_verbs
#' @export
coef.retorch_mle <- function(object, ...) {
  if (is_many(object)) estimates_of(object) else `names<-`(c(object$estimates), colnames(object$estimates))
}

#' @rdname mle_verbs
#' @export
vcov.retorch_mle <- function(object, ...) {
  names <- colnames(object$status)
  by_fit(object, unlist(lapply(seq_along(object$df), covariance_of, fit = object)), names, names)
}

#' @rdname mle_verbs
#' @export
logLik.retorch_mle <- function(object, ...) structure(object$log_likelihood, df = object$df, class = "logLik")

#' @rdname mle_verbs
#' @export
confint.retorch_mle <- function(object, parm = NULL, level = 0.95, method = "wald", ...) {
  check_choice(method <- if (is.character(method)) tolower(method) else method, c("wald", "profile"))
  names <- colnames(object$status)
  owners <- object$model$parameters$owners[!object$model$parameters$is_random]
  place_of <- function(x) {
    if (is.numeric(x)) match(x, seq_along(names)) else if (x %in% owners) which(owners == x) else match(x, names)
  }
  places <- unlist(lapply(parm %||% seq_along(names), place_of))
  if (!length(places) || anyNA(places)) abort_argument("parm", paste("among", quoted(names)), parm)
  z <- normal_quantile(level)
  errors <- standard_errors(object)[places, , drop = FALSE]
  limits <- lapply(seq_along(object$df), function(i) {
    if (method == "wald") object$estimates[i, places] + outer(errors[, i], c(-z, z)) else
      profile_limits(object, i, places, errors[, i], z^2 / 2)
  })
  percents <- format(100 * (1 + c(-level, level)) / 2, trim = TRUE, scientific = FALSE, digits = 3L)
  by_fit(object, unlist(limits), names[places], paste(percents, "%"))
}

normal_quantile <- function(level, name = rlang::caller_arg(level)) {
  if (!is.numeric(level) || !isTRUE(level > 0 & level < 1)) abort_argument(name, "a number between 0 and 1", level)
  stats::qnorm((1 + level) / 2)
}

profile_limits <- function(fit, i, places, errors, rise) {
  limits <- matrix(NA_real_, length(places), 2L)
  if (is.na(fit$log_likelihood[[i]])) {
    return(limits)
  }
  model <- fit$model
  start <- model$parameters$values[!model$parameters$is_random]
  restart <- I(ifelse(unname(fit$status[i, ]) == "ok", NaN, start))
  model$parameters$values <- all_values(fit, i)
  likelihood <- new_likelihood(new_objective(model, i), model$parameters)
  x <- I(unname(fit$estimates[i, ]))
  change <- helper("inference.mle.derivatives", likelihood, x, FALSE)[[1L]] + fit$log_likelihood[[i]]
  if (abs(change) > 1e-4 + if (grepl("float32", model$dtype)) 1e-5 * abs(fit$log_likelihood[[i]]) else 0) {
    abort_retorch("argument", "The data that `nll` reads has changed since the fit.", "Restore it, or fit again.")
  }
  progress <- local_progress("Profiling", length(places))
  for (row in which(fit$status[i, places] != "fixed")) {
    j <- places[[row]]
    step <- if (is.na(errors[[row]])) (abs(x[[j]]) + 1) / 10 else errors[[row]] * sqrt(2 * rise)
    limits[row, ] <- vapply(c(-1, 1), FUN.VALUE = 0, function(side) {
      if (fit$status[i, j] == "infinite" && side == sign(x[[j]] - start[[j]])) {
        return(side * Inf)
      }
      helper("inference.profile.limit", likelihood, x, restart, j, side * step, rise, call = user_call())
    })
    if (anyNA(limits[row, ])) {
      name <- colnames(fit$status)[[j]]
      text <- sprintf(
        "A refit along the profile of `%s` has not converged, or has beaten the estimate. That limit is NA.", name
      )
      warn_retorch(text, "unconverged", parameters = name, fits = i)
    }
    progress()
  }
  replace(limits, is.na(limits), NA)
}

all_values <- function(fit, i) {
  is_random <- fit$model$parameters$is_random
  replace(numeric(length(is_random)), order(is_random), c(fit$estimates[i, ], fit$effects[[i]]$modes))
}

# The part that the parameters' covariance gives. A parameter on a bound is taken as known only if it enters through the
# random effects.
delta_variances <- function(fit, i, direct, through_effects = 0) {
  covariance <- matrix(fit$covariance[i, , ], ncol(fit$status))
  total <- direct + through_effects
  variances <- rowSums((total %*% covariance) * total)
  is_vague <- fit$status[i, ] == "unidentified"
  # A combination that the data determines has no part in the huge variance of the rest.
  is_spoilt <- rowSums(direct[, !fit$status[i, ] %in% c("ok", "fixed"), drop = FALSE] != 0) > 0L |
    drop(total[, is_vague, drop = FALSE]^2 %*% diag(covariance)[is_vague]) > 1e-6
  replace(variances, is_spoilt, NA)
}

conditional_variances <- function(effects, jacobian = matrix(0, 0L, 0L)) {
  as.vector(helper("inference.mle.conditional_variances", jacobian, effects$inverse, I(as.vector(effects$blocks))))
}

#' @rdname mle_verbs
#' @export
predict.retorch_mle <- function(object, f, ..., level = 0.95) {
  if (missing(f) || !is.function(f)) abort_argument("f", "a function of the parameters", if (!missing(f)) f)
  z <- normal_quantile(level)
  parameters <- object$model$parameters
  value <- pt_lift(f, "cpu")
  jacobian <- pt_jacobian(f, "cpu")
  predicted <- function(i) {
    if (is.na(object$log_likelihood[[i]])) {
      return(NULL)
    }
    at <- in_template(parameters$start, all_values(object, i))
    slopes <- jacobian(at, ...)
    direct <- slopes[, !parameters$is_random, drop = FALSE]
    by_effects <- slopes[, parameters$is_random, drop = FALSE]
    effects <- object$effects[[i]]
    variances <- if (is.null(effects)) delta_variances(object, i, direct) else
      delta_variances(object, i, direct, tcrossprod(by_effects, effects$slopes)) +
        conditional_variances(effects, by_effects)
    estimate <- c(value(at, ...))
    if (is_many(object)) estimate[rowSums(direct[, is.na(estimates_of(object)[i, ]), drop = FALSE] != 0) > 0L] <- NA
    cbind(`names<-`(estimate, rownames(slopes)), sqrt(variances))
  }
  found <- quiet_lifting(lapply(seq_along(object$df), predicted))
  like <- Find(Negate(is.null), found) %||% abort_retorch("argument", "The fit has no estimates to predict from.")
  table <- do.call(rbind, lapply(found, `%||%`, like * NA))
  columns <- with_intervals(list(estimate = unname(table[, 1L]), std.error = unname(table[, 2L])), z)
  if (is_many(object)) {
    terms <- rep(rownames(like) %||% seq_len(nrow(like)), length(found))
    return(list2DF(with_fit_column(object, c(list(term = terms), columns))))
  }
  `.rowNamesDF<-`(list2DF(columns), make.names = TRUE, rownames(like))
}

with_intervals <- function(columns, z) {
  c(
    columns,
    list(conf.low = columns$estimate - z * columns$std.error, conf.high = columns$estimate + z * columns$std.error)
  )
}

#' @rdname mle_verbs
#' @exportS3Method nlme::ranef
ranef.retorch_mle <- function(object, ...) { # nolint: object_name_linter.
  parameters <- object$model$parameters
  if (!any(parameters$is_random)) abort_argument("object", "a fit with `random` effects")
  owners <- parameters$owners[parameters$is_random]
  table <- do.call(rbind, lapply(seq_along(object$df), function(i) {
    effects <- object$effects[[i]]
    if (is.null(effects)) {
      return(matrix(NA_real_, length(owners), 3L))
    }
    own <- conditional_variances(effects)
    slopes <- t(effects$slopes)
    cbind(as.vector(effects$modes), sqrt(own + delta_variances(object, i, array(0, dim(slopes)), slopes)), sqrt(own))
  }))
  terms <- rep(parameters$labels[parameters$is_random], length(object$df))
  columns <- list(term = terms, estimate = table[, 1L], std.error = table[, 2L], conditional.sd = table[, 3L])
  parts <- split(list2DF(with_fit_column(object, columns)), factor(owners, unique(owners)))
  lapply(parts, `rownames<-`, NULL)
}

#' @rdname mle_verbs
#' @export
anova.retorch_mle <- function(object, ...) {
  fits <- list(object, ...)
  is_alike <- function(x) inherits(x, "retorch_mle") && length(x$df) == length(object$df)
  if (length(fits) < 2L || !all(vapply(fits, is_alike, TRUE)) || (is_many(object) && length(fits) > 2L)) {
    abort_retorch("argument", "`anova()` compares two or more fits of `pt_mle()`, or two sets of as many fits.")
  }
  labels <- vapply(as.list(match.call())[-1L], function(x) toString(deparse1(without_values(x)), width = 40L), "")
  order <- order(vapply(fits, function(x) max(x$df), 0))
  df <- vapply(fits[order], `[[`, object$df, "df")
  log_likelihood <- vapply(fits[order], `[[`, object$df, "log_likelihood")
  steps <- function(x) if (is_many(object)) c(diff(t(x))) else c(NA, diff(x))
  statistic <- 2 * steps(log_likelihood)
  # A larger model that fits worse is not nested, or has a local minimum.
  p <- stats::pchisq(statistic, replace(steps(df), steps(df) <= 0 | statistic < -1e-4, NA), lower.tail = FALSE)
  if (is_many(object)) {
    return(list2DF(with_fit_column(object, list(statistic = statistic, df = steps(df), p.value = p))))
  }
  table <- data.frame(
    npar = df, AIC = 2 * (df - log_likelihood), logLik = log_likelihood, Chisq = statistic, Df = steps(df),
    `Pr(>Chisq)` = p, row.names = make.unique(labels[order]), check.names = FALSE
  )
  structure(table, heading = "Likelihood-ratio tests\n", class = c("anova", "data.frame"))
}

wald_columns <- function(fit) {
  estimate <- c(t(estimates_of(fit)))
  error <- c(standard_errors(fit))
  list(
    estimate = estimate, std.error = error, statistic = estimate / error,
    p.value = 2 * stats::pnorm(-abs(estimate / error))
  )
}

#' @rdname mle_verbs
#' @exportS3Method generics::tidy
tidy.retorch_mle <- function(x, conf.int = FALSE, conf.level = 0.95, ...) { # nolint: object_name_linter.
  check_flag(conf.int)
  columns <- c(list(term = rep(colnames(x$status), nrow(x$status))), wald_columns(x))
  if (conf.int) columns <- with_intervals(columns, normal_quantile(conf.level))
  as_tidy_table(with_fit_column(x, c(columns, list(status = c(t(x$status))))))
}

#' @rdname mle_verbs
#' @exportS3Method generics::glance
glance.retorch_mle <- function(x, ...) { # nolint: object_name_linter.
  columns <- list(logLik = x$log_likelihood, AIC = stats::AIC(x), df = x$df, converged = x$converged, status = x$ending)
  as_tidy_table(with_fit_column(x, columns))
}

#' @rdname mle_verbs
#' @export
summary.retorch_mle <- function(object, ...) {
  if (is_many(object)) {
    spread <- function(x) {
      c(Mean = mean(x), SD = stats::sd(x), stats::quantile(x, c(0.025, 0.5, 0.975)), Fits = length(x))
    }
    table <- t(apply(estimates_of(object), 2L, function(x) spread(x[!is.na(x)])))
  } else {
    table <- do.call(cbind, wald_columns(object))
    dimnames(table) <- list(colnames(object$status), c("Estimate", "Std. Error", "z value", "Pr(>|z|)"))
  }
  structure(list(coefficients = table, fit = object), class = "retorch_mle_summary")
}

#' @export
print.retorch_mle <- function(x, ...) {
  table <- summary(x)$coefficients
  show_mle(x, function() print(if (is_many(x)) table else table[, 1:2, drop = FALSE], digits = 4L))
  invisible(x)
}

#' @export
print.retorch_mle_summary <- function(x, ...) {
  if (is_many(x$fit)) print(x$fit) else show_mle(x$fit, function() stats::printCoefmat(x$coefficients, ...))
  invisible(x)
}

show_mle <- function(fit, show_table) {
  random <- sum(fit$model$parameters$is_random)
  title <- if (is_many(fit)) paste(count_of(length(fit$df), "fit"), "by maximum likelihood") else "Maximum likelihood"
  cat(title, if (random) sprintf(", with %s integrated out", count_of(random, "random effect")), "\n\n", sep = "")
  show_table()
  if (!is_many(fit) && !is.na(fit$log_likelihood)) {
    size <- count_of(fit$df, "parameter")
    cat(sprintf("\nLog-likelihood %.3f with %s, AIC %.3f\n", fit$log_likelihood, size, stats::AIC(fit)))
  }
  for (problem in problems_of(fit)) writeLines(c("", strwrap(problem$text)))
}
