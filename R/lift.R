#' Run plain R code on a device, and take its derivatives
#'
#' `pt_lift()` makes a function that is written in plain R run on tensors, on the CPU or a GPU. `pt_grad()` and
#' `pt_hessian()` give its exact derivatives, in the form that [optim()] and [nlminb()] take, and `pt_jacobian()` gives
#' those of a function of several values. The function needs no change. Your own functions that it calls are lifted too,
#' and so are a package's, such as `MASS::ginv()`, if they are plain R and evaluate none of their caller's code.
#' `vignette("lifting")` is a guide, and `vignette("meaning")` has the rules for values, gradients and replay. For
#' estimates with standard errors, use [pt_mle()], and for draws from a posterior, [pt_sample()].
#'
#' A lifted function moves its arguments to the device if they are doubles or tensors, and a derivative moves its
#' parameters. Other data stays in R until it meets such a value, or is a matrix of at least 10,000 numbers in a
#' product, a decomposition or a row sum. It moves once, and again when it has changed. A run of over 200,000 steps is
#' not replayed. A Hessian or a Jacobian that would not fit three times in the free memory is refused at once.
#'
#' @section What is covered:
#' - Arithmetic: Operators, the `Math`, `Summary` and `Complex` groups, `ifelse`, `pmin`, `pmax`, `atan2`, `is.na`.
#' - Shape: Indexing, `c`, `cbind`, `rbind`, `matrix`, `array`, `drop`, `diag`, `t`, `aperm`, `rep`, `rev`, `head`,
#'   `tail`, `append`, `replace`, `split`, `unlist`, `relist`, `toeplitz`, `embed`, `as.numeric`, names, attributes.
#' - Summaries: `rowSums` and its kin, `rowsum`, `prop.table`, `mean`, `weighted.mean`, `median`, `quantile`, `mad`,
#'   `IQR`, `sort`, `rank`, `diff`, `scale`, `which`, `which.max`, `which.min`.
#' - Applying: `apply`, `sapply`, `vapply`, `mapply`, `tapply`, `ave`, `sweep`, `outer`, `kronecker`, `Reduce`.
#' - Statistics: `var`, `sd`, `cov`, `cor`, `cov2cor`, `dist`, `mahalanobis`, `prcomp`, `lm.fit`, `lm.wfit`, `cov.wt`.
#' - Matrices: `%*%`, `crossprod`, `tcrossprod`, `solve`, `chol`, `chol2inv`, `backsolve`, `forwardsolve`, `det`,
#'   `determinant`, `svd`, `eigen`, `qr` and its family, `norm`, `fft`, `mvfft`, and `Matrix::expm`, which gives an
#'   ordinary matrix.
#' - Data frames: `data.frame`, indexing, `with`, `within`, `transform`, `subset`, `split`, `by`, `cbind`, `rbind`,
#'   `as.matrix`, arithmetic.
#' - Models: the families of `glm()`, with every link.
#' - Series: `filter`, `approx`, `approxfun`.
#' - Solvers: `uniroot`, `optimize`, `integrate`.
#' - Special: `besselK`, `besselI`, `beta`, `choose`, `factorial`, and the logs of the last three.
#' - Distributions with `d`, `p` and `q`: `norm`, `lnorm`, `logis`, `cauchy`, `exp`, `weibull`, `unif`, `t`, `chisq`,
#'   `gamma`, `beta`, `f`.
#' - With `d` and `p`: `binom`, `pois`, `geom`, `nbinom`. With `d` alone: `hyper`, `multinom`.
#' - Random numbers, which R draws, with derivatives in their location and scale: `rnorm`, `rlnorm`, `rlogis`,
#'   `rcauchy`, `runif`, `rexp`.
#'
#' Any other function gets a copy in R. If its result would need a gradient, that is a `retorch_error_lift`, whose field
#' `function_name` names it. The same holds for an `ncp` other than 0, `qr(LAPACK = TRUE)` and `chol(pivot = TRUE)`.
#' You can also use PyTorch's own functions, as in `torch$special$erfcx(x)`.
#'
#' A sparse Matrix stays sparse in products, sums, scaling, `t`, `[`, `diag`, `kronecker`, `Diagonal`, `sparseMatrix`,
#' `bandSparse`, `bdiag` and `Q@x <-`, and comes back as a `dgCMatrix`. Anything else, such as `solve()`, makes it
#' dense, which is refused above 10 million elements.
#'
#' A solver that meets a parameter searches as closely as it can, whatever its tolerance, and runs in R at every call.
#' Derivatives are refused at a root where the function jumps, at an optimum on a kink, for an integrand whose jump
#' moves with the parameters, and for an integral that does not settle to 8 digits. A kink that moves allows a gradient,
#' but no Hessian.
#'
#' For derivatives, equal eigenvalues or singular values are moved apart by about 1e-7 of their size. Gradients there
#' are good to about 5 digits, and Hessians to 3. The derivative of a density with respect to a count is taken as 0.
#'
#' @param f A function. For a gradient or a Hessian it gives one number. Its parameters are a vector, a matrix, or a
#'   list of those. They are the argument that [optim()] would fill: the first that the call gives without a name, or
#'   else the function's first.
#' @param device Where to compute, such as `"auto"`: see [pt_device()]. `NULL` is the device of the tensors among the
#'   arguments, or else the default device.
#' @param dtype `"float64"` or `"float32"`. If you leave it out, tensor arguments keep their own precision, and R's
#'   numbers are float64. On a device that has no float64, work in float64 runs on the CPU, with a message.
#' @return A function with the arguments of `f`. It gives R data, or tensors if an argument holds one. The gradient has
#'   the shape and the names of the parameters. The Hessian is a matrix, in the order of `unlist()`. The Jacobian has
#'   those columns, and a row for each value.
#' @examplesIf pt_is_ready()
#' x <- cbind(1, mtcars$wt)
#' nll <- function(b) -sum(dbinom(mtcars$am, 1, plogis(x %*% b), log = TRUE))
#' fit <- nlminb(c(intercept = 0, wt = 0), nll, pt_grad(nll), pt_hessian(nll))
#' cbind(estimate = fit$par, error = sqrt(diag(solve(pt_hessian(nll)(fit$par)))))
#'
#' pt_jacobian(function(b) plogis(x[1:3, ] %*% b))(fit$par)
#'
#' pt_lift(function(m) eigen(cor(m))$values, device = "auto")(as.matrix(mtcars))
#' @export
pt_lift <- function(f, device = NULL, dtype = "float64") {
  lifted_function(f, "value", device, if (!missing(dtype)) dtype)
}

#' @rdname pt_lift
#' @export
pt_grad <- function(f, device = NULL, dtype = "float64") {
  lifted_function(f, "gradient", device, if (!missing(dtype)) dtype)
}

#' @rdname pt_lift
#' @export
pt_hessian <- function(f, device = NULL, dtype = "float64") {
  lifted_function(f, "Hessian", device, if (!missing(dtype)) dtype)
}

#' @rdname pt_lift
#' @export
pt_jacobian <- function(f, device = NULL, dtype = "float64") {
  lifted_function(f, "Jacobian", device, if (!missing(dtype)) dtype)
}

lifted_function <- function(f, kind, device, dtype) {
  if (missing(f) || !(is.primitive(f) || is_r_method(f))) abort_argument("f", "an R function", if (!missing(f)) f)
  if (!is.null(dtype)) {
    dtype <- sub("^torch[.]", "", as.character(dtype))
    check_choice(dtype, c("float64", "float32"))
  }
  if (!is.null(device)) device <- pt_device(device)
  if (inherits(f, "retorch_lifted_function") && environment(f)$.state$order == 0L) {
    inner <- environment(f)$.state
    return(lifted_function(inner$f, kind, device %||% inner$device, dtype %||% inner$dtype))
  }
  state <- list2env(list(f = original_of(f), kind = kind, device = device, dtype = dtype), parent = baseenv())
  state$order <- c(value = 0L, gradient = 1L, Jacobian = 1L, Hessian = 2L)[[kind]]
  # By way of `.plain`, the package future finds the variables that a worker needs.
  plain <- as.function(list(quote(f)), state)
  frame <- list2env(list(.state = state, .run = run_with_arguments, .plain = plain), parent = baseenv())
  arguments <- formals(args(f) %||% function(...) NULL)
  lifted <- as.function(c(arguments, list(quote(.run(.state, .plain)))), frame)
  structure(lifted, class = c("retorch_lifted_function", "function"))
}

#' @export
print.retorch_lifted_function <- function(x, ...) {
  state <- environment(x)$.state
  what <- if (state$order) state$kind else "lifted function"
  cat("<", what, if (!is.null(state$device)) paste(" on", state$device), ">\n", sep = "")
  show_cause(cache_of(state)$cause)
  print(state$f)
  invisible(x)
}
