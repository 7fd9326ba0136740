design_of <- function(formula, data) frame_rows(read_formula(formula, data, NULL), data, "data")$inputs[[1]]

test_that("the matrix of any formula is model.matrix()'s, without an intercept", {
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", "1")))
  data <- data.frame(
    y = rnorm(30), a = rnorm(30), `b c` = rexp(30), f = gl(3, 1, 30), g = gl(2, 15), o = gl(3, 2, 30, ordered = TRUE),
    d = runif(30), check.names = FALSE
  )
  pieces <- c(".", "a", "`b c`", "f", "g", "o", "d", "a:f", "g * d", "log(`b c`)", "I(a > 0)", "(a + g)^2", "f:g", "y")
  for (draw in 1:150) {
    chosen <- sample(pieces, sample(6, 1), TRUE)
    signs <- c("", sample(c("+", "+", "+", "-"), length(chosen) - 1, TRUE))
    formula <- as.formula(paste("y ~", paste(signs, chosen, collapse = " ")))
    labels <- setdiff(attr(terms(formula, data = data), "term.labels"), "y")
    if (!length(labels)) next
    expected <- model.matrix(reformulate(labels, intercept = FALSE), data)
    expect_equal(design_of(formula, data), expected, ignore_attr = TRUE, label = deparse1(formula))
  }
  expect_equal(design_of(y ~ .^2, data), model.matrix(y ~ .^2 - 1, data), ignore_attr = TRUE)
})

test_that("20,000 columns train, as `.` or spelt out, and a fit grows in step with them", {
  sizes <- vapply(c(2000, 20000), function(columns) {
    ten <- c(rep(list(c(1, 2, 4)), 9), list(c("a", "b", "a")))
    data <- list2DF(rlang::set_names(rep(ten, columns / 10), paste0("V", 1:columns)))
    fit <- quiet_fit(nn$Linear, V1 ~ ., data, epochs = 1)
    expect_length(predict(fit, rev(data)), 3)
    sum <- Reduce(function(sum, name) call("+", sum, name), lapply(names(data)[-1], as.name))
    expect_identical(design_of(rlang::new_formula(quote(V1), sum), data), design_of(V1 ~ ., data))
    length(serialize(fit, NULL))
  }, 0)
  expect_lt(sizes[[2]] / sizes[[1]], 11)
  wide <- as.data.frame(diag(1002))
  expect_error(quiet_fit(nn$Linear, V1 ~ .^2, wide), "over 1,000 terms", class = "retorch_error_argument")
})

test_that("a date is one input, whichever form it has in training and afterwards", {
  days <- as.Date("2020-01-01") + 0:39 * 9
  forms <- list(
    days, structure(as.integer(days), class = c("IDate", "Date")), format(days), factor(format(days)),
    as.POSIXct(format(days), "Pacific/Auckland"), as.POSIXlt(format(days), "America/New_York"),
    format(days, " %Y/%m/%d")
  )
  with_day <- function(day) `$<-`(data.frame(y = 0:39), "day", day)
  for (i in seq_along(forms)) {
    fit <- exact_fit(y ~ day, with_day(forms[[i]]))
    expect_identical(fit$model$in_features, 1L)
    expected <- predict(fit, with_day(forms[[i]]))
    expect_equal(expected, 0:39, tolerance = 1e-3)
    # Two times in different zones are different moments.
    others <- forms[if (i %in% 5:6) -(5:6) else TRUE]
    for (other in others) expect_equal(predict(fit, with_day(other)), expected)
  }
  expect_identical(is.na(predict(fit, data.frame(day = c("2020-01-01", "", NA)))), c(FALSE, TRUE, TRUE))
  expect_error(predict(fit, data.frame(day = "2020-02-30")), "2020-02-30", class = "retorch_error_dtype")
  expect_error(predict(fit, data.frame(day = "01/02/2020")), "ISO", class = "retorch_error_dtype")
  expect_error(predict(fit, data.frame(day = 5)), "as.Date", class = "retorch_error_dtype")
})

test_that("a time keeps its moment across zones, and a duration its length across units", {
  data <- data.frame(at = as.POSIXct("2020-06-01", "Europe/Paris") + 3600 * 0:23, y = 0:23)
  fit <- exact_fit(y ~ at, data)
  texts <- c("2020-06-01 05:30", "2020-06-01T03:30:00Z", "2020-05-31T23:30:00.0-04:00")
  expect_equal(predict(fit, data.frame(at = texts)), rep(5.5, 3), tolerance = 1e-6)
  expect_equal(predict(fit, data.frame(at = as.POSIXct("2020-06-01 03:30", "UTC"))), 5.5, tolerance = 1e-6)
  expect_equal(predict(exact_fit(y ~ at, transform(data, at = format(at))), data), 0:23, tolerance = 1e-6)
  fit <- exact_fit(y ~ wait, data.frame(wait = as.difftime(1:9, units = "days"), y = 1:9))
  expect_equal(predict(fit, data.frame(wait = as.difftime(36, units = "hours"))), 1.5, tolerance = 1e-6)
})

test_that("text that is no category is named, unless a function reads it", {
  days <- as.Date("2020-01-01") + 1:60
  data <- data.frame(
    y = 1:60, id = paste0("p", 1:60), day = format(days, "%d/%m/%Y"), week = format(rep(days[1:20], 3), "%d.%m.%y")
  )
  expect_error(exact_fit(y ~ id, data), "`id` is text with 60 different", class = "retorch_error_dtype")
  expect_error(exact_fit(y ~ day, data), "`day`.*looks like dates", class = "retorch_error_dtype")
  expect_error(exact_fit(y ~ day, data[1:6, ]), "`day`.*looks like dates", class = "retorch_error_dtype")
  expect_error(exact_fit(y ~ week, data), "`week`.*looks like dates", class = "retorch_error_dtype")
  stray <- data.frame(y = 1:60, day = c("unknown", format(days[-1])))
  expect_error(exact_fit(y ~ day, stray), "\"unknown\"", class = "retorch_error_dtype")
  expect_warning(exact_fit(y ~ id, transform(data, id = factor(id))), "identifier", class = "retorch_warning_levels")
  fit <- exact_fit(y ~ as.Date(day, "%d/%m/%Y") + nchar(id), data)
  expect_equal(predict(fit, data.frame(day = "11/03/2020", id = "new")), 70, tolerance = 1e-5)
})

test_that("text from a file is levels whatever its script, and levels that are nearly the same warn", {
  path <- withr::local_tempfile()
  writeLines(c("g,y", "\u80a4,1", "s\u00fcd,2", "AA,3", "Aa,4"), path, useBytes = TRUE)
  data <- read.csv(path)
  expect_equal(predict(expect_no_warning(exact_fit(y ~ g, data)), data), 1:4, tolerance = 1e-5)
  for (twin in c("East", " east ")) {
    data <- data.frame(g = c("east", "west", twin), y = 1:3)
    expect_warning(quiet_fit(mlp, y ~ g, data), "only in case or spaces", class = "retorch_warning_levels")
  }
})

test_that("what is.na() calls missing is missing, in frames, arrays and tensors", {
  # As haven's labelled_spss does.
  registerS3method("is.na", "with_codes", function(x) unclass(x) %in% c(999, NA))
  registerS3method("[", "with_codes", function(x, i) structure(unclass(x)[i], class = "with_codes"))
  coded <- function(x) structure(x, class = "with_codes")
  data <- list2DF(list(x = coded(c(999, 2:9)), y = coded(c(2 * 1:8, 999)), g = coded(c("a", "999", rep("a", 7)))))
  expect_message(fit <- exact_fit(y ~ ., data), "Dropped 3 rows")
  expect_equal(predict(fit, data), c(NA, NA, 2 * 3:9), tolerance = 1e-6)
  expect_message(fit <- exact_fit(data$x, data$y), "Dropped 2 rows")
  expect_equal(predict(fit, data$x), c(NA, 2 * 2:9), tolerance = 1e-6)
  expect_identical(is.na(as.vector(pt_tensor(data$x))), is.na(data$x))
})

test_that("a level without training rows warns and predicts, and an unknown one is an error or NA", {
  data <- data.frame(
    g = factor(c(rep("b", 12), rep("a", 8), "c")), h = factor(c(rep("u", 20), "v")), x = 1:21, y = 1:21
  )
  for (formula in c(y ~ x + g, y ~ x + h, y ~ x * g, y ~ x + factor(g))) {
    fit <- expect_no_warning(quiet_fit(mlp, formula, data[1:20, ]))
    if (identical(formula, y ~ x + factor(g))) expect_identical(is.na(predict(fit, data[21, ], unseen = "na")), TRUE)
    warning <- expect_warning(predicted <- predict(fit, data), "no training rows", class = "retorch_warning_levels")
    expect_no_match(conditionMessage(warning), "not u")
    expect_equal(predicted[[21]], predict(fit, data.frame(g = "b", h = "u", x = 21)), tolerance = 1e-6)
    expect_equal(expect_no_warning(predict(fit, data, unseen = "na")), replace(predicted, 21, NA), tolerance = 1e-6)
    new <- data.frame(g = c("z", "a"), h = c("z", "u"), x = 1)
    expect_error(predict(fit, new), "did not see: \"z\".*unseen", class = "retorch_error_argument")
    expect_identical(is.na(predict(fit, new, unseen = "na")), c(TRUE, FALSE))
  }
  fit <- quiet_fit(mlp, y ~ g, data, weights = c(rep(1, 20), 0))
  expect_warning(predict(fit, data), "learnt nothing", class = "retorch_warning_levels")
  fit <- quiet_fit(nn$Embedding(3, 1), list(g = data$g[1:20]), 1:20 / 2)
  expect_warning(predict(fit, list(g = "c")), "learnt nothing", class = "retorch_warning_levels")
  expect_identical(is.na(predict(fit, list(g = c("a", "c", "z")), unseen = "na")), c(FALSE, TRUE, TRUE))
})

test_that("a term that depends on other rows, and a column that is taken away in vain, warn", {
  expect_warning(quiet_fit(mlp, mpg ~ I(wt - mean(wt)), mtcars), "other rows", class = "retorch_warning_formula")
  expect_warning(quiet_fit(mlp, mpg ~ . - weight, mtcars), "`weight`", class = "retorch_warning_formula")
})

test_that("a bad argument is shown with its value, and blames the user's call", {
  expect_snapshot(error = TRUE, {
    pt_fit(mlp, mpg ~ wt, mtcars, epochs = 2.5)
    pt_fit(mlp, mpg ~ wt, mtcars, standardise = "yes")
    pt_fit(mlp, mpg ~ wt, mtcars, validation = 20)
    pt_fit(mlp, mpg ~ wt, as.matrix(mtcars))
    pt_fit(mlp, mpg ~ wt, mtcars, weights = -wt)
    pt_fit(mlp, Species ~ ., iris, class_weights = 1:3)
    pt_fit(mlp, Species ~ ., iris, class_weights = c(rose = 2))
    predict(quiet_fit(mlp, mpg ~ wt, mtcars), mtcars, type = "prob")
    predict(quiet_fit(mlp, mpg ~ wt, mtcars), mtcars, interval = "prediction")
  })
})
