# The chain rule differentiates the steps of one run. That is not the function's derivative where the run has met a tie
# or a special case, or has lost a gradient through R. So each kind of point is compared with finite differences once.

checked_slopes <- function(state, point, args, seed, call) {
  # Nested code makes its function anew at each call.
  memory <- if (point$keeps_graph) the else state
  key <- paste(point$key, if (point$keeps_graph) deparse1(call("f", state$order, body(state$f))))
  if (key %in% memory$checked || !is.finite(as_r_data(point$value))) {
    return(point$slopes)
  }
  mended <- unheard(mended_slopes(state, point, args, seed, call))
  if (is.null(mended)) memory$checked <- utils::head(c(key, memory$checked), 100L)
  mended %||% point$slopes
}

# NULL if the derivatives stand.
mended_slopes <- function(state, point, args, seed, call) {
  order <- state$order
  tolerance <- if (endsWith(state$label, "float32")) 1e-2 else 1e-4
  start <- map_values(point$parameters, as_r_data)
  value <- as.vector(as_r_data(point$value))
  slopes <- as_r_data(point$slopes)
  direction <- test_direction(unlist(start, use.names = FALSE), if (order == 1L) slopes else diag(slopes), value, order)
  weights <- if (order == 1L) direction else outer(direction, direction)
  along <- function(slopes) sum(weights * as_r_data(slopes))

  # The user's function keeps its own recording.
  spare <- environment(lifted_function(state$f, order, state$device, state$dtype))$.state
  at <- function(t, f, x = if (holds(args[[1L]], is_on_device)) point$parameters else start, given = args) {
    without_trace(point$run, seed, f(spare, replace(given, 1L, list(shifted(x, t * direction))), call))
  }
  plain_args <- without_trace(point$run, seed, read_values(args))
  plain <- function(t) at(t, function(state, args, call) call_with(state$f, args), start, plain_args)
  lifted <- function(t) at(t, function(...) as_r_data(evaluated(...)$value))
  is_repeated <- function(x) is.double(x) && isTRUE(abs(x - value) <= tolerance / 100 * abs(value))
  f <- if (is_repeated(level <- plain(0))) plain else if (is_repeated(level <- lifted(0))) lifted
  if (is.null(f)) {
    return(NULL)
  }
  known <- utils::hashtab()
  change <- function(t) known[[t]] <- known[[t]] %||% c(if (is.double(y <- f(t))) y - level, NaN)[[1L]]

  claimed <- along(point$slopes)
  size <- sum(abs(weights * slopes), na.rm = TRUE)
  found <- disagreement(change, order, claimed, if (is.finite(size)) size else 0, abs(value), tolerance)
  # A function that keeps a state may have moved on since.
  again <- if (!is.null(found)) at(0, differentiated)
  if (is.null(again) || !isTRUE(all.equal(along(again$slopes), claimed, tolerance))) {
    return(NULL)
  }
  limit <- limit_of(function(t) at(t, differentiated)$slopes, along, found)
  # Without a cut, the steps are the function's own, as those of round() are. So are those that are wide.
  agrees <- function(side) isTRUE(abs(one_sided(change, side * 2^-17, order)[[1L]] - claimed) < found$gap / 10)
  if (is.null(limit) && is.finite(claimed) && length(again$cuts) && !any(vapply(found$sides, agrees, TRUE))) {
    abort_lost_gradient(c(again$run$copies, setdiff(again$cuts, "read")), call)
  }
  limit
}

abort_lost_gradient <- function(steps, call) {
  steps <- unique(c(setdiff(steps, names(control_flow)), steps, if (!length(steps)) "if"))
  abort_retorch(
    "lift", sprintf("The derivative disagrees with finite differences. It is lost in %s.", toString(sprintf("`%s`", steps))),
    c(
      "What comes back from text or a cache, or is found by comparisons as in bisection, has no gradient.",
      "Compute it from the parameters at each call, or end a search with two Newton steps."
    ),
    function_name = steps[[1L]], call = call
  )
}

# Each parameter moves by about its own size, and less if it would drown the others or swamp the value. All move up
# from 0 or else towards it, which keeps weights and correlations within their bounds on one side.
test_direction <- function(x, slopes, value, order) {
  sizes <- ifelse(x == 0 | !is.finite(x), 1, -x)
  effects <- ifelse(is.finite(slopes), abs(slopes * sizes^order), 0)
  wanted <- max(min(effects[effects > 0], if (value != 0) abs(value), Inf), abs(value) / 1000)
  as.vector(sizes * pmin(wanted / effects, 1)^(1 / order) * (1 + (seq_along(x)^2 * sqrt(2)) %% 1) / 2)
}

shifted <- function(x, by) {
  before <- 0L
  rapply(list(x), function(part) part + by[(before <<- before + length(part)) - length(part) + seq_along(part)],
         how = "replace")[[1L]]
}

# The derivative from a polynomial through four steps to one side, and its error. NULL beyond a bound or a jump.
one_sided <- function(change, t, order) {
  steps <- 2^-(0:3)
  changes <- vapply(t * steps, change, 0)
  fitted <- function(i) solve(outer(steps[i], seq_along(i), `^`), changes[i])[[order]] * order / t^order
  if (all(is.finite(changes)) && abs(changes[[4L]]) <= 0.9 * max(abs(changes))) {
    c(fitted(1:4), max(abs(c(fitted(1:3), fitted(2:4)) - fitted(1:4))), max(abs(changes)))
  }
}

# NULL unless the differences settle, on every side that has any, and leave no room for `claimed` between the sides.
disagreement <- function(change, order, claimed, size, value, tolerance) {
  central <- (change(2^-8) + (-1)^order * change(-2^-8)) * order / 2 * 2^(8 * order)
  if (isTRUE(abs(central - claimed) <= tolerance * size)) {
    return(NULL)
  }
  for (t in 2^-seq(5, 29, by = 2)) {
    sides <- cbind(`1` = one_sided(change, t, order), `-1` = one_sided(change, -t, order))
    if (!any(sides[3L, ] > 0)) next
    gap <- if (is.finite(claimed)) max(min(sides[1L, ]) - claimed, claimed - max(sides[1L, ])) else max(abs(sides[1L, ]))
    slack <- tolerance * (size + max(abs(sides[1L, ]), if (order == 1L) sides[3L, ] / t))
    error <- max(sides[2L, ])
    if (gap <= slack + 1e-12 * value / t^order) break
    if (gap > 300 * error) {
      return(list(slope = mean(sides[1L, ]), sides = as.double(colnames(sides)), gap = gap, slack = slack, error = error))
    }
  }
}

# The derivatives as the point is approached from its sides, if they have a limit that the differences bear out. The
# nearest points may lie within a special case, or lose their digits to it.
limit_of <- function(slopes_at, along, found) {
  mean_at <- function(t) Reduce(`+`, lapply(t * found$sides, function(t) slopes_at(t) %||% NaN)) / length(found$sides)
  best <- list(spread = 10 * found$slack)
  for (t in 2^-c(33, 26, 20, 17, 14, 12, 10, 8, 6)) {
    if (!is_lifted(near <- mean_at(t)) || !is_lifted(far <- mean_at(2 * t))) next
    limit <- near + (near - far) / (2^length(found$sides) - 1)
    spread <- abs(along(near) - along(far))
    if (isTRUE(spread < best$spread && abs(along(limit) - found$slope) < min(found$slack + found$error, found$gap / 10))) {
      best <- list(spread = spread, limit = limit)
    }
    if (best$spread < found$slack / 1000) break
  }
  best$limit
}

# Runs `code` from R's random state `seed`, and puts back what `run` keeps outside. An error gives NULL.
without_trace <- function(run, seed, code) {
  outer <- the$run
  rlang::local_bindings(run = run, .env = the)
  rlang::local_bindings(.Random.seed = seed %||% rlang::zap(), .env = globalenv())
  without_stores({
    the$run <- outer
    tryCatch(code, error = function(error) NULL, finally = the$run <- run)
  })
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

without_stores <- function(code) code
