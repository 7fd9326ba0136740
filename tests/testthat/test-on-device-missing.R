tensor <- function(x) pt_tensor(x, dtype = widest_float(), device = "auto")
in_method <- function(f) pt_module(forward = f)()
values <- c(1, NA, 3, 0, 4)

test_that("a comparison with NA is NA for R's functions, also in a replay", {
  uses <- alist(
    x > 2, x != 3, !(x > 2), !x, x > 2 & x < 4, x > 2 | rev(x) > 2, x > 9 & FALSE, x > 2 | TRUE, x & 1, x > NA,
    mean(x > 2), sum(x > 2), sum(x != 3, na.rm = TRUE), sum(x > 2) / 2, (x > 2) * x, (x > 2)^0, -(x > 2),
    is.na(x > 2), is.nan(x > 2), c(x > 2, TRUE), rev(x > 2), (x > 2)[2], t(x > 2) %*% c(1, 1, 1, 1, 1),
    ifelse(x > 2, 1, 2), ifelse(x > 2, 1L, 2L), ifelse(x > 2, TRUE, FALSE), xor(x > 2, x > 0), (x > 2) == (x > 0),
    rowSums(cbind(x > 2, x > 0), na.rm = TRUE), replace(x, x != 3, 7), (x > 2) + (x > 0), cumsum(x > 2), max(x > 2)
  )
  for (use in uses) {
    f <- as.function(c(alist(x = ), use))
    compiled <- pt_compile(in_method(f))
    compiled(tensor(rev(values)))
    for (run in list(in_method(f), compiled)) {
      expect_equal(comparable(run(tensor(values))), comparable(f(values)), info = deparse1(use))
    }
  }
  x <- tensor(values)
  expect_equal(as.vector(mean(x > 2, na.rm = TRUE)), 0.5)
  expect_identical(c(any(x > 9), all(x > -1), any(x > 2), all(x != 9, na.rm = TRUE)), c(NA, NA, TRUE, TRUE))
  expect_identical(as.vector(x > 2), values > 2)
  expect_identical(as.vector(pt_to(x > 2, "cpu")), values > 2)
  expect_identical(as.vector(pt_tensor(x > 2)), values > 2)
  expect_identical(as.vector(sum(x > 2)), NA_integer_)
  expect_identical(as.vector(in_method(function(x) which(x != 3))(x)), which(values != 3))
  expect_output(print(x > 2), "FALSE +NA +TRUE")
})

test_that("a function that was compiled without NA follows one later", {
  count <- pt_compile(function(x) sum(x > 2))
  negate <- pt_compile(function(mask) !mask)
  for (x in list(1:5, values, 1:5, values)) {
    expect_identical(as.vector(count(tensor(x))), sum(x > 2))
    expect_identical(as.vector(negate(tensor(x) > 2)), !x > 2)
  }
})

test_that("PyTorch sees its own comparison, and what it writes is no longer NA", {
  mask <- tensor(values) != 3
  expect_identical(mask$sum()$item(), 4L)
  expect_identical(as.vector(mask$fill_(TRUE)), rep(TRUE, 5))
})

test_that("comparisons work under vmap()", {
  rows <- rbind(values, 1:5, deparse.level = 0)
  means <- torch$func$vmap(function(x) mean(x > 2 & x < 9))(tensor(rows))
  expect_equal(comparable(means), comparable(rowMeans(rows > 2)), tolerance = 1e-6)
})

test_that("`&` and `|` on integers are refused where the bits would give something else", {
  x <- pt_tensor(c(5L, 6L), device = "auto")
  for (use in alist(x & x, x | 1L, x & 2)) expect_error(eval(use), "bitwise_", class = "retorch_error_argument")
  flags <- pt_tensor(c(1L, 0L), device = "auto")
  got <- list(flags & 1L, flags | flags, x & (x > 5), x & TRUE, !x)
  expect_identical(lapply(got, as.vector), list(!0:1, !0:1, !1:0, !c(0, 0), !1:2))
})

test_that("a factor stands for its codes, unless its labels would be read as other numbers", {
  predicted <- pt_tensor(c(1L, 0L), device = "auto")
  for (labels in list(c("b", "a"), c(1, 0), c(TRUE, FALSE))) expect_true(all(predicted == factor(labels)))
  for (labels in list(factor(1:0, 1:0), factor(2:1), factor(c(TRUE, FALSE), c(TRUE, FALSE)))) {
    expect_error(labels == predicted, "pt_tensor(f", fixed = TRUE, class = "retorch_error_argument")
  }
})

test_that("a class with operators of its own is refused beside a tensor", {
  x <- tensor(1:2)
  for (other in list(ts(1:2), Sys.Date() + 1:2, as.difftime(1:2, units = "mins"), as.roman(1:2))) {
    expect_error(x - other, "as.numeric()", fixed = TRUE, class = "retorch_error_dtype")
  }
  expect_identical(as.vector(x - table(c(1, 2, 2))), c(0, 0))
})
