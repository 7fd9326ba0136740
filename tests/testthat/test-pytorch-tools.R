rows <- function(n, shift = 0) pt_tensor(matrix(sin(seq_len(3 * n)) + shift, n), device = "cpu")

net_of <- function(forward) {
  initialize <- function() {
    self$fc <- nn$Linear(3, 3)
    self$norm <- nn$BatchNorm1d(3)
    self$w <- nn$Parameter(torch$ones(3))
  }
  pt_module("Net", initialize = initialize, forward = forward)()
}

lifted <- pt_lift(function(m) ifelse(m > 0, sqrt(m), m^2) / length(m))

expect_like <- function(traced, net, x = rows(7)) expect_equal(as.array(traced(x)), as.array(net(x)), tolerance = 1e-5)

exported <- function(net) {
  shapes <- list(x = list(torch$export$Dim("n", max = 1e6), torch$export$Dim$STATIC))
  program <- torch$export$export(net, list(rows(4)), dynamic_shapes = shapes, strict = FALSE)
  suppressWarnings(program$module())
}

jit_traced <- function(net) {
  skip_if_not(reticulate::py_has_attr(reticulate::import("torch.jit"), "trace"), "this PyTorch has no jit.trace()")
  suppressWarnings(torch$jit$trace(net, rows(4)))
}

counter <- function(backend = "eager") pt_import("torch._dynamo.testing")$CompileCounterWithBackend(backend)

test_that("a lifted function has its derivatives under torch.func, when recorded and when replayed", {
  data <- matrix(c(2, 1, 0, 0.5, 3, 1, 1, 0, 4), 3)
  f <- function(b) {
    stopifnot(all(b > 0))
    m <- data + outer(b, b^2)
    m[1, 2] <- b[3]
    sum(solve(m, b), determinant(m)$modulus, dnorm(c(1, NA), b[1], b[2], log = TRUE), na.rm = TRUE)
  }
  points <- rbind(c(0.7, 1.3, 0.9), c(0.8, 1.1, 0.6))
  batch <- pt_tensor(points, dtype = "float64", device = "cpu")
  func <- torch$func
  g <- pt_lift(f)
  for (i in 1:2) {
    expect_equal(as.vector(func$grad(g)(batch[i, ])), pt_grad(f)(points[i, ]))
    hessian <- stats::optimHess(points[i, ], f)
    expect_equal(as.matrix(suppressWarnings(func$jacfwd(func$jacfwd(g))(batch[i, ]))), hessian, tolerance = 1e-4)
    expect_equal(as.matrix(func$vmap(func$hessian(g))(batch)[i, , ]), hessian, tolerance = 1e-4)
    expect_equal(as.vector(func$vmap(g)(batch)), apply(points, 1, f))
  }
})

test_that("under torch.func a branch is taken, unless the batch differs, and a copy does not cut a tangent", {
  f <- pt_lift(function(b) if (b[1] > 0) sum(b^2) else sum(b))
  x <- rows(4)
  expect_equal(as.vector(torch$func$grad(f)(x[1, ])), 2 * as.vector(x[1, ]))
  expect_error(torch$func$vmap(f)(x), "whole batch", class = "retorch_error_argument")
  copying <- pt_lift(function(b) b * besselJ(abs(b), 1))
  expect_error(suppressWarnings(torch$func$jacfwd(copying)(x[1, ])), "besselJ", class = "retorch_error_lift")
  converting <- function(b) b * as.numeric(b)
  expect_equal(as.matrix(suppressWarnings(torch$func$jacfwd(converting)(x[1, ]))), diag(2 * as.vector(x[1, ])))
})

test_that("forward shows its signature, and R still matches its arguments", {
  net <- net_of(function(x.new, k = -2, n = ncol(x.new), y, ..., lambda = NULL, na.rm = 1) x.new * k * n * na.rm) # nolint
  expect_identical(
    reticulate::py_str(reticulate::import("inspect")$signature(net$forward)),
    "(x_new, k=-2.0, n=<R: ncol(x.new)>, y=<R: missing>, *args, lambda_=None, na_rm=1.0, **kwargs)"
  )
  x <- rows(4)
  expect_equal(as.array(net(x_new = x, na_rm = 2)), as.array(net(x.new = x, na.rm = 2)))
  expect_equal(as.array(torch$fx$symbolic_trace(net)(x, 5)), 15 * as.array(x), tolerance = 1e-5)
})

test_that("torch.fx and torch.export take R's operators, sizes and functions, at any number of rows", {
  forwards <- list(
    function(x) tanh(self$fc(x)) * exp(self$w) + 1,
    function(x) torch$cat(list(x[, 1:2], cbind(1, x)), dim = 1)$view(c(nrow(x), -1)) / nrow(x),
    function(x) exp(x %*% t(x)) / rowSums(x^2)$sqrt(),
    function(x) lifted(self$fc(x)) + ifelse(x > 0, x, 0) + pt_zeros(dim(x)[1], 3)
  )
  for (forward in forwards) {
    net <- net_of(forward)
    traces <- list(torch$fx$symbolic_trace(net), exported(net))
    with(torch$no_grad(), net$w$mul_(2))
    for (traced in traces) expect_like(traced, net)
  }
  expect_match(torch$fx$symbolic_trace(net_of(forwards[[1]]))$code, "torch.tanh(fc)", fixed = TRUE)
})

test_that("what torch.fx or torch.export would freeze is refused", {
  branching <- net_of(function(x) if (sum(x) > 0) x else -x)
  expect_error(torch$fx$symbolic_trace(branching), class = "retorch_error_compile")
  expect_error(exported(branching), class = "retorch_error_export")
  flagged <- net_of(function(x, flag = TRUE) if (isTRUE(flag)) x else -x)
  expect_error(torch$fx$symbolic_trace(flagged), class = "retorch_error_compile")
  by_shape <- net_of(function(x) if (identical(dim(x), c(4L, 3L))) x else -x)
  expect_error(torch$fx$symbolic_trace(by_shape), class = "retorch_error_compile")
  expect_error(exported(by_shape), class = "retorch_error")
  by_size <- pt_lift(function(m) if (nrow(m) > 5) m else -m)
  expect_error(exported(net_of(function(x) by_size(x))), class = "retorch_error")
})

test_that("a jit trace follows the number of rows, or fails where R has read a size or a value", {
  net <- net_of(function(x) self$fc(x)[, 2:ncol(x)]$reshape(nrow(x), -1)[, 1] / (nrow(x) - 1))
  expect_like(jit_traced(net), net)
  for (forward in list(function(x) x[-1, ], function(x) x / sqrt(nrow(x)), function(x) lifted(self$fc(x)) / sd(x))) {
    traced <- jit_traced(net <- net_of(forward))
    expect_like(traced, net, rows(4, 0.3))
    expect_error(traced(rows(7)), "holds only for", class = "retorch_error")
  }
  traced <- jit_traced(net <- net_of(function(x) if (sum(x) > 0) x else -x))
  traced$save(path <- withr::local_tempfile())
  expect_error(suppressWarnings(torch$jit$load(path))(rows(4, 1)), "holds only for", class = "retorch_error")
})

test_that("torch.compile() gets one graph at the first call, with gradients, and sees a variable change", {
  k <- 2
  net <- net_of(function(x) sum(lifted(self$fc(x))) * k)
  counted <- counter("aot_eager")
  compiled <- torch$compile(net, backend = counted, fullgraph = TRUE)
  expect_silent(compiled(rows(4)))
  expect_identical(counted$frame_count, 1L)
  slope <- function(f) as.array(torch$autograd$grad(f(rows(4)), net$fc$weight)[[1]])
  expect_equal(slope(compiled), slope(net), tolerance = 1e-5)
  k <- 3
  expect_like(compiled, net, rows(4))
  within <- nn$Sequential(nn$Tanh(), net)
  expect_silent(expect_like(torch$compile(within, backend = "eager"), within))
})

test_that("under torch.compile() an effect happens once for each call", {
  net <- net_of(function(x) self$norm(x) + torch$rand_like(x))
  counted <- counter()
  compiled <- torch$compile(net, backend = counted)
  pt_seed(1)
  first <- compiled(rows(4))
  expect_identical(counted$frame_count, 1L)
  got <- lapply(list(first, compiled(rows(4))), as.array)
  expect_identical(net$norm$num_batches_tracked$item(), 2L)
  pt_seed(1)
  expect_equal(got, lapply(1:2, function(i) as.array(net(rows(4)))), tolerance = 1e-5)
  calls <- 0
  counting <- torch$compile(function(x) x * (calls <<- calls + 1), backend = "eager")
  suppressMessages(for (i in 1:2) counting(first))
  expect_identical(calls, 2)
})

test_that("what ifelse() drops adds no NaN under torch.compile()", {
  x <- rows(4)$requires_grad_()
  compiled <- torch$compile(function(x) sum(ifelse(x > 0, sqrt(x), 0)), backend = "aot_eager")
  suppressMessages(for (i in 1:2) compiled(x)$backward())
  expect_false(anyNA(x$grad))
  slope <- torch$compile(torch$func$grad(function(x) sum(lifted(x))), backend = "eager")
  expect_false(anyNA(suppressWarnings(slope(x$detach()))))
})
