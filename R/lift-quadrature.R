# Nodes and weights that integrate an R function. integrate() gives neither, and its extrapolation has none.

# The range is cut into pieces `anchor + scale * u^power`, for `u` from 0 to 1. So each end is at `u = 0`, where floats
# are dense, and a singularity there is weakened. `side` is the bound that a piece starts from, or 0.
pieces_of <- function(ends, moves) {
  finite <- which(is.finite(ends))
  # R takes any infinite lower bound for -Inf, and any infinite upper bound for Inf.
  rays <- rep(c(-1, 1)[!is.finite(ends)], each = 2L)
  pieces <- if (length(rays)) {
    list(anchor = c(ends[finite], 0)[[1L]], scale = rays, power = c(2, -2), side = c(c(finite, 0L)[[1L]], 0L))
  } else {
    list(anchor = ends, scale = diff(ends) * c(0.5, -0.5), power = 2, side = 1:2)
  }
  pieces <- lapply(pieces, rep_len, length(pieces$scale))
  pieces$sign <- if (length(rays)) rays * c(1, -1) else c(1, -1)
  # A derivative may be singular where the function is not, as that of x^p at p = 1. So nodes crowd to a fixed bound.
  pieces$crowding <- ifelse(pieces$side %in% which(!moves), 2 + 3 * (pieces$anchor == 0), 1)
  pieces
}

# The rule on 21 Chebyshev points in [0, 1]. With both ends among them, no jump can hide at the edge of a panel.
chebyshev_rule <- function(has_ends) {
  k <- 0:20
  angles <- pi * if (has_ends) k / 20 else (k + 0.5) / 21
  list(nodes = sin(angles / 2)^2, weights = solve(cos(outer(k, angles)), ifelse(k %% 2 == 0, 1 / (1 - k^2), 0)))
}

panel_rules <- Map(cbind, chebyshev_rule(FALSE), chebyshev_rule(TRUE))

# `panels` has a row for each: its piece, start and width. Each of the results has an element for each node.
panel_nodes <- function(f, pieces, panels) {
  rule <- lapply(panel_rules, function(both) as.vector(both[, 1L + (panels[, 2L] > 0)]))
  panels <- panels[rep(seq_len(nrow(panels)), each = nrow(panel_rules$nodes)), ]
  nodes <- c(lapply(pieces, `[`, panels[, 1L]), list(piece = panels[, 1L], start = panels[, 2L]))
  crowding <- ifelse(nodes$start > 0, 1, nodes$crowding)
  nodes$u <- nodes$start + panels[, 3L] * rule$nodes^crowding
  nodes$x <- nodes$anchor + nodes$scale * nodes$u^nodes$power
  nodes$unscaled <- nodes$sign * panels[, 3L] * rule$weights * crowding * rule$nodes^(crowding - 1) *
    nodes$power * nodes$u^(nodes$power - 1)
  nodes$terms <- nodes$scale * nodes$unscaled * as.vector(f(nodes$x))
  # Far out, where R has not looked, a product may be Inf * 0.
  nodes$is_finite <- is.finite(nodes$terms)
  nodes$terms[!nodes$is_finite] <- 0
  nodes
}

# Halves panels until that changes nothing. NULL if some do not settle. `moves` says which bounds have a gradient.
quadrature <- function(f, ends, moves, precision) {
  pieces <- pieces_of(ends, moves)
  open <- cbind(rep(seq_along(pieces$side), each = 2L), c(0, 0.5), 0.5)
  panels <- NULL
  settled <- error <- 0
  for (level in 1:200) {
    halves <- cbind(open[, 1L], c(open[, 2L], open[, 2L] + open[, 3L] / 2), open[, 3L] / 2)
    nodes <- panel_nodes(f, pieces, rbind(open, halves))
    sums <- function(terms) matrix(colSums(matrix(terms, nrow(panel_rules$nodes))), ncol = 3L)
    changes <- abs(sums(nodes$terms) %*% c(1, -1, -1))
    sizes <- sums(abs(nodes$terms))[, 1L]
    # The second derivative in the exponent of a singularity has to settle too.
    bent <- abs(sums(nodes$terms * (nodes$crowding > 1) * log(nodes$u)^2) %*% c(1, -1, -1))
    # Closer around a kink, where the derivative has a jump.
    allowed <- precision * (settled + sum(sizes)) * ifelse(level > 8L & open[, 2L] > 4 * open[, 3L], 1e-4, 1)
    is_done <- (changes <= allowed & bent <= 100 * allowed) | nrow(open) > 1000L
    panels <- rbind(panels, open[is_done, , drop = FALSE])
    settled <- settled + sum(sizes[is_done])
    error <- error + sum(changes[is_done])
    if (all(is_done)) break
    open <- halves[!is_done, , drop = FALSE]
  }
  if (!all(is_done) || error > 300 * precision * settled) {
    return(NULL)
  }
  found <- final_nodes(f, pieces, panels[order(panels[, 1L], panels[, 2L]), ])
  if (level < 5L || found$blurred <= 2e-6 * settled) {
    c(found, abs.error = error, is_rough = any(panels[, 3L] < 1e-4 * panels[, 2L]))
  }
}

# As a bound moves by 1, a node moves by `follows` and its weight by `stretch`. Only the panels that shrink towards the
# bound do so: a singularity there has to move with it, and a jump further in must not.
final_nodes <- function(f, pieces, panels) {
  nodes <- panel_nodes(f, pieces, panels)
  reach <- vapply(split.data.frame(panels, panels[, 1L]), FUN.VALUE = 0, USE.NAMES = FALSE, function(own) {
    graded <- sum(cumprod(own[-1L, 2L] == own[-1L, 3L]))
    sum(own[seq_len(max(graded, 1L)), 3L])
  })[nodes$piece]
  is_moved <- nodes$start < reach
  found <- list(
    x = nodes$x, weights = nodes$scale * nodes$unscaled, side = nodes$side,
    follows = is_moved * (1 - (nodes$u / reach)^2), stretch = is_moved * -nodes$unscaled / reach^2
  )
  is_spent <- nodes$power < 0 & abs(nodes$terms) < 1e-20 * sum(abs(nodes$terms))
  # What lies too close to a bound for floats to tell apart.
  blurred <- sum(abs(nodes$terms[abs(nodes$x - nodes$anchor) < 2e-13 * abs(nodes$anchor)]))
  c(lapply(found, `[`, nodes$is_finite & !is_spent), value = sum(nodes$terms), blurred = blurred)
}
