narrow <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 2), nn$Linear(2, outputs))

test_that("a formula with no outcome learns the standardised columns, as principal components do", {
  components <- prcomp(USArrests, scale. = TRUE, rank. = 2)
  standard <- components$x %*% t(components$rotation)
  expected <- t(t(standard) * components$scale + components$center)
  whole <- function(i) if (i == 1) USArrests
  for (data in list(list(~., whole), list(recipes::recipe(~., USArrests), USArrests), list(~., USArrests))) {
    fit <- do.call(exact_fit, c(data, list(model = narrow, epochs = 8, seed = 1)))
    expect_equal(predict(fit, USArrests), `rownames<-`(expected, NULL), tolerance = 1e-4)
  }
  expect_equal(residuals(fit), as.matrix(USArrests) - expected, tolerance = 1e-3)
  expect_equal(fit$history$loss[[8]], mean((scale(USArrests) - standard)^2), tolerance = 1e-5)
})

test_that("its encoder keeps its scaling under a new head with an outcome, and the fit itself takes none", {
  fit <- quiet_fit(narrow, ~ . - Murder, USArrests, seed = 1)
  headed <- exact_fit(Murder ~ ., USArrests[1:30, ], model = nn$Sequential(fit$model[[1]], nn$Linear(2, 1)), epochs = 8)
  expect_identical(headed$scalings, fit$scalings)
  expect_equal(fitted(headed), fitted(lm(Murder ~ ., USArrests[1:30, ])), tolerance = 1e-3)
  expect_error(quiet_fit(fit, Murder ~ ., USArrests), "has none", class = "retorch_error_argument")
  expect_error(quiet_fit(headed, ~ . - Murder, USArrests), "has none", class = "retorch_error_argument")
})

test_that("such a fit takes factors, constants, many columns and validation, and trains further", {
  data <- cbind(transform(mtcars, cyl = factor(cyl), one = 1), gap = c(NA, 2:32))
  fit <- suppressMessages(quiet_fit(narrow, ~ . - qsec, data, validation = data[1:9, ], seed = 1))
  expect_identical(colnames(residuals(fit))[1:5], c("mpg", "cyl4", "cyl6", "cyl8", "disp"))
  expect_equal(residuals(fit), (model.matrix(fit, data) - predict(fit, data))[-1, ], ignore_attr = TRUE)
  for (further in suppressMessages(list(standing_fit(fit, data), standing_fit(fit$model, ~ . - qsec, data)))) {
    expect_equal(predict(further, data), predict(fit, data), tolerance = 1e-6)
  }
})
