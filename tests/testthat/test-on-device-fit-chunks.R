chunks_of <- function(data, cuts) {
  pieces <- lapply(split(seq_len(nrow(data)), findInterval(seq_len(nrow(data)), cuts + 1)), function(rows) data[rows, ])
  function(i) if (i <= length(pieces)) pieces[[i]]
}

# So that a few hundred rows are many pieces and blocks.
local_small_pieces <- function(env = parent.frame()) {
  local_mocked_bindings(most_piece_values = function() 900, most_surveyed_rows = function() 12L, .env = env)
  spool <- reticulate::import("retorch.training.data.spool")
  withr::defer(reticulate::py_set_attr(spool, "BLOCK_BYTES", before), env)
  before <- spool$BLOCK_BYTES
  spool$BLOCK_BYTES <- 8000L
}

mixed_rows <- function(count = 300) {
  data <- data.frame(
    x = 1e9 + rnorm(count), k = sample(c(1, 2, 10, 20), count, TRUE), flag = runif(count) < 0.2, one = 1,
    town = sample(c("b", "a", "Z\u00fcrich", "rare"), count, TRUE, c(9, 9, 9, 0.3)), w = rexp(count),
    size = factor(sample(c("S", "L", "M"), count, TRUE), c("S", "M", "L", "XL")),
    day = format(as.Date("2020-01-01") + sample(400, count, TRUE)), class = sample(c("u", "v", "t"), count, TRUE)
  )
  data$y <- data$x - 1e9 + data$k + rnorm(count)
  data$gap <- runif(count)
  for (name in c("x", "town", "y", "gap")) data[[name]][sample(count, 5)] <- NA
  data
}

test_that("a fit from chunks has the columns, levels and scaling of the same rows in memory, however they are cut", {
  pt_device()
  local_small_pieces()
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", "1")))
  terms <- c("x", "factor(k)", "flag", "one", "town", "size", "day", "log(k)", "town:flag", "I(k > 5)", "offset(k)")
  terms <- c(terms, "is.na(gap)", "sqrt(gap)", "splines::ns(w, knots = 1, Boundary.knots = c(0, 3))")
  for (round in 1:10) {
    data <- mixed_rows()
    data <- data[order(data[[sample(names(data), 1)]]), ]
    outcome <- sample(c("y", "class", "cbind(y, k)", "factor(k > 1)"), 1)
    formula <- reformulate(c("x", sample(terms[outcome == "y" | terms != "offset(k)"], 4)), outcome)
    settings <- list(seed = round, weights = sample(list(NULL, "w"), 1)[[1]], validation = sample(c(0, 0.2), 1))
    fit_of <- function(data) suppressMessages(do.call(standing_fit, c(list(mlp, formula, data), settings)))
    whole <- fit_of(data)
    cut <- fit_of(chunks_of(data, sort(sample(299, sample(c(1, 5, 25), 1)))))
    label <- deparse1(formula)
    learnt <- c("types", "term_types", "width")
    expect_identical(cut$frame[learnt], whole$frame[learnt], label)
    expect_identical(cut$targets, whole$targets, label)
    expect_equal(cut[c("scalings", "outcomes")], whole[c("scalings", "outcomes")], tolerance = 1e-7, label = label)
    expect_equal(cut$history, whole$history, tolerance = 1e-4, label = label)
    expect_equal(nobs(cut), nobs(whole))
    new <- function(fit, data) predict(fit, data, "raw", unseen = "na")
    expect_equal(new(cut, chunks_of(data, c(1, 100))), new(whole, data), tolerance = 1e-5, label = label)
  }
})

test_that("chunks that fit in one block give the very fit of the data frame", {
  for (model in list(mlp, pt_mlp(8, members = 2))) {
    fit_of <- function(data) quiet_fit(model, Species ~ poly(Sepal.Length, 2) + Petal.Width, data, seed = 1)
    cut <- fit_of(chunks_of(iris, c(50, 100)))
    expect_equal(cut$history, fit_of(iris)$history, tolerance = 1e-5)
    expect_identical(predict(cut, chunks_of(iris, c(3, 70))), predict(cut, iris))
    expect_equal(predict(cut, chunks_of(iris, c(1, 70)), "prob"), predict(cut, iris, "prob"), tolerance = 1e-6)
  }
  expect_error(fitted(cut), "not in memory", class = "retorch_error_argument")
})

test_that("sorted chunks train as well as shuffled rows, and a linear model is lm()'s", {
  pt_device()
  local_small_pieces()
  sales <- withr::with_seed(1, data.frame(month = rep(1:4, each = 500), x = rnorm(2000), noise = rnorm(2000)))
  sales$y <- with(sales, x + c(0, 6, -3, 3)[month] + noise)
  by_month <- chunks_of(sales, 500 * 1:3)
  error_of <- function(data) {
    fit <- quiet_fit(mlp, y ~ x + factor(month), data, epochs = 4, seed = 1)
    sqrt(mean((predict(fit, sales) - sales$y)^2))
  }
  expect_lt(error_of(by_month), 1.05 * error_of(sales))
  line <- pt_fit(nn$Linear, y ~ x + month, by_month, verbose = FALSE)
  expect_equal(coef(line), coef(lm(y ~ x + month, sales)), tolerance = 1e-3)
  expect_length(dir(tempdir(), "^rows-"), 0)
})

test_that("a fit from chunks validates on chunks, trains further and resumes", {
  pt_device()
  local_small_pieces()
  data <- withr::with_seed(1, na.omit(mixed_rows()))
  train <- function(data, ...) quiet_fit(mlp, y ~ x + size, data, weights = w, seed = 1, ...)
  expect_equal(
    train(data, validation = chunks_of(data[1:200, ], 60))$history, train(data, validation = data[1:200, ])$history,
    tolerance = 1e-5
  )
  folder <- withr::local_tempdir()
  train(chunks_of(data, 100), validation = 0.2, epochs = 1, checkpoint = folder)
  resumed <- train(chunks_of(data, c(7, 200)), validation = 0.2, checkpoint = folder)
  expect_equal(resumed$history, train(chunks_of(data, 100), validation = 0.2)$history, tolerance = 1e-6)
  further <- expect_no_message(standing_fit(resumed, chunks_of(data, 50)))
  expect_equal(further$history$valid_loss, resumed$history$valid_loss[[3]], tolerance = 1e-5)
  data$y[[250]] <- 0
  expect_error(train(chunks_of(data, 100), validation = 0.2, checkpoint = folder), class = "retorch_error_file")
})

test_that("a chunk may be empty, all NA, or have its columns in another order and its own levels", {
  cars <- transform(mtcars, gear = factor(gear), day = as.Date("2020-01-01") + 1:32)
  blank <- transform(cars[1:2, ], gear = NA, day = NA)
  pieces <- list(cars[0, ], blank, droplevels(cars[cars$gear == 3, ]), droplevels(rev(cars[cars$gear != 3, ])))
  chunks <- function(i) if (i <= 4) pieces[[i]]
  expect_message(fit <- exact_fit(mpg ~ gear + day, chunks), "Dropped 2 rows")
  expect_equal(coef(fit), coef(lm(mpg ~ gear + day, cars)), tolerance = 1e-4)
  net <- quiet_fit(pt_mlp(4, members = 2), mpg ~ gear + day, chunks)
  expect_identical(list(nobs(net), net$frame$types$day$kind), list(34, "date"))
  expect_identical(predict(fit, function(i) NULL), double())
  new <- transform(cars, gear = rep(c("6", "4"), each = 16))
  expect_equal(predict(net, chunks_of(new, 16), "members"), predict(net, new, "members"), tolerance = 1e-6)
  expect_error(predict(net, chunks_of(new[1:16, ], 8)), "did not see any", class = "retorch_error_argument")
  expect_error(weights(net), "not in memory", class = "retorch_error_argument")
})

test_that("a factor that each chunk makes anew has the levels of the whole", {
  cars <- mtcars[order(-mtcars$carb), ]
  with_carb <- function(make) function(i) if (i <= 4) transform(cars[1:8 + 8 * (i - 1), ], carb = make(carb * 5, i))
  levels_of <- function(make) standing_fit(mlp, mpg ~ carb, with_carb(make))$frame$types$carb$levels
  all <- levels(factor(cars$carb * 5))
  expect_identical(levels_of(function(x, i) factor(x)), all)
  expect_identical(levels_of(function(x, i) if (i == 4) ordered(x, rev(all)) else ordered(x)), rev(all))
  expect_error(levels_of(function(x, i) ordered(x)), "order of all", class = "retorch_error_dtype")
})

test_that("rows that were chosen stay held out when a fit goes on with chunks, or from them", {
  whole <- chunks_of(mtcars, 16)
  for (pair in list(list(whole, whole), list(mtcars, whole), list(whole, mtcars))) {
    fit <- quiet_fit(mlp, mpg ~ wt, pair[[1]], validation = 25:32)
    further <- suppressMessages(standing_fit(fit, pair[[2]]))
    expect_equal(further$history$valid_loss, fit$history$valid_loss[[3]], tolerance = 1e-5)
  }
  expect_message(standing_fit(fit, chunks_of(mtcars[1:20, ], 9)), "none are held out")
})

test_that("chunks that cannot make one table are refused", {
  refused <- function(text, second, formula = mpg ~ wt, ...) {
    chunks <- function(i) if (i <= 2) list(mtcars, second)[[i]]
    expect_error(quiet_fit(mlp, formula, chunks, ...), text, class = "retorch_error", fixed = TRUE)
  }
  refused("`data[33:64, ]` has no column `wt`", mtcars["mpg"])
  refused("`wt` holds numbers at first, and text from row 33", transform(mtcars, wt = "n/a"))
  refused("`data(2)` must be a data frame", 1:3)
  refused("all its `levels`", mtcars[mtcars$cyl > 4, ], mpg ~ relevel(factor(cyl), "4"))
  refused("name of a column", mtcars, weights = hp / 2)
  refused("Survival times", mtcars, survival::Surv(mpg, am) ~ wt)
  refused("over 5,000 different values", data.frame(mpg = 1, wt = 1:6000), mpg ~ factor(wt))
  local_small_pieces()
  learning <- c(mpg ~ poly(wt, 2), mpg ~ splines::ns(wt, 2), mpg ~ pmin(wt, quantile(wt, 0.9)), mpg / sum(mpg) ~ wt)
  for (formula in learning) {
    refused("learns from all the rows", mtcars, formula)
  }
  expect_error(quiet_fit(mlp, mpg ~ wt, function(i) NULL), "no rows", class = "retorch_error_argument")
  expect_error(quiet_fit(mlp, mpg ~ wt, function() mtcars), "chunk's number", class = "retorch_error_argument")
  left <- 4
  cursor <- function(i) if ((left <<- left - 1) > 0) mtcars
  expect_error(quiet_fit(mlp, mpg ~ wt, cursor), "read again", class = "retorch_error_argument")
  expect_length(dir(tempdir(), "^rows-"), 0)
})
