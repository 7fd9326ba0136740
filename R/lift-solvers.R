# uniroot(), optimize() and integrate() in lifted code. The search runs in R on copies. The user's function then runs on
# the device at the points that were found, which gives the derivatives.
# nolint start: object_name_linter.

# `f` with its further `args`, as a function from R data to R data, in `$at`.
# `$sources` gathers what it has met on the device.
new_search <- function(name, f, args) {
  search <- list2env(list(name = name, sources = list(), precision = 1e-11), parent = emptyenv())
  search$read <- function(x) {
    if (holds(x, is_on_device)) {
      stop_recording(paste("it calls", shown_call(name)))
      search$sources <- c(search$sources, values_in(x, is_on_device))
    }
    read_values(x, name)
  }
  copy <- function(x) map_values(map_values(x, search$read), function(f) over_copies(f, copy), may_be_lifted)
  copies <- if (has_arrays()) copy(c(list(f), args)) else c(list(f), args)
  search$at <- function(x) {
    # Code that uses PyTorch cannot run on copies, and an error is then met again.
    value <- if (!isTRUE(search$needs_device)) {
      withRestarts(on_device = function() NULL, withCallingHandlers(
        call_on(copies[[1L]], c(list(x), copies[-1L])),
        error = function(error) if (length(search$sources)) invokeRestart("on_device")
      ))
    }
    if (is.null(value) || (is_tensor(value) && length(search$sources) && is.null(search$needs_device))) {
      search$needs_device <- TRUE
      value <- call_on(f, c(list(x), args))
    }
    if (is_on_device(value) && as_bare_tensor(value)$element_size() < 8L) search$precision <- 1e-6
    search$read(value)
  }
  search
}

# `f`, with a copy of each local variable around it that it reads. Any that this misses only makes the search slower.
over_copies <- function(f, copy) {
  outside <- environment(f)
  names <- unique(all.names(body(f)))
  if (is.object(f) || "<<-" %in% names) {
    return(f)
  }
  environment(f) <- new.env(FALSE, outside)
  lapply(setdiff(names, c("", "...", names(formals(f)))), function(name) {
    is_local <- !nzchar(environmentName(home_of(outside, name)))
    if (is_local) delayedAssign(name, copy(get(name, outside)), assign.env = environment(f))
  })
  f
}

# `result` is R's own, and stays so if nothing was on the device. Else `refine()` makes it exact, and `attach()` gives
# that its derivatives. Finite differences need exact results too, as does a search around this one.
finished <- function(search, result, refine, attach) {
  force(result)
  if (!length(search$sources) && is.null(the$stores$undo) && is.null(the$is_searching)) {
    return(result)
  }
  rlang::local_bindings(is_searching = TRUE, .env = the)
  exact <- suppressWarnings(refine(result))
  sources <- search$sources
  if (!length(sources) || !needs_gradient(sources)) {
    return(exact)
  }
  is_outside <- is.null(the$run)
  note_conversion()
  if (is_outside) local_run(sources)
  result <- tryCatch(attach(exact), retorch_not_covered = function(condition) {
    without_gradient(exact, sources, search$name, condition$what)
  })
  if (is_outside && any_is(sources, is_tensor)) map_values(result, as_user_tensor) else result
}

bare_number <- function(x) with_type(as_plain_vector(x), "double")

slope_of <- function(value, x) {
  from_tensor(helper("lifting.implicit.slope", tensor_of(value), tensor_of(x), call = the$run$call))
}

# Newton's method for `g(x) = 0`, from a number `x` that solves it. The slope is a constant, so each step makes one more
# order of derivatives right. NULL unless the first step and the slope pass `check()`.
implicit <- function(g, x, check) {
  x <- from_tensor(helper("graphs.derivatives.as_parameter", tensor_of(upload(x)), call = NULL))
  slope <- as_r_data(slope_of(value <- g(x), x))
  if (is.nan(slope) && !isTRUE(the$run$has_strong_zeros)) {
    rlang::local_bindings(has_strong_zeros = TRUE, .env = the$run)
    slope <- as_r_data(slope_of(value <- g(x), x))
  }
  if (!isTRUE(is.finite(slope) && check(as_r_data(value) / slope, slope))) {
    return(NULL)
  }
  x <- x - value / slope
  for (i in 1:2) x <- x - g(x) / slope
  x
}

lifted_uniroot <- function(f, interval, ..., lower = min(interval), upper = max(interval), f.lower, f.upper,
                           extendInt = "no", check.conv = FALSE, tol = .Machine$double.eps^0.25, maxiter = 1000,
                           trace = 0) {
  search <- new_search("uniroot", f, list(...))
  given <- search$read(c(
    list(lower = lower, upper = upper, extendInt = extendInt), if (!missing(interval)) list(interval = interval),
    if (!missing(f.lower)) list(f.lower = f.lower), if (!missing(f.upper)) list(f.upper = f.upper)
  ))
  solve <- function(...) eval(as.call(c(quote(stats::uniroot), quote(search$at), given, search$read(list(...)))))
  result <- solve(check.conv = check.conv, tol = tol, maxiter = maxiter, trace = trace)
  finished(search, result, function(result) solve(tol = 1e-30), function(result) {
    reach <- 1e-5 * (abs(result$root) + given$upper - given$lower)
    root <- implicit(function(x) bare_number(f(x, ...)), result$root, function(step, slope) abs(step) <= reach)
    result$root <- root %||% not_covered("a root at which the function jumps or is flat")
    result
  })
}

lifted_optimize <- function(f, interval, ..., lower = min(interval), upper = max(interval), maximum = FALSE,
                            tol = .Machine$double.eps^0.25) {
  search <- new_search("optimize", f, list(...))
  ends <- unlist(search$read(list(lower, upper)), use.names = FALSE)
  solve <- function(tol) stats::optimize(search$at, lower = ends[1L], upper = ends[2L], maximum = maximum, tol = tol)
  finished(search, solve(search$read(tol)), function(result) solve(1e-14 * diff(ends)), function(result) {
    found <- result[[1L]]
    reach <- max(1e-5, sqrt(search$precision)) * (abs(found) + diff(ends))
    is_inside <- function(step, slope) {
      abs(step) <= reach && (slope < 0) == maximum && found - step >= ends[[1L]] && found - step <= ends[[2L]]
    }
    x <- implicit(function(x) slope_of(bare_number(f(x, ...)), x), found, is_inside)
    if (is.null(x)) {
      side <- which.min(abs(found - ends))
      if (abs(found - ends[[side]]) > reach) not_covered("an optimum at which the function has a kink or is flat")
      # It moves with the bound, but stays just inside, where R has evaluated the function.
      x <- bare_number(list(lower, upper)[[side]]) - ends[[side]] + found
    }
    `names<-`(list(x, f(x, ...)), names(result))
  })
}

lifted_integrate <- function(f, lower, upper, ..., subdivisions = 100L, rel.tol = .Machine$double.eps^0.25,
                             abs.tol = rel.tol, stop.on.error = TRUE, keep.xy = FALSE, aux = NULL) {
  f <- overrides$match.fun(f)
  search <- new_search("integrate", f, list(...))
  ends <- search$read(list(lower, upper))
  settings <- search$read(list(subdivisions = subdivisions, rel.tol = rel.tol, abs.tol = abs.tol))
  result <- eval(as.call(c(quote(stats::integrate), quote(search$at), ends, settings, stop.on.error = stop.on.error)))
  result$call <- match.call()
  nodes <- NULL
  moves <- vapply(list(lower, upper), function(x) is_on_device(x) && needs_gradient(x), TRUE) & is.finite(unlist(ends))
  refine <- function(result) {
    found <- quadrature(search$at, unlist(ends, use.names = FALSE), moves, search$precision)
    slack <- 10 * max(result$abs.error, settings$abs.tol, settings$rel.tol * abs(result$value))
    # For finite differences R's own will not do, since its nodes may not notice that a jump has moved.
    if (is.null(found) || (abs(found$value - result$value) > slack && is.null(the$stores$undo))) {
      return(result)
    }
    nodes <<- found
    utils::modifyList(result, found[c("value", "abs.error")])
  }
  finished(search, result, refine, function(result) {
    if (is.null(nodes)) not_covered("an integral that does not settle to 8 digits")
    # A jump that moves with the parameters adds a term, whose lack only the check of derivatives can see.
    if (nodes$is_rough && !any_is(running_functions(), function(f) identical(f, derivatives_at))) {
      not_covered("a function with a jump or a kink, outside `pt_grad()`")
    }
    x <- nodes$x
    weights <- nodes$weights
    for (side in which(moves)) {
      shift <- bare_number(list(lower, upper)[[side]]) - as.vector(ends[[side]])
      x <- x + shift * (nodes$side == side) * nodes$follows
      weights <- weights + shift * (nodes$side == side) * nodes$stretch
    }
    result$value <- sum(weights * bare_number(f(x, ...)))
    result
  })
}

solver_rules <- function() {
  solvers <- list(
    uniroot = lifted_uniroot, optimize = lifted_optimize, optimise = lifted_optimize, integrate = lifted_integrate
  )
  lapply(solvers, rule, always = TRUE, tensors = "code")
}

# nolint end
