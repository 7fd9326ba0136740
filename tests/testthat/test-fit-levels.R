tiny_mlp <- pt_mlp(4, 1, members = 2)

codes_of <- function(values, levels) as.integer(code_levels(values, list(levels = levels), "x", "na"))

test_that("a value that is like exactly one level is that level, in any locale", {
  known <- c("Z\u00fcrich Nord", "Stra\u00dfe", "AA", "aa")
  new <- c("Zu\u0308rich Nord", "Z\u00dcRICH\u00a0 NORD ", "\ufeffSTRASSE", "aa", "Aa", "Zurich Nord", NA)
  for (locale in c(Sys.getlocale("LC_CTYPE"), "C")) {
    withr::local_locale(c(LC_CTYPE = locale))
    for (values in list(new, factor(new), as_native(new))) {
      expect_identical(codes_of(values, known), c(1L, 1L, 2L, 4L, NA, NA, NA))
    }
    expect_error(codes_of("Z\xfcrich", known), "`x` holds \"Z<fc>rich\"", class = "retorch_error_dtype")
    expect_error(design_of(y ~ x, data.frame(x = c("a", "Z\xfcrich"), y = 1:2)), "`x`", class = "retorch_error_dtype")
  }
})

test_that("a code is the same in any type and under any options", {
  skip_if_not_installed("bit64")
  forms <- list(c(100000L, 7L), c(1e5, 7), c("100000", "7"), c("1e+05", "7"), bit64::as.integer64(c(1e5, 7)))
  with_store <- function(store) list2DF(list(store = store, y = c(1, 2)))
  for (trained in forms[1:4]) {
    frames <- list(rows_of_formula(y ~ store, with_store(factor(trained, trained)))$frame)
    if (is.numeric(trained)) frames[[2]] <- rows_of_formula(y ~ factor(-store), with_store(trained))$frame
    for (new in forms[-4]) {
      withr::with_options(list(OutDec = ",", scipen = 100), for (frame in frames) {
        expect_equal(frame_rows(frame, with_store(new), "new_data")$inputs[[1]], diag(2), ignore_attr = TRUE)
      })
    }
  }
  expect_identical(codes_of(c(1.5, 1234, 1, 2), c("1,5", "01234", "1,000", "02", "002")), c(1L, 2L, NA, NA))
  expect_identical(codes_of(c("250.00", "1.5"), c("250.0", "1,5")), c(NA, 2L))
  long <- c("9007199254740992", "9007199254740993")
  frame <- rows_of_formula(y ~ store, with_store(long))$frame
  coded <- frame_rows(frame, with_store(bit64::as.integer64(long)), "new_data")$inputs[[1]]
  expect_equal(coded, diag(2), ignore_attr = TRUE)
  frame <- rows_of_formula(mpg ~ cut(wt, c(0, 2.5, 9)), mtcars)$frame
  withr::local_options(OutDec = ",")
  expect_equal(frame_rows(frame, data.frame(wt = 2:3), "new_data")$inputs[[1]], diag(2), ignore_attr = TRUE)
})

test_that("twins are named, in predictors and outcomes of any form, and a later class is matched", {
  twins <- c("yes", "Yes", "no", "no\u00a0", "m", "M")
  for (g in list(twins, factor(twins))) {
    data <- data.frame(g, x = 1:6)
    for (args in list(list(x ~ g, data), list(g ~ x, data), list(cbind(1:6), g))) {
      expect_warning(do.call(standing_fit, c(nn$Linear, args)), "\"Yes\"", class = "retorch_warning_levels")
    }
  }
  expect_warning(design_of(x ~ g, data.frame(g = twins, x = 1:6)), '"M", "m", "Yes", "yes", "no", "no')
  losses <- vapply(list(iris, transform(iris, Species = toupper(Species))), function(held) {
    standing_fit(nn$Linear, Species ~ ., iris, validation = held, seed = 1)$history$valid_loss
  }, 0)
  expect_equal(losses[[2]], losses[[1]])
})

test_that("a level without training rows is an unseen one", {
  data <- data.frame(g = factor(c(rep("b", 12), rep("a", 8), "c")), x = 1:21, y = 1:21)
  fits <- c(
    lapply(c(y ~ x + g, y ~ x * g, y ~ x + factor(g)), function(formula) standing_fit(mlp, formula, data[1:20, ])),
    list(standing_fit(mlp, y ~ g, data, weights = c(rep(1, 20), 0)))
  )
  for (fit in fits) {
    expect_error(predict(fit, data), "did not see: \"c\".*unseen", class = "retorch_error_argument")
    expect_identical(which(is.na(predict(fit, data, unseen = "na"))), 21L)
  }
  fit <- standing_fit(nn$Embedding(3, 1), list(g = data$g[1:20]), 1:20 / 2)
  expect_error(predict(fit, list(g = "c")), "did not see", class = "retorch_error_argument")
  expect_identical(is.na(predict(fit, list(g = c("A", "c", "z")), unseen = "na")), c(FALSE, TRUE, TRUE))
  validated <- function(held) suppressMessages(standing_fit(mlp, y ~ x + g, data[1:20, ], validation = held, seed = 1))
  expect_warning(fit <- validated(data), "leaves out 1 row", class = "retorch_warning_levels")
  expect_equal(fit$history, validated(data[1:20, ])$history)
})

test_that("a stored fit goes on predicting a level that had no training rows", {
  fit <- readRDS(test_path("fixtures", "formats", "fit-2.rds"))[[1]]
  new <- data.frame(wt = 3, gear = c(6, fit$frame$types$gear$commonest), day = "2020-01-05", cyl = 4)
  expect_warning(predicted <- predict(fit, new), "no training rows", class = "retorch_warning_levels")
  expect_equal(predicted[[1]], predicted[[2]])
})

test_that("a column of which nothing is known is an error, unless it is a few rows or a chunk", {
  data <- data.frame(sex = c("F", "M"), id = paste0("p", 1:100), y = 1:400)
  fit <- standing_fit(tiny_mlp, y ~ ., data)
  recoded <- transform(data, sex = c("female", "male"))
  expect_error(predict(fit, recoded[1:2, ]), "any value of `sex`", class = "retorch_error_argument")
  expect_error(predict(fit, transform(data, id = "q")), "any value of `id`", class = "retorch_error_argument")
  expect_true(all(is.na(predict(fit, recoded, unseen = "na"))))
  expect_equal(predict(fit, recoded[1, ]), predict(fit, transform(data[1, ], sex = NA)))
  expect_warning(predict(fit, data.frame(sex = "F", id = c("q", "r"))), "missing", class = "retorch_warning_levels")
  expect_warning(predict(fit, data.frame(sex = c("F", "M."), id = "p1")), "spelling", class = "retorch_warning_levels")
  chunk <- frame_rows(c(fit$frame, is_chunk = TRUE), recoded, "new_data")
  expect_true(all(is.nan(chunk$inputs[[1]][, 1])))
})

test_that("a recipe's steps get levels as training spelt them", {
  skip_if_not_installed("recipes")
  data <- data.frame(city = c("Basel", "Bern", "Chur"), store = factor(c(1e5, 1e5, 2, 2, 2, 2)), y = c(1:3, 11:13))
  recipe <- recipes::step_dummy(recipes::recipe(y ~ ., data), city, store)
  fit <- standing_fit(nn$Linear, recipe, data)
  expect_equal(predict(fit, data.frame(city = c("BASEL", "bern "), store = 100000L)), predict(fit, data[1:2, ]))
})

test_that("a data set's classes are the same in memory and batch by batch, in the C locale too", {
  withr::local_locale(c(LC_CTYPE = "C"))
  x <- cbind(1:4)
  y <- ordered(as_native(rep(c("Bern", "Z\u00fcrich"), 2)))
  lazy <- pt_dataset(length = 4, batch = function(i) list(y = y[i], x = x[i, , drop = FALSE]))
  for (data in list(pt_dataset(y = y, x = x), lazy)) {
    predicted <- predict(quiet_fit(nn$Linear, data, epochs = 1), x)
    expect_s3_class(predicted, "ordered")
    expect_identical(as_utf8(levels(predicted)), c("Bern", "Z\u00fcrich"))
  }
})

test_that("a data set that is read batch by batch has one code for each level, and its columns by name", {
  shop <- c("c", "c", rep(c("b", "c"), 149), "a")
  sales <- unname(c(a = -3, b = 0, c = 3)[shop])
  lazy <- function(shop) pt_dataset(length = length(shop), batch = function(i) list(shop = shop[i], y = sales[i]))
  codes <- pt_batches(lazy(shop), 7, each = function(batch) as.vector(batch$shop))
  expect_equal(unlist(codes), match(shop, c("a", "b", "c")) - 1)
  table <- nn$Embedding$from_pretrained(pt_tensor(cbind(c(-3, 0, 3))), freeze = FALSE)
  fit <- standing_fit(table, lazy(shop), batch_size = 200)
  expect_equal(c(predict(fit, "c"), predict(fit, c("b", "A"))), c(3, 0, -3))
  expect_equal(c(predict(fit, lazy(c("c", "B"))), predict(fit, lazy("c"))), c(3, 0, 3))
  expect_equal(standing_fit(table, lazy(shop), validation = lazy(shop[1:9]), batch_size = 200)$history$valid_loss, 0)
  expect_error(predict(fit, lazy(c("b", "d"))), "did not see: \"d\"", class = "retorch_error_argument")
  anew <- pt_dataset(length = 301, batch = function(i) list(shop = factor(shop[i]), y = sales[i]))
  expect_error(pt_batches(anew, 7, each = identity), "levels of `shop` differ", class = "retorch_error_argument")
  turning <- pt_dataset(length = 4, batch = function(i) cbind(a = i, b = 0)[, if (i[[1]] > 1) 2:1 else 1:2])
  expect_equal(unlist(pt_batches(turning, 2, each = function(batch) as.vector(batch[[1]][, 1]))), 1:4)
})
