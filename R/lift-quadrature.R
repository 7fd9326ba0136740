# Nodes and weights that integrate an R function. integrate() gives neither, and its extrapolation has none.

# The range is cut into pieces `anchor + scale * u^power`, for `u` from 0 to 1. So each end is at `u = 0`, where floats
# are dense, and a singularity there is weakened. `side` is the bound that a piece starts from.
pieces_of <- function(ends) {
  if (all(is.finite(ends))) {
    half <- diff(ends) / 2
    return(list(anchor = ends, scale = c(half, -half), power = c(2, 2), side = 1:2, sign = c(1, -1)))
  }
  # R takes an infinite lower bound for -Inf, and an infinite upper bound for Inf.
  rays <- rep(c(-1, 1)[!is.finite(ends)], each = 2L)
  anchor <- c(ends[is.finite(ends)], 0)[[1L]]
  side <- c(c(which(is.finite(ends)), 0L)[[1L]], 0L)
  lapply(list(anchor = anchor, scale = rays, power = c(2, -2), side = side, sign = rays * c(1, -1)), rep_len, length(rays))
}

# The rule on 21 Chebyshev points in [0, 1]. With both ends among them, no jump can hide at the edge of a panel.
chebyshev_rule <- function(has_ends) {
  k <- 0:20
  angles <- pi * if (has_ends) k / 20 else (k + 0.5) / 21
  list(nodes = sin(angles / 2)^2, weights = solve(cos(outer(k, angles)), ifelse(k %% 2 == 0, 1 / (1 - k^2), 0)))
}

panel_rules <- Map(cbind, chebyshev_rule(FALSE), chebyshev_rule(TRUE))

# `panels` has a row for each, with its piece, start and width. The results have a column for each.
panel_nodes <- function(f, pieces, panels) {
  each <- function(x) rep(x, each = nrow(panel_rules$nodes))
  piece <- lapply(pieces, `[`, each(panels[, 1L]))
  kind <- 1L + (panels[, 2L] > 0)
  u <- each(panels[, 2L]) + each(panels[, 3L]) * panel_rules$nodes[, kind, drop = FALSE]
  x <- piece$anchor + piece$scale * u^piece$power
  weights <- each(panels[, 3L]) * panel_rules$weights[, kind] * piece$sign * piece$scale * piece$power * u^(piece$power - 1)
  terms <- weights * as.vector(f(as.vector(x)))
  # Far out, where R has not looked, a product may be Inf * 0.
  is_kept <- is.finite(terms)
  list(u = u, x = x, weights = weights, is_kept = is_kept, terms = replace(terms, !is_kept, 0))
}

# Halves panels until that changes nothing. NULL if some do not settle.
quadrature <- function(f, ends, precision) {
  pieces <- pieces_of(ends)
  open <- cbind(rep(seq_along(pieces$side), each = 2L), c(0, 0.5), 0.5)
  panels <- NULL
  settled <- error <- 0
  for (level in 1:200) {
    halves <- cbind(open[, 1L], c(open[, 2L], open[, 2L] + open[, 3L] / 2), open[, 3L] / 2)
    terms <- panel_nodes(f, pieces, rbind(open, halves))$terms
    changes <- abs(matrix(colSums(terms), ncol = 3L) %*% c(1, -1, -1))
    sizes <- colSums(abs(terms))[seq_along(changes)]
    is_done <- changes <= precision * (settled + sum(sizes)) | nrow(open) > 500L | level == 200L
    panels <- rbind(panels, open[is_done, , drop = FALSE])
    settled <- settled + sum(sizes[is_done])
    error <- error + sum(changes[is_done])
    if (all(is_done)) break
    open <- halves[!is_done, , drop = FALSE]
  }
  if (error <= 1000 * precision * settled) {
    c(final_nodes(f, pieces, panels[order(panels[, 1L], panels[, 2L]), ]), abs.error = error)
  }
}

# As a bound moves by 1, a node moves by `follows` and its weight by `stretch`. Only the panels that shrink towards the
# bound do so: a singularity there has to move with it, and a jump further in must not.
final_nodes <- function(f, pieces, panels) {
  nodes <- panel_nodes(f, pieces, panels)
  reach <- vapply(split.data.frame(panels, panels[, 1L]), FUN.VALUE = 0, function(own) {
    graded <- sum(cumprod(c(TRUE, own[-1L, 2L] == own[-1L, 3L])))
    sum(own[seq_len(max(graded - 1L, 1L)), 3L])
  })
  piece <- panels[col(nodes$u), 1L]
  is_moved <- panels[col(nodes$u), 2L] < reach[piece]
  found <- list(
    x = nodes$x, weights = nodes$weights, side = pieces$side[piece], follows = is_moved * (1 - (nodes$u / reach[piece])^2),
    stretch = is_moved * -2 * pieces$sign[piece] * nodes$u / reach[piece]^2 *
      panels[col(nodes$u), 3L] * panel_rules$weights[, 1L + (panels[, 2L] > 0)]
  )
  c(lapply(found, function(each) unname(each[nodes$is_kept])), value = sum(nodes$terms))
}
