# The chain rule differentiates the steps of one run. That is not the function's derivative where the run has met a tie
# or a special case, or has lost a gradient through R. So each kind of point is compared with finite differences once.

checked_slopes <- function(state, point, args, call) {
  memory <- memory_of_checks(state, point, args)
  key <- paste(point$key, if (point$keeps_graph) paste(state$kind, deparse1(body(state$f))))
  point$run$is_checked <- key %in% memory$checked
  if (point$run$is_checked || !any(is.finite(as_r_data(point$value)))) {
    return(point$slopes)
  }
  mended <- unheard({
    probe <- new_probe(state, point, args, call)
    # A last run at the point itself puts back a file that each run overwrites.
    restore <- function() if (!is.null(cache_of(state)$cause)) probe$change(0 * probe$x)
    tryCatch(mended_slopes(probe, point, state$order, call), finally = restore())
  })
  point$run$is_checked <- is.null(mended) && !is.null(memory)
  if (point$run$is_checked) memory$checked <- utils::head(c(key, memory$checked), 100L)
  mended %||% point$slopes
}

# Where a check that has passed is remembered, if anywhere. A weight of 0 hides a wrong term, so where the run has a
# doubtful step, a check holds only for a recording and its data. A rounding is doubtful at every point.
memory_of_checks <- function(state, point, args) {
  if (!point$has_ties && !point$has_copies && !may_step(point)) {
    # Nested code makes its function anew at each call.
    if (point$keeps_graph) the else cache_of(state)
  } else if (!length(point$roundings) && !holds(args[-1L], is_on_device)) {
    cache_of(state)$recording
  }
}

# Evaluates the function with its parameters moved `by` a vector. An error gives NULL.
new_probe <- function(state, point, args, call) {
  start <- map_values(point$parameters, as_r_data)
  # With states of their own, so that the user's function keeps its recording.
  spare <- function(kind) environment(lifted_function(state$f, kind, state$device, state$dtype))$.state
  spares <- lapply(c(if (state$order == 1L) state$kind else "gradient", "Hessian"), spare)
  lifted <- function(run, by, order = state$order) {
    args[[1L]] <- shifted(if (holds(args[[1L]], is_on_device)) point$parameters else start, by)
    without_trace(point$seed, run(spares[[order]], args, call))
  }
  in_r <- without_trace(point$seed, read_values(args))
  plain <- function(by) {
    moved <- replace(in_r, 1L, list(shifted(start, by)))
    # In the scope, which sees what it stores. R's own functions compute there, since all is R data.
    without_trace(point$seed, call_with(scoped(state), scoped_arguments(moved, state$f)))
  }
  on_device <- function(by) lifted(function(...) as_r_data(forward_pass(...)$value), by)
  x <- unlist(start, use.names = FALSE)
  value <- as.vector(as_r_data(point$value))
  tolerance <- if (endsWith(cache_of(state)$label, "float32")) 1e-2 else 1e-4
  # Several values are checked as one weighted sum.
  shares <- if (state$kind == "Jacobian") is.finite(value) * spread_of(value) else 1
  total <- function(values) sum((shares * values)[shares != 0])
  # Code that calls PyTorch cannot run on R data, and code that keeps a state may not give the same value again.
  is_like <- function(values) is.double(values) && length(values) == length(value)
  for (f in c(plain, on_device, function(by) value * NaN)) {
    if (is_like(level <- f(0 * x)) && isTRUE(total(abs(level - value)) <= tolerance / 100 * total(abs(value)))) break
  }
  change <- function(by) if (is_like(moved <- f(by))) total(as.vector(moved) - as.vector(level)) else NaN
  list(x = x, value = total(abs(value)), shares = shares, tolerance = tolerance, change = change, lifted = lifted)
}

# Numbers from 1/2 to 1, in no pattern that terms could cancel in.
spread_of <- function(x) (1 + (seq_along(x)^2 * sqrt(2)) %% 1) / 2

# The sum of the derivatives, with `weights` for their rows and their columns, and `f` of each factor.
weighted <- function(weights, slopes, f = identity) {
  if (is_lifted(slopes)) slopes <- as_r_data(slopes)
  if (!is.matrix(slopes)) slopes <- t(slopes)
  # A value that is left out may have derivatives that are NaN.
  sum((f(weights$rows) * (f(slopes) %*% f(weights$columns)))[weights$is_used])
}

finite_size <- function(x) if (is.finite(sum(x <- abs(x)))) x else replace(x, !is.finite(x), 0)

shifted <- function(x, by) {
  before <- 0L
  shift <- function(part) part + by[(before <<- before + length(part)) - length(part) + seq_along(part)]
  rapply(list(x), shift, how = "replace")[[1L]]
}

# NULL if the derivatives stand.
mended_slopes <- function(probe, point, order, call) {
  slopes <- as_r_data(point$slopes)
  sizes <- if (order == 2L) diag(slopes) else
    colSums(matrix(abs(slopes), length(probe$shares))[probe$shares != 0, , drop = FALSE])
  directions <- test_directions(probe$x, sizes, probe$value, order)
  # Second differences are too coarse for a search that ends within a tolerance, so the gradient is checked too.
  if (order == 2L && (point$read != 0 || may_step(point))) {
    refusal <- probe$lifted(function(...) rlang::catch_cnd(derivatives_at(...), "retorch_error_lift"), 0 * probe$x, 1L)
    if (!is.null(refusal)) stop(refusal)
  }
  mended <- NULL
  # The Hessian at the tip of a cone is not finite, though it is along each line.
  for (direction in if (order == 1L || is.finite(sum(slopes))) directions) {
    mended <- mended %||% mended_along(probe, slopes, direction, order, call)
  }
  mended %||% if (order == 2L && point$has_ties) hessian_beside(probe, slopes, directions[[1L]])
}

# Each parameter moves by about its own size, and less if it would drown the others or swamp the value. All move up
# from 0 or else towards it, which keeps weights and correlations within their bounds on one side. Those that seem to
# have no effect also move alone, since nothing tells their scale.
test_directions <- function(x, slopes, value, order) {
  spread <- spread_of(x)
  sizes <- ifelse(x == 0 | !is.finite(x), 1, -x)
  effects <- ifelse(is.finite(slopes), abs(slopes * sizes^order), 0)
  wanted <- max(min(effects[effects > 0], if (value > 0) value, Inf), value / 1000)
  together <- sizes * pmin(wanted / effects, 1)^(1 / order)
  alone <- (effects == 0) * sign(sizes) * pmax(abs(sizes), 1)
  unique(lapply(Filter(function(each) any(each != 0), list(together, alone)), function(each) as.vector(each * spread)))
}

# The Hessian just beside a tie, if it is the same on both sides and not the chain rule's. That shows a term which is
# too small for second differences.
hessian_beside <- function(probe, claimed, direction) {
  sides <- lapply(c(0, 1, -2) * 2^-30, function(t) probe$lifted(differentiated, t * direction)$slopes)
  values <- lapply(sides, function(side) if (is.null(side)) claimed * NaN else as_r_data(side))
  scale <- sqrt(abs(diag(values[[2L]])))
  is_near <- function(x, y) isTRUE(all(x == y | abs(x - y) <= probe$tolerance / 100 * outer(scale, scale)))
  is_repeated <- isTRUE(all.equal(values[[1L]], claimed, probe$tolerance))
  if (is_repeated && is_near(values[[2L]], values[[3L]]) && !is_near(values[[2L]], claimed)) {
    (2 * sides[[2L]] + sides[[3L]]) / 3
  }
}

mended_along <- function(probe, slopes, direction, order, call) {
  weights <- list(rows = if (order == 1L) probe$shares else direction, columns = direction, is_used = probe$shares != 0)
  known <- utils::hashtab()
  change <- function(t) utils::sethash(known, t, known[[t]] %||% probe$change(t * direction))
  claimed <- weighted(weights, slopes)
  found <- disagreement(change, order, claimed, weighted(weights, slopes, finite_size), probe$value, probe$tolerance)
  again <- if (!is.null(found)) probe$lifted(differentiated, 0 * direction)
  if (is.null(again) || !isTRUE(all.equal(weighted(weights, again$slopes), claimed, probe$tolerance))) {
    return(NULL)
  }
  beside <- function(t) probe$lifted(differentiated, t * direction)
  reads_differ <- any(vapply(found$t * found$sides, function(t) !identical(beside(t)$read, again$read), TRUE))
  # Only a choice can make a special case that is wider than a point.
  has_choice <- reads_differ || again$has_ties || length(again$comparisons)
  limit <- limit_of(function(t) beside(t)$slopes, weights, found, c(28, if (has_choice) c(21, 15, 12, 9, 7, 5, 3, 1)))
  # A function may really rise in steps, which short differences then see.
  agrees <- function(side) isTRUE(abs(one_sided(change, side * 2^-17, order)[[1L]] - claimed) < found$gap / 10)
  is_lost <- is.null(limit) && is.finite(claimed) && (reads_differ || may_step(again))
  if (is_lost && !any(vapply(found$sides, agrees, TRUE))) abort_lost_gradient(again, call)
  limit
}

# Fewer comparisons cannot make steps too short to see.
may_step <- function(point) length(point$comparisons) >= 16L || length(point$roundings) > 0L

abort_lost_gradient <- function(point, call) {
  copies <- point$run$copies
  steps <- unique(c(setdiff(copies, c("if", "while")), point$roundings, point$comparisons, copies))
  shown <- if (length(steps)) paste0("`", steps, "`", collapse = " or ") else "a copy to R"
  hints <- c(
    "What is rounded, comes back from text or a cache, or is found by comparisons as in bisection, has no gradient.",
    "Compute it from the parameters at each call, or end a search with two Newton steps."
  )
  message <- sprintf("The derivative disagrees with finite differences. Part of it is lost in %s.", shown)
  abort_retorch("lift", message, hints, function_name = unlist(steps)[1L], call = call)
}

# From a polynomial through four steps to one side: the derivative, its error, and the largest change.
# NULL beyond a bound or a jump.
one_sided <- function(change, t, order) {
  steps <- 2^-(0:3)
  changes <- vapply(t * steps, change, 0)
  fitted <- function(i) solve(outer(steps[i], seq_along(i), `^`), changes[i])[[order]] * order / t^order
  if (all(is.finite(changes)) && abs(changes[[4L]]) <= 0.9 * max(abs(changes))) {
    c(fitted(1:4), max(abs(c(fitted(1:3), fitted(2:4)) - fitted(1:4))), max(abs(changes)))
  }
}

# NULL unless the differences settle, on each side that has any, and leave no room for `claimed` between the sides.
# Those of a noisy function never settle.
disagreement <- function(change, order, claimed, size, value, tolerance) {
  central <- (change(2^-8) + (-1)^order * change(-2^-8)) * order / 2 * 2^(8 * order)
  for (t in if (!isTRUE(abs(central - claimed) <= tolerance * size)) 2^-seq(5, 45, by = 2)) {
    sides <- cbind(`1` = one_sided(change, t, order), `-1` = one_sided(change, -t, order))
    if (!any(sides[3L, ] > 0)) next
    slopes <- sides[1L, ]
    gap <- if (is.finite(claimed)) max(min(slopes) - claimed, claimed - max(slopes)) else max(abs(slopes))
    slack <- tolerance * (size + max(abs(slopes), if (order == 1L) sides[3L, ] / t))
    error <- max(sides[2L, ])
    if (gap <= slack + 1e-12 * value / t^order) break
    if (gap > 300 * error) {
      return(list(t = t, sides = as.double(colnames(sides)), slope = mean(slopes), gap = gap, slack = slack + error))
    }
  }
}

# The derivatives as the point is approached from its sides, if they have a limit that the differences bear out. The
# nearest points may lie within a special case, or lose their digits to it.
limit_of <- function(slopes_at, weights, found, halvings) {
  mean_at <- function(t) Reduce(`+`, lapply(t * found$sides, function(t) slopes_at(t) %||% NaN)) / length(found$sides)
  best <- list(spread = 10 * found$slack)
  for (t in found$t * 2^-halvings) {
    if (!is_lifted(near <- mean_at(t)) || !is_lifted(far <- mean_at(2 * t))) next
    limit <- near + (near - far) / (2^length(found$sides) - 1)
    spread <- weighted(weights, near - far, abs)
    miss <- abs(weighted(weights, limit) - found$slope)
    if (isTRUE(spread < best$spread && miss < min(found$slack, found$gap / 10))) best <- mget(c("spread", "limit"))
    if (best$spread < found$slack / 1e4) break
  }
  best$limit
}

# Runs `code` from R's random state `seed`, and puts back what it has changed. An error gives NULL.
without_trace <- function(seed, code) {
  rlang::local_bindings(.Random.seed = seed %||% rlang::zap(), .env = globalenv())
  without_stores(tryCatch(code, error = function(error) NULL))
}

# Shows nothing, and leaves PyTorch's generators as they were.
unheard <- function(code) {
  generators <- helper("caching.context.pack", as.list(names(helper("caching.context.streams"))))
  nowhere <- file(nullfile(), "w")
  messages <- getConnection(sink.number("message"))
  sink(nowhere)
  sink(nowhere, type = "message")
  on.exit({
    sink(messages, type = "message")
    sink()
    close(nowhere)
    helper("caching.context.restore", generators)
  })
  suppressMessages(suppressWarnings(code))
}
