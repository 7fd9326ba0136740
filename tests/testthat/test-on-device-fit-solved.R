# One linear layer with the default settings, beside R's own function for the same model.
solved <- function(...) pt_fit(nn$Linear, ..., verbose = FALSE)

expect_coef <- function(fit, reference, tolerance = 1e-3) {
  expect_identical(fit$ending, "converged")
  expect_lt(max(abs(coef(fit) / reference - 1)), tolerance)
}

test_that("it is lm(), however the columns are scaled and correlated", {
  reference <- coef(lm(Employed ~ ., longley))
  expect_coef(fit <- expect_silent(solved(Employed ~ ., longley)), reference)
  expect_output(print(fit), "of L-BFGS on .*, solved to convergence")
  expect_coef(solved(as.matrix(longley[1:6]), longley$Employed), reference, 5e-3)
  fit <- solved(Sepal.Length ~ ., iris, validation = 0.3, seed = 1)
  reference <- lm(Sepal.Length ~ ., iris[-fit$validation_rows, ])
  expect_equal(predict(fit, iris), predict(reference, iris), tolerance = 1e-5, ignore_attr = TRUE)
  wide <- withr::with_seed(1, matrix(rnorm(20 * 50), 20))
  centred <- scale(wide)
  shortest <- crossprod(centred, solve(tcrossprod(centred) + 1, wide[, 1] - mean(wide[, 1])))
  expect_equal(unname(coef(solved(wide, wide[, 1]))[-1]), c(shortest) / apply(wide, 2, sd), tolerance = 1e-4)
  skip_if_not_installed("Matrix")
  sparse <- Matrix::Matrix(as.matrix(mtcars[c("vs", "am", "disp")]), sparse = TRUE)
  expect_coef(solved(sparse, mtcars$mpg), coef(lm(mpg ~ vs + am + disp, mtcars)))
})

test_that("it is glm(), coxph(), the median's regression, and ridge regression under such a loss", {
  expect_coef(expect_silent(solved(am ~ wt + hp, mtcars, loss = "bce")), coef(glm(am ~ wt + hp, binomial, mtcars)))
  formula <- stations ~ mag + depth + offset(log(long))
  reference <- coef(glm(formula, poisson, quakes, weights = -lat))
  expect_coef(solved(formula, quakes, loss = "poisson", weights = -lat), reference)
  # As in Koenker's rq().
  expect_coef(solved(stack.loss ~ ., stackloss, loss = "mae"), c(-39.68986, 0.831884, 0.573913, -0.0608696), 5e-3)
  x <- cbind(flowers()[, 2:4], flowers()[, 2])
  pt_seed(1)
  net <- nn$Linear(4, 1)
  pt_fit(net, x, iris[[1]], loss = function(o, t) mean((o - t)^2) + sum(net$weight^2) / 10, verbose = FALSE)
  ridge <- solve(crossprod(x) / 150 + diag(0.1, 4), crossprod(x, iris[[1]]) / 150)
  # Only the penalty tells the two equal columns apart, and float32 sees little of it.
  expect_equal(as.vector(net$weight), c(ridge), tolerance = 2e-3)
  skip_if_not_installed("survival")
  lung <- survival::lung[order(survival::lung$time), ]
  formula <- survival::Surv(time, status) ~ age + sex
  expect_coef(suppressMessages(solved(formula, lung, shuffle = FALSE)), coef(survival::coxph(formula, lung)))
})

test_that("it says what has no estimate, or few digits", {
  expect_message(fit <- solved(Species ~ ., iris), class = "retorch_message_separation")
  reference <- glm(Species ~ ., binomial, droplevels(iris[51:150, ]))
  expect_equal(predict(fit, iris, "prob")[51:150, 3], fitted(reference), tolerance = 1e-3, ignore_attr = TRUE)
  years <- data.frame(year = 1990:2020, y = sin(1990:2020 / 5))
  expect_warning(solved(y ~ year + I(year^2) + I(year^3), years), "float64", class = "retorch_warning_collinear")
})

test_that("choosing the optimizer or the epochs, or dropout, trains in steps, and other settings are named", {
  train <- function(..., model = nn$Linear) suppressWarnings(suppressMessages(pt_fit(model, mpg ~ wt, mtcars, ...)))
  dropping <- function(p) function(n, k) nn$Sequential(nn$Dropout(p), nn$Linear(n, k))
  stepped <- list(
    train(epochs = 20), train(optimizer = "adam"), train(scheduler = "cosine"), train(patience = 3),
    train(model = dropping(0.1))
  )
  expect_false(any(vapply(stepped, `[[`, TRUE, "is_solved")))
  reference <- coef(lm(mpg ~ wt, mtcars))
  for (fit in list(train(compile = TRUE), train(callbacks = list(batch = identity)), train(model = dropping(0)))) {
    expect_coef(fit, reference)
  }
  expect_message(fit <- solved(mpg ~ wt, mtcars, lr = 0.1, batch_size = 4, clip = 1e-3), "`lr` or `batch_size` or")
  expect_coef(fit, reference)
})

test_that("a fit is trained further in the way that it was trained", {
  first <- solved(mpg ~ wt, mtcars[1:16, ])
  expect_coef(suppressMessages(pt_fit(first, mtcars[1:16, ])), coef(first))
  expect_message(second <- pt_fit(first, mtcars, verbose = FALSE), "solved anew")
  expect_coef(second, coef(lm(mpg ~ wt, mtcars)))
  stepped <- quiet_fit(first, mtcars, accumulate = 2)
  further <- suppressMessages(pt_fit(stepped, mtcars))
  expect_identical(list(stepped$is_solved, nrow(further$history), further$settings$accumulate), list(FALSE, 20L, 2))
  formula <- Sepal.Length ~ Petal.Length + Sepal.Width
  on_all_rows <- quiet_fit(quiet_fit(nn$Linear, formula, iris[1:70, ], optimizer = "lbfgs"), iris)
  expect_equal(coef(on_all_rows), coef(lm(formula, iris)), tolerance = 1e-3)
})
