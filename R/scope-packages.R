# In lifted code, a package's function that is plain R runs in the scope, as the user's own does. Its helpers are judged
# in turn. Any other gets copies.

# A function that hands its work to one of these has no R code of its own to lift.
leaving_r <- c(".Call", ".External", ".External2", ".C", ".Fortran", ".Internal", "UseMethod", "NextMethod")

# One that can reach these may run its caller's code, as the tidyverse and the modelling functions do.
reaching_frames <- c("parent.frame", "sys.frame", "sys.frames", "sys.function", "eval", "evalq", "eval.parent")

is_of_package <- function(f) rlang::is_closure(f) && !isS4(f) && !package_of(f) %in% c(r_packages, "methods", "")

# What its code calls, as names and as `package::name`.
callees_of <- function(f) {
  walk <- function(code) {
    if (is.call(code) || is.pairlist(code)) c(if (is.call(code)) code[[1L]], unlist(lapply(as.list(code), walk)))
  }
  unique(c(walk(formals(f)), walk(body(f)), list()))
}

function_called <- function(callee, home) {
  if (rlang::is_call(callee, c("::", ":::")) && isNamespaceLoaded(package <- as.character(callee[[2L]]))) {
    get0(as.character(callee[[3L]]), asNamespace(package), "function")
  } else if (is.symbol(callee)) {
    get0(as.character(callee), home, "function")
  }
}

reaches_frames <- function(f) {
  seen <- utils::hashtab("address")
  waiting <- list(f)
  while (length(waiting)) {
    callees <- callees_of(waiting[[1L]])
    if (any(as.character(callees) %in% reaching_frames)) {
      return(TRUE)
    }
    helpers <- lapply(callees, function_called, topenv(environment(waiting[[1L]]), NULL))
    is_new <- function(each) is_of_package(each) && is.null(seen[[each]]) && (seen[[each]] <- TRUE)
    waiting <- c(waiting[-1L], Filter(is_new, helpers))
  }
  FALSE
}

# What is known of a function's code: whether it `is_plain` R, and whether a run on R's data has shown it `is_impure`.
verdict_on <- function(f) {
  verdicts <- the$verdicts <- the$verdicts %||% utils::hashtab("address")
  verdicts[[body(f)]] <- verdicts[[body(f)]] %||%
    list2env(list(is_plain = !any(all.names(body(f)) %in% leaving_r) && !reaches_frames(f)), parent = emptyenv())
}

is_liftable <- function(f) !is.null(the$run$tape) && is_of_package(f) && verdict_on(f)$is_plain

# The scope is slow, so R's data enters it only for a record. The variables of a formula have to be copies.
lifted_or_copied <- function(.f, .name, .call, .frame, ...) {
  is_written <- is_written_out(.call, .frame)
  is_needed <- length(if (is_written) lifted_variables(.call, .frame) else values_in(given(...), may_be_lifted)) > 0L
  verdict <- verdict_on(.f)
  if ("~" %in% all.names(.call) || (!is_needed && (is.null(the$record) || isTRUE(verdict$is_impure)))) {
    stop_recording(paste("it calls", shown_call(.name)))
    return(if (is_written) with_copies(.f, .name, .call, .frame) else through_copy(.f, given(...), .name))
  }
  if (!is_needed) on.exit(verdict$is_impure <- is.null(the$record))
  named_wrapper(.name, borrowed(.f), quote(ORIGINAL(...)), list())(...)
}

# The package's function that the user has called, if the running code is part of one.
called_by_user <- function() {
  parents <- sys.parents()
  name <- NULL
  i <- sys.nframe()
  while (i > 0L && !isTRUE((scope <- settings_of(sys.frame(i)))$package %in% c("", scope$home))) {
    if (identical(sys.function(i), lifted_or_copied)) name <- sys.frame(i)$.name
    i <- min(parents[[i]], i - 1L)
  }
  name
}

# The compiled parts of the binomial families, with the bounds that they have there.
family_code <- alist(
  C_logit_link = {
    if (any(mu < 0 | mu > 1, na.rm = TRUE)) stop("Value out of range in (0, 1)")
    qlogis(mu)
  },
  C_logit_linkinv = plogis(ifelse(abs(eta) > 30, -sign(eta) * log(.Machine$double.eps), eta)),
  C_logit_mu_eta = ifelse(abs(eta) > 30, .Machine$double.eps, dlogis(eta)),
  C_binomial_dev_resids = {
    if (!all(c(length(mu), length(wt)) %in% c(1L, length(y)))) stop("`mu` and `wt` must have length 1, or that of `y`")
    part <- function(y, mu) y * log(ifelse(y == 0, 1, y / mu))
    `attributes<-`(2 * c(wt) * (part(c(y), c(mu)) + part(1 - c(y), 1 - c(mu))), attributes(y))
  }
)

in_plain_r <- function(f) {
  code <- if (rlang::is_call(body(f), ".Call") && package_of(f) == "stats") family_code[[deparse1(body(f)[[2L]])]]
  if (is.null(code)) f else `body<-`(f, value = code)
}
