reopened <- function(fit) unserialize(serialize(fit, NULL))

test_that("a fit, or its module in any guise, keeps its scaling on other rows", {
  first <- quiet_fit(mlp, mpg ~ wt + hp, mtcars, device = "cpu")
  expected <- predict(first, mtcars)
  heavy <- subset(mtcars, cyl == 8)
  path <- pt_save(first, withr::local_tempfile())
  ways <- alist(
    standing_fit(first, heavy), standing_fit(first, data = rev(heavy)), standing_fit(first, mpg ~ hp + wt, heavy),
    standing_fit(first, heavy[c("hp", "wt")], heavy$mpg), standing_fit(reopened(first), data = heavy),
    standing_fit(first$model, mpg ~ hp + wt, heavy), standing_fit(first$model, heavy[c("hp", "wt")], heavy$mpg),
    standing_fit(twin_of(first$model), mpg ~ wt + hp, heavy), standing_fit(reopened(first)$model, mpg ~ wt + hp, heavy),
    standing_fit(pt_load(path)$model, mpg ~ wt + hp, heavy),
    standing_fit(function(n, k) first$model, mpg ~ wt + hp, heavy),
    standing_fit(nn$Sequential(first$model, nn$Identity()), mpg ~ wt + hp, heavy)
  )
  for (way in ways) {
    expect_equal(predict(expect_no_warning(eval(way)), mtcars), expected, tolerance = 1e-6, label = deparse1(way))
  }
})

test_that("training further gives a new fit that has learnt more, and leaves the old one as it was", {
  first <- quiet_fit(mlp, Species ~ ., iris, lr = 0.002, batch_size = 50, metrics = "accuracy", seed = 1)
  model <- first$model
  before <- weights_of(model)
  second <- quiet_fit(first, iris, scheduler = function(optimizer) torch$optim$lr_scheduler$StepLR(optimizer, 9))
  expect_identical(weights_of(model), before)
  expect_lt(second$history$loss[[1]], first$history$loss[[3]])
  expect_identical(list(second$history$lr[[1]], second$batch_size), list(0.002, 50L))
  expect_contains(names(second$history), "accuracy")
})

test_that("the same rows, in any order, keep their validation rows and their weights", {
  data <- transform(mtcars, id = 1:32)
  first <- quiet_fit(nn$Linear, mpg ~ poly(wt, 2), data, validation = 0.25, weights = data$hp)
  shuffled <- data[c(17:32, 1:16), ]
  second <- standing_fit(first, shuffled)
  expect_setequal(shuffled$id[second$validation_rows], first$validation_rows)
  expect_equal(second$history$valid_loss, first$history$valid_loss[[3]], tolerance = 1e-5)
  expect_identical(
    standing_fit(first$model, mpg ~ poly(wt, 2), data, validation = 0.25)$validation_rows, first$validation_rows
  )
  expect_null(standing_fit(first, data, validation = NULL)$validation_rows)
  expect_error(standing_fit(first, rbind(data, data + 1)), "none for these rows", class = "retorch_error_argument")
  more <- standing_fit(first, rbind(data, data[1:8, ] + 1), weights = NULL)$validation_rows
  expect_identical(list(more[more <= 32], sum(more > 32)), list(first$validation_rows, 2L))
  expect_message(standing_fit(first, data, validation = 0.5), "trained before on some")
})

test_that("levels and classes keep their places, and new ones are named", {
  data <- data.frame(g = rep(c("A", "B", "C", "D"), 10), y = rep(c(10, 90, 30, 10), 10))
  first <- quiet_fit(mlp, y ~ g, data[data$g != "D", ])
  expect_warning(
    expect_message(second <- standing_fit(first$model, y ~ g, data[data$g != "A", ]), "Dropped 10"), "\"D\" of `g`",
    class = "retorch_warning_levels"
  )
  expect_equal(predict(second, data[1:3, ]), predict(first, data[1:3, ]), tolerance = 1e-6)

  first <- quiet_fit(mlp, flowers()[1:100, ], as.character(iris$Species[1:100]))
  second <- standing_fit(first$model, flowers()[51:100, 4:1], rep("versicolor", 50))
  expect_equal(predict(second, flowers(), "prob"), predict(first, flowers(), "prob"), tolerance = 1e-6)
  expect_error(standing_fit(first, flowers(), iris$Species), "virginica", class = "retorch_error_argument")
})

test_that("a fit keeps its loss: by name, as a function or as a module", {
  power <- 3
  losses <- list("poisson", "quantile", function(o, t) mean(abs(o - t)^power), nn$HuberLoss(delta = 0.1), gaussian_loss)
  for (loss in losses) {
    first <- suppressMessages(standing_fit(nn$Linear, hp ~ wt, mtcars, loss = loss))
    second <- suppressMessages(standing_fit(pt_load(pt_save(first, withr::local_tempfile())), mtcars))
    expect_equal(second$history, first$history, tolerance = 1e-5)
  }
  net <- nn$Linear(1, 1)
  ridge <- function(output, target) mean((output - target)^2) + sum(net$weight^2)
  first <- quiet_fit(net, mpg ~ wt, mtcars, loss = ridge)
  expect_error(quiet_fit(first, mtcars), "Give it again", class = "retorch_error_argument")
  expect_warning(quiet_fit(first, mtcars, loss = ridge), "earlier fit", class = "retorch_warning_copy")
})

test_that("a fit refuses other preprocessing, and a module warns of it", {
  train <- function() quiet_fit(nn$Linear, mpg ~ wt, mtcars, device = "cpu")
  first <- train()
  changes <- list(
    list(mpg ~ hp, mtcars), list(hp ~ wt, mtcars), list(cbind(mtcars$wt), mtcars$mpg),
    list(mpg ~ wt, mtcars, standardise = FALSE), list(mpg ~ wt, mtcars, loss = "poisson")
  )
  for (change in changes) {
    expect_error(do.call(standing_fit, c(list(first), change)), class = "retorch_error_argument")
    expect_warning(do.call(standing_fit, c(train()$model, change)), class = "retorch_warning_preprocessing")
  }
  expect_error(standing_fit(first), "does not keep it", class = "retorch_error_argument")
})

test_that("weights from a file warn of other preprocessing, and a new head keeps that of the inputs", {
  folder <- withr::local_tempdir()
  first <- quiet_fit(mlp, mpg ~ wt, mtcars, checkpoint = folder, device = "cpu")
  for (path in c(pt_save(first$model, withr::local_tempfile()), file.path(folder, "checkpoint.pt"))) {
    again <- function(data) standing_fit(pt_load(path, into = mlp(1, 1)), mpg ~ wt, data)
    expect_no_warning(again(mtcars))
    expect_warning(again(mtcars[1:9, ]), "inputs and outcome", class = "retorch_warning_preprocessing")
  }
  net <- first$model
  net[[3]] <- nn$Linear(8, 2)
  second <- expect_no_warning(quiet_fit(net, factor(am) ~ wt, mtcars[1:9, ]))
  expect_identical(second$predictor_scaling, first$predictor_scaling)
  expect_identical(dim(first$model[[3]]$weight), c(1L, 8L))
})

test_that("a fit that fails before its first step leaves the module without a past", {
  net <- nn$Linear(1, 1)
  expect_error(quiet_fit(net, mpg ~ wt, mtcars, loss = function(o, t) stop("no")), "no")
  expect_no_warning(quiet_fit(net, hp ~ qsec, mtcars))
})

test_that("the order of rows, columns and levels, and a further step of size 0, change no prediction", {
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", "1")))
  terms <- c("x", "z", "g", "h", "o", "flag", "day", "poly(x, 2)", "log(z)", "g:x", "factor(k)", "g * flag", "scale(z)")
  for (draw in 1:12) {
    data <- data.frame(
      x = rnorm(40, 100), z = rexp(40), g = sample(rep_len(letters[1:3], 40)), h = gl(2, 20),
      o = gl(4, 1, 40, ordered = TRUE),
      flag = runif(40) > 0.5, day = as.Date("2020-01-01") + sample(99, 40), k = rep_len(1:3, 40),
      number = rnorm(40, 1e4, 1e3), class = gl(3, 1, 40, c("low", "mid", "high"))
    )
    formula <- reformulate(sample(terms, sample(5, 1)), sample(c("number", "class"), 1))
    fit <- quiet_fit(mlp, formula, data, validation = sample(c(0, 0.2), 1), epochs = 1, device = "cpu")
    type <- if (fit$outcome == "numbers") "numeric" else "prob"
    rows <- sample(40, sample(2:40, 1))
    reorder <- function(x) if (is.factor(x) || is.character(x)) factor(x, sample(unique(as.character(x[rows])))) else x
    other <- list2DF(lapply(data, reorder))[rows, sample(ncol(data))]
    expected <- as.matrix(predict(fit, data, type))
    same <- function(fit, data, rows) {
      expect_equal(
        as.matrix(predict(fit, data, type)), expected[rows, , drop = FALSE], tolerance = 1e-5, label = deparse1(formula)
      )
    }
    same(fit, other, rows)
    same(standing_fit(fit, other), data, 1:40)
    same(standing_fit(fit$model, formula, other), data, 1:40)
  }
})

test_that("a predictor that was constant, and now varies, is named", {
  first <- quiet_fit(nn$Linear, mpg ~ wt + am, subset(mtcars, am == 0))
  expect_warning(standing_fit(first, mtcars), "`am` was constant", class = "retorch_warning_preprocessing")
  expect_warning(standing_fit(first, subset(mtcars, am == 1)), "`am` was constant.*chunk")
  expect_no_warning(standing_fit(first, subset(mtcars, am == 0)[1:9, ]))
  skip_if_not_installed("Matrix")
  sparse <- function(...) Matrix::Matrix(cbind(mtcars$wt, ...), sparse = TRUE)
  first <- quiet_fit(nn$Linear, sparse(0, 2), mtcars$mpg, standardise = TRUE)
  expect_no_warning(standing_fit(first, sparse(0, 2), mtcars$mpg))
  expect_warning(standing_fit(first, sparse(1, 0), mtcars$mpg), "`column 2`.*`column 3`")
})

test_that("a fit keeps the values that its model read in training", {
  train <- function() {
    net <- pt_module("Net", function(n, k) self$fc <- nn$Linear(n, k), function(x) self$fc(x * cfg$gain))
    quiet_fit(net, mpg ~ wt, mtcars)
  }
  cfg <- list(gain = 1)
  first <- train()
  expected <- expect_no_message(predict(first, mtcars))
  cfg$gain <- 5
  expect_message(expect_equal(predict(first, mtcars), expected), "has changed")
  expect_equal(predict(pt_load(pt_save(first, withr::local_tempfile())), mtcars), expected)
})

test_that("`seed` does not fix what is drawn in the call's own arguments", {
  withr::local_seed(1)
  calls <- alist(
    quiet_fit(mlp, mpg ~ wt, mtcars[sample(32, replace = TRUE), ], seed = 1),
    quiet_fit(mlp, mpg ~ wt, mtcars, weights = rexp(32), seed = 1),
    quiet_fit(mlp, mpg ~ wt, mtcars, validation = sample(32, 4), seed = 1)
  )
  for (call in calls) {
    losses <- vapply(1:2, function(i) eval(call)$history$loss[[3]], 0)
    expect_false(losses[[1]] == losses[[2]], label = deparse1(call))
  }
})
