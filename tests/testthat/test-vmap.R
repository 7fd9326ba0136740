test_that("base functions under vmap() and grad() give what they give one by one", {
  set.seed(1)
  batch <- pt_tensor(array(runif(27), c(3, 3, 3)), dtype = "float64") + 2 * pt_eye(3, dtype = "float64")
  calls <- alist(
    solve(m), solve(m, c(1, 2, 3)), chol(t(m) %*% m), det(m), determinant(m)$modulus, t(m) %*% m[, 1], sort(m),
    sort(m, decreasing = TRUE, na.last = TRUE), median(m), mean(m, trim = 0.2), sum(m, na.rm = TRUE), prod(m), range(m),
    range(m, finite = TRUE), max(m, 1), quantile(m, 0.3, names = FALSE), scale(m), cumsum(m), cumprod(m), rev(m),
    diff(m), cbind(m, 1), rbind(m, m), c(m, 1), m[-1, 2], m[[2]], aperm(m), round(m, 1), signif(m, 2),
    log(m, 3), gamma(m), m %% 0.3, m %/% 0.3, (m > 1) + 1, is.na(m) + 0, sign(m), `[<-`(m, 1, 2, value = 0),
    `[<-`(m, m > 1, value = 0), `[<-`(pt_zeros(3, like = m), 2, value = m[1]), `dim<-`(m, 9),
    digamma(m), sinpi(m), Mod(m), m * nrow(m) / length(m)
  )
  if (getRversion() >= "4.4") calls <- c(calls, quote(crossprod(m)))
  for (call in calls) {
    f <- function(m) eval(call)
    expected <- torch$stack(lapply(batch$unbind(), f))
    got <- tryCatch(as.array(torch$func$vmap(f)(batch)), error = conditionMessage)
    expect_equal(got, as.array(expected), info = deparse1(call))
  }
  slope <- torch$func$grad(function(m) sum(solve(m)) + median(m))
  expect_equal(as.array(torch$func$vmap(slope)(batch)), as.array(torch$stack(lapply(batch$unbind(), slope))))
})

test_that("what has no single answer for a batch is refused", {
  batch <- pt_tensor(rbind(c(1, NA), c(2, 3)))
  for (call in alist(any(x > 1), as.vector(x), anyNA(x), sum(x, na.rm = TRUE), sort(x), x[is.na(x)])) {
    expect_error(torch$func$vmap(function(x) eval(call))(batch), "vmap", class = "retorch_error", info = deparse1(call))
  }
  singular <- torch$stack(list(pt_eye(2), pt_ones(2, 2)))
  expect_error(torch$func$vmap(function(m) solve(m))(singular), "singular", class = "retorch_error_argument")
})
