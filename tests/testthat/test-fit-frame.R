survey <- function() {
  withr::local_seed(1)
  data <- data.frame(
    `2nd dose` = rnorm(60, 1e6, 1e3), region = sample(
      c("north", "s\u00fcd", "a, b"), 60, TRUE
    ), smoker = runif(60) > 0.5,
    cylinders = sample(c(4L, 6L, 8L), 60, TRUE), country = "NZ", id = paste0("p", 1:60), check.names = FALSE
  )
  data$`cost ($)` <- 3 * data$`2nd dose` + 2000 * data$smoker + 500 * (data$region == "north") + rnorm(60, 0, 100)
  data
}

test_that("predictions are lm()'s, in the outcome's units, whatever the columns and their order", {
  data <- survey()
  formula <- `cost ($)` ~ `2nd dose` + region + smoker + factor(cylinders)
  fit <- exact_fit(formula, data, metrics = "rmse")
  expected <- unname(fitted(lm(formula, data)))
  expect_equal(predict(fit, rev(data)) - 3e6, expected - 3e6, tolerance = 1e-3)
  expect_equal(fit$history$rmse[[3]], sqrt(mean((expected - data$`cost ($)`)^2)), tolerance = 1e-3)
  for (row in 1:3) expect_equal(predict(fit, newdata = data[row, 1:4]), predict(fit, data)[[row]])
})

test_that("`.` takes a constant column, and does not need what is taken away", {
  data <- survey()
  data$id[1:5] <- NA
  fit <- expect_no_message(exact_fit(`cost ($)` ~ . - id, data = data))
  expect_equal(predict(fit, data[1:5]), predict(exact_fit(data[1:5], data$`cost ($)`), data), tolerance = 1e-6)
})

test_that("each row gets one result, and NA gives NA", {
  data <- survey()
  data$region[[2]] <- NA
  data$smoker[[3]] <- NA
  expect_message(fit <- quiet_fit(mlp, smoker ~ region + cylinders, data), "Dropped 2 rows")
  predicted <- predict(fit, data)
  expect_identical(list(levels(predicted), which(is.na(predicted))), list(c("FALSE", "TRUE"), 2L))
  expect_equal(rowSums(predict(fit, data[1:3, ], "prob")), c(1, NA, 1))
  expect_identical(predict(fit, data[0, ]), predicted[0])
  expect_identical(predict(fit, data.frame(region = NA, cylinders = NA)), predicted[2])
})

test_that("several outcomes, counts and unused levels come back as they went in", {
  both <- predict(exact_fit(mpg + hp ~ wt, mtcars), mtcars)
  expect_equal(both, fitted(lm(cbind(mpg, hp) ~ wt, mtcars)), tolerance = 1e-3, ignore_attr = TRUE)
  expect_identical(colnames(both), c("mpg", "hp"))
  rates <- predict(exact_fit(carb ~ wt, mtcars, loss = "poisson"), mtcars)
  expect_equal(rates, unname(fitted(glm(carb ~ wt, poisson, mtcars))), tolerance = 1e-3)
  fit <- quiet_fit(mlp, Species ~ ., iris[c(1:50, 101:150), ], validation = iris[c(1, 150), ], seed = 1)
  expect_identical(predict(fit, iris[c(1, 150), ]), iris$Species[c(1, 150)])
})

test_that("what is wrong with a column is named", {
  data <- survey()
  fit <- quiet_fit(mlp, `cost ($)` ~ region + `2nd dose` + factor(cylinders), data)
  changed <- function(name, value) `[[<-`(data, name, value = value)
  expect_error(predict(fit, changed("region", "west")), "`region`.*\"west\"", class = "retorch_error_argument")
  expect_error(predict(fit, changed("cylinders", 5)), "cylinders.*\"5\"", class = "retorch_error_argument")
  expect_error(predict(fit, data[-1]), "no column `2nd dose`", class = "retorch_error_argument")
  expect_error(predict(fit, changed("2nd dose", "n/a")), "`2nd dose`.*n/a", class = "retorch_error_dtype")
  expect_error(predict(fit, changed("2nd dose", Inf)), "2nd dose.*infinite", class = "retorch_error_argument")
  train <- function(data) quiet_fit(mlp, smoker ~ . - id, data)
  expect_error(train(changed("cost ($)", c("n/a", 2:60))), "cost.*\"n/a\"", class = "retorch_error_dtype")
  expect_error(train(changed("cost ($)", paste0(1:60, ",5"))), "looks like numbers", class = "retorch_error_dtype")
  expect_error(train(changed("country", NA)), "`country`", class = "retorch_error_missing_value")
  expect_error(train(cbind(data, region = 1)), "two columns named `region`", class = "retorch_error_argument")
})

test_that("a fit does not carry the place where its formula was written", {
  fit <- local({
    ballast <- runif(1e6)
    quiet_fit(nn$Linear, mpg ~ wt, mtcars)
  })
  expect_lt(length(serialize(fit, NULL)), 1e6)
})

test_that("a formula may use constants and the user's own functions, and a saved fit keeps them", {
  degree <- 2
  shift <- 50
  scale <- function(x) sqrt(x + shift)
  formula <- scale(mpg) ~ poly(scale(hp), degree) + sin(pi * wt)
  expected <- unname(fitted(lm(formula, mtcars)))
  path <- withr::local_tempfile()
  pt_save(exact_fit(formula, mtcars, validation = mtcars), path)
  shift <- 0
  expect_equal(predict(pt_load(path), mtcars[1:2, c("hp", "wt")]), expected[1:2], tolerance = 1e-4)
  expect_error(exact_fit(mpg ~ wt + degree, mtcars), "no column `degree`", class = "retorch_error_argument")
  expect_error(exact_fit(mpg ~ wt + (1 | cyl), mtcars), "random effect", class = "retorch_error_argument")
})

test_that("a loss written in R sees the outcome as it is", {
  fit <- exact_fit(carb ~ wt, mtcars, loss = function(output, target) mean(exp(output) - target * output))
  expect_equal(predict(fit, mtcars), unname(predict(glm(carb ~ wt, poisson, mtcars))), tolerance = 1e-3)
})

test_that("the outcome on the right, a constant column and a level for NA are read as lm() reads them", {
  data <- transform(mtcars, year = 1974, gear = addNA(factor(gear, 3:4)))
  fit <- exact_fit(mpg ~ wt + mpg + year + gear, data)
  expected <- unname(fitted(lm(mpg ~ wt + gear, data)))
  expect_equal(predict(fit, transform(data, year = 2000)[-1]), expected, tolerance = 1e-3)
})

test_that("accented labels are kept in the C locale", {
  withr::local_locale(c(LC_CTYPE = "C"))
  data <- data.frame(region = rep(c("north", rawToChar(as.raw(c(0x73, 0xc3, 0xbc, 0x64)))), 5), y = c(1, 3))
  expect_equal(predict(exact_fit(y ~ region, data), data), data$y, tolerance = 1e-3)
})

test_that("what a frame learns depends only on the distinct values and the number of rows", {
  data <- data.frame(y = 1:400, id = paste0("p", 1:20), day = factor(format(.Date(1:20))), k = 1:4, on = 1:20 > 5)
  learnt <- function(rows, count = NULL) {
    frame <- c(read_formula(y ~ id + day + factor(k):on, rows, NULL, 400), count = count)
    frame <- suppressWarnings(frame_rows(frame, rows, "data"), classes = "retorch_warning_levels")$frame
    frame[c("types", "term_types", "width", "is_through_origin")]
  }
  expect_identical(learnt(data[20:1, ], 400), learnt(data))
})

test_that("a checkpoint's run keeps the formula and the text that its release took", {
  data <- data.frame(y = 1:30, a = sin(1:30), note = sprintf("The parcel %d was late.", 1:15))
  given <- as_first_read(list(formula = y ~ rank(a) + note - typo, data = data), 2L)
  expect_equal(design_of(given$formula, given$data), model.matrix(~ rank(a) + note - 1, data), ignore_attr = TRUE)
})
