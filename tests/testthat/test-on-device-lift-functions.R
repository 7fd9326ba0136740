# Each covered function, at drawn values and sizes, against base R and finite differences.

drawn_matrix <- function(rows = sample(3:5, 1), columns = sample(2:4, 1), is_labelled = runif(1) < 0.7) {
  labels <- if (is_labelled) list(letters[seq_len(rows)], LETTERS[seq_len(columns)])
  matrix(runif(rows * columns, 0.1, 0.9), rows, dimnames = labels)
}

drawn_vector <- function(size = sample(5:7, 1)) `names<-`(runif(size, 0.1, 0.9), if (runif(1) < 0.7) letters[1:size])

expect_each_like_base <- function(draw, cases, order = 1L) {
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", "1")))
  for (code in cases) {
    f <- rlang::new_function(alist(x = ), code, globalenv())
    expect_lifted_like_base(f, draw(), order = order) # nolint: object_usage_linter.
  }
}

test_that("operators recycle and keep attributes as R does", {
  expect_each_like_base(drawn_matrix, order = 2L, alist(
    x / rowSums(x), x[, 1] - x * 2, -x^2 + 2^x, x^x[[1]], (x * 7) %% 2 + (x * 7) %/% 2, (x > 0.5) * x + !(x < 0.3),
    x * c(TRUE, FALSE, NA)[rep_len(1:3, length(x))], (x > 0.3 & x < 0.7 | NA) + x, t(x) * seq_len(ncol(x)), +x
  ))
  expect_each_like_base(drawn_vector, alist(
    x + rep(1:2, length(x)), x[1] * c(u = 1), x[1] * matrix(1:4, 2), x == x[2], x[0] + 1, xor(x > 0.3, x > 0.6),
    sum(x > 0.5) + 1L, Re(exp(1i * x)) + Mod(x + 2i), is.na(x / 0 * 0), is.finite(log(x - x))
  ))
})

test_that("mathematical functions give R's values", {
  names <- setdiff(math_functions, c("acosh", "signif"))
  expect_each_like_base(drawn_vector, c(
    lapply(names, function(name) call(name, quote(x))),
    alist(acosh(1 + x), log(x, 3), log(5, base = x), round(x * 100, 1), signif(x, 2), cumsum(outer(x, x)))
  ))
})

test_that("elements move as in R, with their names", {
  expect_each_like_base(drawn_vector, alist(
    x[-1], x[c(1, 1, NA, 99)], x[x > 0.4], x[[2]], x[c(TRUE, FALSE)], c(1, u = x, NULL, TRUE), rep(x, each = 2), rev(x),
    rep_len(x, 9), head(x, -1), tail(x, 2), append(x, 1, 2), replace(x, 2:3, 0), matrix(x[1:4], 2, byrow = TRUE),
    matrix(nrow = 2, ncol = 3, data = x[1]), array(x, c(2, 2, 2)), cbind(1, x, b = x^2), rbind(x, 0), diag(x), t(x),
    diag(x[1], 3), as.matrix(x), as.numeric(x), as.vector(x), unname(x), setNames(x[1:2], c("p", "q")), as.list(x),
    unlist(list(a = x, b = list(1, c = x[2]))), split(x, seq_along(x) %% 2), toeplitz(x), embed(x, 2), diff(x, 2),
    relist(x[1:5], list(a = 0, b = diag(2))), (1:20)[x[1] * 0 + 2], c(list(1), x), as.numeric(list(x[1], 2)),
    structure(x, df = 2), sort(x), sort(x, TRUE), x[order(x)], with(as.list(c(u = x[[1]], v = x[[2]])), u * v)
  ))
  expect_each_like_base(drawn_matrix, alist(
    x[2, ], x[, -1, drop = FALSE], x[cbind(1:2, 2:1)], x[lower.tri(x)], x[[2, 2]], x[], drop(x[1, , drop = FALSE]),
    t(x), aperm(array(x, c(dim(x), 2)), c(3, 1, 2)), diag(x), c(x), cbind(x, 1), rbind(x, x[1, ]), head(x, 2), diff(x),
    x[x[, 1] > 0.2, ], asplit(x, 1)[[2]]
  ))
})

test_that("assignment widens R's own data, and extends", {
  assigned <- function(target, statement) {
    call("{", call("<-", quote(z), substitute(target)), substitute(statement), quote(z))
  }
  expect_each_like_base(drawn_vector, list(
    assigned(numeric(4), z[2] <- x[1]), assigned(1:6, z[-1] <- x[1:5]), assigned(NULL, z[3] <- x[2]),
    assigned(c(a = 1), z["new"] <- x[1]), assigned(x, z[z < 0.5] <- 0), assigned(x, z[c(1, 1)] <- x[2:3]),
    assigned(diag(3), z[upper.tri(z)] <- x[1:3]), assigned(matrix(NA, 2, 3), z[2, ] <- x[1:3]),
    assigned(diag(3), diag(z) <- x[1:3]), assigned(list(), z[["u"]] <- x), assigned(list(), z$u <- x),
    assigned(list(1, 2), z[1:2] <- x[1:2]), assigned(x[1:4], dim(z) <- c(2, 2)), assigned(x, names(z)[2] <- "two"),
    assigned(x, length(z) <- 3), assigned(cbind(x, x), colnames(z) <- c("u", "v")), assigned(x, attr(z, "k") <- 2),
    assigned(numeric(2), z[[2]] <- x[[3]]), assigned(x > 0.5, storage.mode(z) <- "double")
  ))
})

test_that("summaries give R's values and layouts", {
  expect_each_like_base(drawn_matrix, alist(
    rowSums(x), colSums(x), rowMeans(x), colMeans(x * c(NA, rep(1, length(x) - 1)), na.rm = TRUE),
    rowSums(array(x, c(dim(x), 2)), dims = 2), colMeans(array(x, c(dim(x), 2))), prop.table(x), prop.table(x, 1),
    proportions(x, 2), sweep(x, 2, colMeans(x)), sweep(matrix(1, nrow(x), 2), 1, x[, 1], "/"), scale(x),
    scale(x, FALSE, x[1, ]), apply(x, 1, max), apply(x, 2, "sd"), apply(x, 1, cumsum), apply(x, 1:2, exp),
    apply(x, 2, function(v, k) sum(v^k), k = 2), apply(x, 2, range), apply(diag(2), 1, function(v) sum(v * x[1:2])),
    rowsum(x, rep_len(c("v", "u"), nrow(x))), ifelse(x > 0.5, x, -1:0), pmax(x, 0.5), pmin(0.6, x, x[, 1]),
    which(x > 0.5, arr.ind = TRUE), kronecker(x, diag(2)), diag(2) %x% x
  ))
  expect_each_like_base(drawn_vector, alist(
    sum(1, x, NULL), prod(x), max(0, x), min(x, NA, na.rm = TRUE), range(x), mean(x), mean(x, trim = 0.2), median(x),
    quantile(x, c(0.1, 0.5)), weighted.mean(seq_along(x), x), mad(x), IQR(x), which(x > 0.5), which.max(x),
    which.min(x), any(x > 0.5), all(x > 0, NA), anyNA(x), outer(x, x), outer(x, 1:2, "-"),
    outer(1:2, 1:3, function(i, j) x[i] / j), x %o% 1:2, tapply(x, seq_along(x) %% 2, mean),
    tapply(x[1:4], list(c(1, 1, 2, 2), c(1, 2, 1, 1)), sum), ave(x, seq_along(x) %% 2), rowsum(x, seq_along(x) %% 2),
    sapply(x, exp), sapply(1:2, function(i) x^i), sapply(c("u", "v"), function(name) sum(x)),
    vapply(1:3, function(i) x[[i]], 0), mapply(max, x, 0.5), Reduce(`+`, x, accumulate = TRUE),
    do.call(rbind, lapply(1:2, `*`, x)), replicate(2, sum(x)), seq(x[1], x[2], length.out = 3), na.omit(c(x, NA)),
    pmax.int(x, 0.5), Filter(function(u) u > 0.3, x), convolve(x, x), dmultinom(seq_along(x), prob = x, log = TRUE),
    cov.wt(cbind(x, x^2))$cov, rapply(list(x), exp), unsplit(split(x, seq_along(x) %% 2), seq_along(x) %% 2),
    ifelse(seq_along(x) > 2, x, 0), nchar(ifelse(x > 0.5, "high", "low")), Vectorize(function(u) max(u, 0.5))(x)
  ))
})

test_that("products and solutions have R's dimnames", {
  expect_each_like_base(drawn_matrix, order = 2L, alist(
    x %*% x[1, ], x[, 1] %*% x, x[, 1] %*% x[, 2], t(x) %*% x, crossprod(x), tcrossprod(x), crossprod(x, x[, 1]),
    solve(crossprod(x) + diag(ncol(x))), solve(crossprod(x) + diag(ncol(x)), x[1, ]),
    chol(crossprod(x) + diag(ncol(x))), det(x[1:2, 1:2]), determinant(x[1:2, 1:2])$modulus
  ))
})

test_that("a lifted value answers R's questions about its type", {
  ask <- function(x) {
    each <- list(x, x > 0, matrix(x), sum(x > 0), x + 0i)
    questions <- c(is.numeric, is.logical, is.double, is.vector, is.matrix, is.atomic, typeof, class, attributes)
    lapply(each, function(value) lapply(questions, function(question) question(value)))
  }
  expect_identical(pt_lift(ask, device = pt_device())(c(a = 1, b = 2)), ask(c(a = 1, b = 2)))
})
