test_that("one row is predicted as among all, for each way of coding a factor", {
  data <- transform(mtcars, cyl = factor(cyl), gear = ordered(gear), one = "a")
  for (formula in c(mpg ~ wt + cyl + gear, mpg ~ gear + wt, mpg ~ cyl * wt)) {
    fit <- exact_fit(formula, data, seed = 1)
    expect_equal(predict(fit, data[5, ]), fitted(lm(formula, data))[[5]], tolerance = 1e-4)
  }
  expect_equal(predict(exact_fit(mpg ~ one + wt, data, seed = 1), data[5, ]), 18.90014, tolerance = 1e-4)
})

test_that("a fit makes its scaling and link once, and again if they change or it has been stored", {
  fit <- standing_fit(nn$Linear, mpg ~ wt, mtcars, seed = 1)
  first <- predict(fit, mtcars[1, ])
  stages <- fit$stored$stages
  predict(fit, mtcars[2, ])
  expect_true(identical(fit$stored$stages, stages))
  expect_identical(predict(unserialize(serialize(fit, NULL)), mtcars[1, ]), first)
  shifted <- fit
  shifted$outcomes[[1]]$scaling$center <- fit$outcome_scaling$center + 1
  expect_equal(predict(shifted, mtcars[1, ]), first + 1)
  expect_identical(predict(fit, mtcars[1, ]), first)
})
