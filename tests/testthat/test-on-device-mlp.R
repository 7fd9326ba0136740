small_mlp <- function(...) pt_mlp(hidden_units = 16, layers = 1, ...)

mlp_fit <- function(..., model = small_mlp(), epochs = 4, seed = 1) {
  suppressMessages(pt_fit(model, ..., epochs = epochs, seed = seed, verbose = FALSE), "retorch_message_unconverged")
}

# The outcome is 10 more where `x` is missing, and 5 more in group "b".
gappy <- withr::with_seed(1, {
  rows <- data.frame(x = rnorm(200), group = sample(c("a", "b", "c", NA), 200, TRUE), day = .Date(19000 + 1:200))
  rows$y <- rows$x + 5 * (rows$group %in% "b") + rnorm(200, sd = 0.1)
  transform(rows, y = ifelse(1:200 %% 5 == 0, y - x + 10, y), x = ifelse(1:200 %% 5 == 0, NA, x))
})

test_that("pt_mlp() learns from missing values, and predicts every row", {
  expect_silent(fit <- mlp_fit(y ~ ., gappy, epochs = 12, lr = 0.02))
  expect_lt(sqrt(mean((predict(fit, gappy) - gappy$y)^2)), 0.6)
  new <- data.frame(x = c(0, NA, 0, 0, 1e30), group = c("b", "a", "new", NA, "a"), day = NA)
  expect_silent(predicted <- predict(fit, new))
  expect_true(all(is.finite(predicted)))
  expect_equal(predicted[1:3], c(5, 10, 0), tolerance = 0.2)
  expect_equal(predicted[[3]], predicted[[4]], tolerance = 1e-5)
  expect_identical(is.na(predict(fit, new, unseen = "na")), c(FALSE, FALSE, TRUE, FALSE, FALSE))
  expect_identical(predict(fit, new[0, ]), numeric())
  expect_output(print(fit), "8 members with 1 layer of 16 .*2 numbers .*1 factor embedded \\(3 levels\\).*own fold")
  expect_message(mlp_fit(y ~ ., transform(gappy, y = replace(y, 1:2, NA)), epochs = 1), "Dropped 2 rows")
})

test_that("text of thousands of levels and factor() are one column of codes each", {
  rows <- data.frame(id = paste0("id", rep(1:1200, 2)), k = 1:3, size = ordered(1:4), y = rep(1:1200 %% 2, 2))
  fit <- mlp_fit(y ~ id + factor(k) + size, rows, model = small_mlp(members = 2), validation = 0, batch_size = 600)
  expect_identical(fit$frame$mlp$levels, c(1200L, 3L, 0L))
  expect_gt(cor(predict(fit, rows), rows$y), 0.5)
  expect_null(fit$history$valid_loss)
  new <- data.frame(id = "id1", k = c(2, 9), size = "4")
  expect_identical(unname(prediction_rows(fit, new, "error")$inputs[[1]]), cbind(1, c(2, NaN), 4))
  expect_identical(is.na(predict(fit, new, unseen = "na")), c(FALSE, TRUE))
})

test_that("it stops by itself on noise, since no member is validated on its own training rows", {
  noise <- withr::with_seed(1, matrix(rnorm(600), 60))
  fit <- pt_fit(small_mlp(), noise[, -1], noise[, 1], seed = 1, verbose = FALSE)
  expect_identical(list(fit$ending, nrow(fit$history) - fit$best_epoch), list("patience", 10L))
  expect_gt(min(fit$history$valid_loss), 0.85)
  expect_identical(fit$settings[c("lr", "batch_size")], list(lr = 0.01, batch_size = 32L))
  expect_length(predict(fit, noise[1:2, -1]), 2)
  expect_error(predict(fit, noise), "data frame", class = "retorch_error_argument")
})

test_that("the user's arguments overrule its defaults", {
  fit <- mlp_fit(Species ~ ., iris, lr = 0.05, batch_size = 50, validation = 0.2, metrics = "accuracy", epochs = 5)
  expect_identical(list(nrow(fit$history), fit$settings$lr, fit$settings$batch_size), list(5L, 0.05, 50))
  held <- iris[fit$validation_rows, ]
  chosen <- predict(fit, held, "prob")[cbind(1:30, as.integer(held$Species))]
  expect_equal(fit$history$valid_loss[[fit$best_epoch]], -mean(log(chosen)), tolerance = 1e-4)
  expect_gt(mean(predict(fit, iris) == iris$Species), 0.9)
})

test_that("weights, offsets and other losses mean what they do for any model", {
  rows <- data.frame(x = "same", y = c(100, 400), w = c(3, 1), time = 2)[rep(1:2, 30), ]
  expect_equal(predict(mlp_fit(y ~ x, rows, weights = w), rows[1, ]), 175, tolerance = 0.08)
  counts <- mlp_fit(y ~ x + offset(log(time)), rows, loss = "poisson")
  expect_equal(predict(counts, data.frame(x = "same", time = c(2, 4, NA))), c(250, 500, NA), tolerance = 0.08)
  ends <- predict(quiet_fit(small_mlp(), y ~ x, rows, quantiles = c(0.1, 0.9), seed = 1), rows[1, ])
  expect_equal(as.vector(ends), c(100, 400), tolerance = 0.08)
})

test_that("a fit repeats, resumes, is saved and is trained further", {
  folder <- withr::local_tempdir()
  whole <- mlp_fit(y ~ ., gappy, batch_size = 100, device = "cpu")
  resumed <- function(...) mlp_fit(y ~ ., gappy, batch_size = 100, device = "cpu", checkpoint = folder, ...)
  resumed(epochs = 2)
  expect_identical(resumed()$history, whole$history)
  expect_error(resumed(validation = 0), class = "retorch_error_file")
  expect_identical(predict(unserialize(serialize(whole, NULL)), gappy), predict(whole, gappy))
  pt_save(whole, path <- file.path(folder, "fit.pt"))
  loaded <- pt_load(path, trust = TRUE)
  expect_equal(predict(loaded, gappy), predict(whole, gappy), tolerance = 1e-5)
  expect_silent(further <- mlp_fit(gappy, model = loaded))
  expect_lt(further$history$valid_loss[[1]], whole$history$valid_loss[[4]])
  expect_error(mlp_fit(y ~ x, gappy, model = whole$model), "formula differs", class = "retorch_error_argument")
})

test_that("a sparse matrix gives the fit of its dense twin, and is taken wherever that is", {
  x <- withr::with_seed(1, Matrix::rsparsematrix(120, 24, 0.3, dimnames = list(NULL, paste0("w", 1:24))))
  x[, 2] <- 50 + cos(1:120)
  y <- 1000 + 100 * x[, 1] + 50 * x[, 2] + sin(1:120)
  x[3, 5] <- NA
  expect_silent(fit <- mlp_fit(x, y, epochs = 2))
  expect_equal(predict(fit, x), predict(mlp_fit(as.matrix(x), y, epochs = 2), as.matrix(x)), tolerance = 1e-3)
  expect_lt(sd(predict(fit, x) - y), 3)
  expect_equal(predict(fit, as.matrix(x[, 24:1])), predict(fit, x))
  expect_output(print(fit), "24 numbers")
  expect_error(predict(fit, unname(as.matrix(x))[, 1:3]), "24 columns", class = "retorch_error_shape")
  loaded <- pt_load(pt_save(fit, withr::local_tempfile()))
  expect_equal(predict(loaded, x), predict(fit, x), tolerance = 1e-5)
  further <- mlp_fit(x, y + 500, model = fit, validation = list(x[1:40, ], y[1:40] + 500), epochs = 1)
  expect_lt(sqrt(mean((predict(further, x) - y - 500)^2)), 10)
})

test_that("a sparse matrix of many columns is learnt through a projection", {
  x <- withr::with_seed(1, Matrix::rsparsematrix(100, 600, 0.02) != 0)
  x[c(TRUE, FALSE), 1:20] <- TRUE
  y <- factor(rep(c("a", "b"), 50))
  fit <- mlp_fit(x, y, validation = 0, epochs = 3)
  expect_identical(dim(fit$model$embeddings$get_parameter("0.weight")), c(8L, 2L, 8L, 600L))
  expect_identical(predict(pt_load(pt_save(fit, withr::local_tempfile())), x), y)
})

test_that("intervals are calibrated under weights and offsets, and stay so through a checkpoint and a file", {
  rows <- withr::with_seed(1, data.frame(id = factor(1:25), base = runif(600, 0, 100), y = rexp(600), w = 1))
  rows <- transform(rows, y = y + base, w = ifelse(y > 1, 4, 1))
  fit_for <- function(...) {
    mlp_fit(y ~ id + offset(base), rows, weights = w, loss = "quantile", batch_size = 300, lr = 1e-4, ...)
  }
  below <- function(fit) unname(colSums((rows$y < predict(fit, rows)) * rows$w) / sum(rows$w))
  whole <- fit_for(epochs = 2)
  expect_lt(max(abs(below(whole) - c(0.05, 0.5, 0.95))), 0.025)
  fit_for(epochs = 1, checkpoint = folder <- withr::local_tempdir())
  expect_equal(predict(fit_for(epochs = 2, checkpoint = folder), rows), predict(whole, rows), tolerance = 1e-5)
  loaded <- pt_load(pt_save(whole, withr::local_tempfile()))
  expect_equal(predict(loaded, rows), predict(whole, rows), tolerance = 1e-5)
  rows$y <- rows$base + 3 * (rows$y - rows$base)
  expect_lt(max(abs(below(mlp_fit(rows, model = whole, epochs = 1)) - c(0.05, 0.5, 0.95))), 0.025)
})

test_that("pt_mlp() refuses what it cannot do", {
  refuses <- function(code, text) expect_error(code, text, class = "retorch_error_argument")
  refuses(pt_mlp(dropout = 1), "dropout")
  refuses(pt_mlp(activation = "swoosh"), "activation")
  refuses(pt_mlp(members = 0), "members")
  refuses(pt_mlp(weight_decay = NA), "weight_decay")
  refuses(mlp_fit(pt_dataset(flowers(), iris$Species)), "or a matrix")
  refuses(mlp_fit(~., gappy), "needs an outcome")
  refuses(mlp_fit(y ~ ., gappy, compile = TRUE), "compile")
  refuses(mlp_fit(y ~ ., gappy, standardise = FALSE), "standardise")
  refuses(mlp_fit(Species + Sepal.Length ~ ., iris), "list of outcomes")
  expect_setequal(mlp_activations, names(reticulate::import("retorch.models.tabular")$ACTIVATIONS))
})

test_that("levels that a file's reader has changed are not missing in silence, and a blank is missing", {
  rows <- data.frame(sex = rep(c("F", "M", ""), 20), y = rep(c(5, 0, 2), 20))
  fit <- quiet_fit(pt_mlp(4, members = 2), y ~ sex, rows, epochs = 2)
  for (sex in list(FALSE, " f")) expect_equal(predict(fit, data.frame(sex)), predict(fit, rows[1, ]))
  expect_no_warning(predicted <- predict(fit, data.frame(sex = c("", NA, "X"))))
  expect_equal(predicted[-1], predicted[c(1, 1)])
  expect_warning(quiet_fit(pt_mlp(4, members = 2), sex ~ y, rows, epochs = 1), "blanks")
})

test_that("intervals cover their share when every row comes twice, and too few rows to tell are named", {
  draw <- function(count) transform(data.frame(matrix(rnorm(count * 5), count)), y = X1 + rnorm(count))
  rows <- withr::with_seed(1, lapply(c(200, 2000), draw))
  train <- function(data, ...) quiet_fit(pt_mlp(48, members = 5), y ~ ., data, loss = "quantile", seed = 1, ...)
  band <- predict(train(rbind(rows[[1]], rows[[1]]), epochs = 60), rows[[2]], interval = "prediction")
  expect_lt(abs(mean(rows[[2]]$y > band[, "lwr"] & rows[[2]]$y < band[, "upr"]) - 0.9), 0.06)
  expect_warning(train(rows[[1]][1:30, ]), "need 39 held-out rows", class = "retorch_warning_calibration")
})

test_that("equal rows of a few levels are no copies, and every member learns from each level", {
  rows <- data.frame(level = factor(rep(1:30, 10)), y = rep(sin(1:30), 10))
  fit <- quiet_fit(pt_mlp(16, members = 5), y ~ level, rows, epochs = 30, seed = 1)
  expect_gt(cor(predict(fit, rows), rows$y), 0.95)
})
