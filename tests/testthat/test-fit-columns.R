test_that("the matrix of any formula is model.matrix()'s, without an intercept", {
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", "1")))
  data <- data.frame(
    y = rnorm(30), a = rnorm(30), `b c` = rexp(30), f = gl(3, 1, 30), g = gl(2, 15), o = gl(3, 2, 30, ordered = TRUE),
    d = runif(30), check.names = FALSE
  )
  pieces <- c(".", "a", "`b c`", "f", "g", "o", "d", "f:a", "g * d", "log(`b c`)", "I(a > 0)", "(a + g)^2", "f:g", "y")
  for (draw in 1:150) {
    chosen <- sample(pieces, sample(6, 1), TRUE)
    signs <- c("", sample(c("+", "+", "+", "-"), length(chosen) - 1, TRUE))
    formula <- as.formula(paste("y ~", paste(signs, chosen, collapse = " ")))
    labels <- setdiff(attr(terms(formula, data = data), "term.labels"), "y")
    if (!length(labels)) next
    expected <- model.matrix(reformulate(labels, intercept = FALSE), data)
    # The columns within an interaction are in the order of the formula as it was written.
    expect_equal(sort(colSums(design_of(formula, data) * 1:30)), sort(colSums(expected * 1:30)), ignore_attr = TRUE)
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

test_that("a time's offset counts also where training had no zone, and a date is the day as written", {
  fit <- exact_fit(y ~ at, data.frame(at = sprintf("2020-06-01 %02d:00", 0:23), y = 0:23))
  new <- data.frame(at = c("2020-06-01 10:00", "2020-06-01T10:00Z", "2020-06-01T12:00+02:00", "2020-06-01 04:30-0530"))
  expect_warning(predicted <- predict(fit, new), "`at`.*UTC", class = "retorch_warning_time_zone")
  expect_equal(predicted, rep(10, 4), tolerance = 1e-6)
  fit <- exact_fit(y ~ day, data.frame(day = as.Date("2020-06-01") + 0:9, y = 1:10))
  expect_warning(predicted <- predict(fit, data.frame(day = "2020-06-03T00:00+02:00")), "as written")
  expect_equal(predicted, 3, tolerance = 1e-6)
})

test_that("dates and quantities that would be levels are named, and labels are not", {
  k <- rep(1:20, 5)
  day <- as.Date("2020-01-11") + 31 * k
  month <- month.abb[k %% 12 + 1]
  measures <- list(
    paste(month, "11,", 2000 + k), paste0(11, month, 2000 + k), paste0(month, "-", 10 + k), format(day, "%Y-%m"),
    format(day, "%m/%Y"), paste(2000 + k, "Q1"), paste0("2020-W", 10 + k), paste0(k, ":30"), paste(k, "kg"),
    paste0(k, ",5\u00b0C"), paste0(k, "cm"), paste("EUR", k), paste(k, c("kg", "lb")), paste(k, "m2")
  )
  refused <- list(format(day), format(day, "%d/%m/%Y"), paste0("$", k), paste0(k, "%"), replace(k, 1, "n/a"))
  for (x in c(measures, lapply(c(measures, refused), factor))) {
    expect_warning(design_of(k ~ x, data.frame(x, k)), "`x`.*like (dates|numbers)", class = "retorch_warning_levels")
    expect_no_warning(design_of(k ~ x, data.frame(x = I(factor(x)), k)))
  }
  labels <- list(factor(k), month, paste0(k + 3, "th"), paste0(k, "A"), paste0("Q", k), paste0(k, "-", k + 40))
  for (x in labels) expect_no_warning(design_of(k ~ x, data.frame(x, k)))
})

test_that("free text is an error that points to embeddings, but long labels are levels", {
  k <- rep(1:15, 8)
  sentences <- sprintf("The parcel number %d was late.", k)
  for (x in list(sentences, factor(sentences), paste("we liked room", 1:120, "a lot"))) {
    for (model in list(nn$Linear, pt_mlp())) {
      expect_error(quiet_fit(model, k ~ x, data.frame(x, k)), "free text.*embeddings", class = "retorch_error_dtype")
    }
  }
  expect_equal(design_of(k ~ nchar(x), data.frame(x = sentences, k))[, 1], nchar(sentences))
  expect_identical(ncol(design_of(k ~ x, data.frame(x = paste("Trade and repair of", letters[k]), k))), 15L)
})

test_that("counts are written in the same way under any options, and one that is too large is called so", {
  withr::local_options(OutDec = ",", scipen = -5)
  expect_identical(expect_no_warning(count_of(1e5, "row")), "100,000 rows")
  expect_error(pt_mlp(layers = 1e10), "at most 2,147,483,647", class = "retorch_error_argument")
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
