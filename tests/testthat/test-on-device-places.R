# The same text in every place where retorch runs R code. `x` is a matrix, and `b` an R vector for its columns.

forms <- list(
  matrix = alist(
    exp(M / 4), M * M, M - S, M / (2 + abs(S)), M + R, M / (1 + R^2), R * M, t(t(M) * 2), pmax(M, S), pmin(M, R),
    ifelse(M > 0, sqrt(M), M), ifelse(M > R, M, 0), dnorm(M, R, log = TRUE), M * (M > 0.25), sweep(M, 2, colSums(M)),
    matrix(as.numeric(M), nrow(x)), as.matrix(M) * 2, M %*% crossprod(M) / 9, along_rows(M, C), prop.table(exp(M), 1),
    M[rev(seq_len(nrow(x))), , drop = FALSE], log1p(M^2), t(sapply(seq_len(nrow(x)), function(i) M[i, ]^2)), plogis(M),
    if (isTRUE(S > 0)) M else -M,
    M - rep(C, each = nrow(x)), cbind(R, M[, -1, drop = FALSE]), scale(M, scale = FALSE), outer(R, C), replace(M, 1, S),
    t(apply(M, 1, cumsum)), diag(R) %*% M, M[, order(b)], `[<-`(M, 1, , value = C)
  ),
  rows = alist(
    rowSums(M), rowMeans(M, na.rm = TRUE), apply(M, 1, max), apply(M, 1, function(row) sum(row^2)), M[, 1],
    drop(M %*% b), R - R, tanh(R), c(R - M %*% b), c(M[, 1, drop = FALSE] * R), cumsum(R), rev(R),
    rowSums(sapply(seq_len(ncol(x)), function(j) M[, j])), ave(R, seq_len(nrow(x)) %% 2), pmax(R, 0), diag(M %*% t(M)),
    R * sapply(seq_len(nrow(x)), function(i) sum(M[i, ]))
  ),
  columns = alist(colMeans(M), colSums(M), M[1, ]),
  number = alist(
    sum(M), mean(M, na.rm = TRUE), sd(R), max(R), mean(M > 0.25, na.rm = TRUE), sum((R - M %*% b)^2), median(R),
    sum(abs(as.numeric(M))), M[2, 1], sum(sapply(seq_len(ncol(x)), function(j) sum(M[, j]))), weighted.mean(R, R^2 + 1)
  )
)

drawn <- function(kind, depth) {
  if (depth <= 0L && kind == "matrix") {
    return(quote(x))
  }
  choices <- forms[[kind]]
  if (depth <= 0L) choices <- Filter(function(form) !any(c("R", "S") %in% all.names(form)), choices)
  fill <- function(code) {
    kind <- if (is.symbol(code)) c(M = "matrix", R = "rows", C = "columns", S = "number")[as.character(code)] else NA
    if (!is.na(kind)) {
      return(call("(", drawn(kind, depth - sample(2L, 1L))))
    }
    for (i in if (is.call(code)) seq_along(code)[-1L]) {
      if (!identical(code[[i]], quote(expr = ))) code[i] <- list(fill(code[[i]]))
    }
    code
  }
  fill(sample(choices, 1L)[[1L]])
}

# Beside a matrix, a tensor of column summaries has PyTorch's reading, and an R array is recycled.
as_function <- function(code, b, for_tensors = FALSE) {
  along_rows <- if (for_tensors) function(m, v) sweep(m, 2, v) else function(m, v) m - v
  environment(along_rows) <- globalenv()
  rlang::new_function(alist(x = ), code, list2env(list(b = b, along_rows = along_rows), parent = globalenv()))
}

for_tensors <- list(
  method = function(f) pt_module(run = f)()$run,
  forward = function(f) pt_module(forward = f)(),
  field = function(f) pt_module(initialize = function(f) self$f <- f, forward = function(x) self$f(x))(f),
  hook = function(f) {
    layer <- nn$Identity()
    layer$register_forward_hook(function(module, input, output) f(output))
    layer
  },
  # As Python calls a loss.
  callback = function(f) function(x) pt_import("functools")$partial(f)(x),
  autograd = function(f) {
    forward <- function(ctx, x) {
      ctx$x <- x$detach()$requires_grad_()
      ctx$y <- with(torch$enable_grad(), f(ctx$x) + 0 * ctx$x$nan_to_num()$sum())
      ctx$y$detach()
    }
    backward <- function(ctx, outer) torch$autograd$grad(ctx$y, ctx$x, outer)[[1L]]
    environment(forward) <- environment(backward) <- list2env(list(f = f), parent = globalenv())
    pt_class("Wrapped", inherit = torch$autograd$Function, forward = forward, backward = backward)$apply
  },
  compiled = pt_compile,
  compiled_module = function(f) pt_compile(pt_module(forward = f)())
)

refused_or <- function(code) tryCatch(suppressMessages(code), retorch_error = function(error) "refused")

values_of_tensor <- function(run, m, other) {
  on_device <- function(m) pt_tensor(m, device = pt_device(), dtype = "float64", requires_grad = TRUE)
  # The call that counts is a replay, where there can be one.
  refused_or(run(on_device(other)))
  refused_or({
    result <- run(x <- on_device(m))
    is_tensor <- inherits(result, "torch.Tensor")
    if (is_tensor && result$requires_grad) result$t()$flatten()$mul(cos(seq_along(result)))$nansum()$backward()
    list(value = as.numeric(result), gradient = if (is.null(x$grad)) array(0, dim(m)) else as.array(x$grad))
  })
}

# At a tie or a jump the two sides differ, and there is no one derivative to compare with.
expect_gradient <- function(got, f, m, info) {
  total <- weighted_sum_of(f)
  side <- function(step) vapply(seq_along(m), \(i) (total(replace(m, i, m[i] + step)) - total(m)) / step, 0)
  sides <- suppressWarnings(cbind(side(1e-6), side(-1e-6)))
  if (isTRUE(all.equal(sides[, 1], sides[, 2], tolerance = 1e-3))) {
    expect_equal(c(got)[!is.na(m)], rowMeans(sides)[!is.na(m)], tolerance = 1e-3, info = info)
  }
}

test_that("an expression has base R's value and gradient in every place, or is refused in all", {
  skip_if_not(has_float64())
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", 1)))
  draws <- as.integer(Sys.getenv("RETORCH_TEST_DRAWS", if (is_simulated()) 8 else 40))
  refusals <- 0
  for (i in seq_len(draws)) {
    shape <- sample(list(c(3, 3), c(3, 3), c(4, 2), c(2, 3)), 1L)[[1L]]
    m <- matrix(sample(c(-1.5, -0.4, 0.5, 1.2, rnorm(12)), prod(shape), replace = TRUE), shape[[1L]])
    if (has_nan <- i %% 4L == 0L) m[sample(length(m), 1L)] <- NaN
    code <- drawn(sample(c("matrix", "matrix", "rows", "number"), 1L), 2L)
    b <- rnorm(ncol(m))
    f <- as_function(code, b)
    info <- paste(deparse1(code), "at", deparse1(m))
    other <- matrix(rnorm(length(m)), nrow(m))
    in_r <- function(f) replace(value <- as.numeric(suppressWarnings(f(m))), is.na(value), NaN)

    results <- lapply(for_tensors, function(place) values_of_tensor(place(f), m, other))
    for (place in names(results)) expect_equal(results[[place]], results[[1L]], info = paste(place, info))
    refusals <- refusals + identical(results[[1L]], "refused")
    if (is.list(results[[1L]])) {
      oracle <- as_function(code, b, for_tensors = TRUE)
      expect_equal(results[[1L]]$value, in_r(oracle), info = info)
      if (!has_nan) expect_gradient(results[[1L]]$gradient, oracle, m, info)
    }

    lifted <- values_of_tensor(pt_lift(f), m, other)
    if (!is.list(lifted)) {
      fail(paste("lifted code refuses", info))
      next
    }
    expect_equal(lifted$value, in_r(f), info = paste("lifted", info))
    if (!has_nan) {
      expect_gradient(lifted$gradient, f, m, paste("lifted", info))
      expect_gradient(suppressMessages(pt_grad(weighted_sum_of(f), device = pt_device())(m)), f, m, paste("grad", info))
    }
  }
  expect_lt(refusals, draws / 3)
})
