skip_without_onnx <- function() {
  pt_device("cpu")
  for (name in c("onnx", "onnxscript", "onnxruntime")) {
    testthat::skip_if_not(reticulate::py_module_available(name), paste("needs", name))
  }
}

local_export <- function(x, ..., ending = ".pt2", env = parent.frame()) {
  pt_export(x, withr::local_tempfile(fileext = ending, .local_envir = env), ...)
}

# In a Python process that cannot import retorch.
run_elsewhere <- function(path, matrix) {
  rows <- withr::local_tempfile(lines = jsonlite::toJSON(matrix, digits = NA, na = "null"))
  arguments <- c("-I", testthat::test_path("python", "run_exported.py"), path)
  jsonlite::fromJSON(processx::run(reticulate::py_exe(), arguments, stdin = rows)$stdout, simplifyDataFrame = FALSE)
}

run_here <- function(path, ..., dtype = NULL) {
  inputs <- lapply(list(...), pt_tensor, dtype = dtype, device = "cpu")
  result <- do.call(torch$export$load(path)$module(), inputs)
  plain <- function(x) if (x$dim() == 1) as.vector(x) else as.array(x)
  if (is.list(result)) lapply(result, plain) else plain(result)
}

expect_exported_like_predict <- function(fit, data, ..., type = NULL) {
  got <- run_here(local_export(fit, ...), model.matrix(fit, data))
  testthat::expect_equal(got, unname(predict(fit, data, type = type)), tolerance = 1e-5)
}

in_r <- function(forward) pt_module("Net", initialize = function() self$layer <- nn$Linear(4, 2), forward = forward)()

cars <- transform(mtcars, cyl = factor(cyl), am = factor(am, labels = c("automatic", "manual")))

test_that("a fit gives predict()'s results in a Python without retorch, from either kind of file", {
  fit <- quiet_fit(two_heads, mpg + am ~ cyl + wt + log(hp), cars, seed = 1)
  new <- transform(cars, wt = replace(wt, 2, NA))
  expected <- lapply(predict(fit, new, type = "prob"), unname)
  for (ending in c(".pt2", ".onnx")) {
    if (ending == ".onnx") skip_without_onnx()
    expect_silent(path <- local_export(fit, ending = ending))
    content <- readBin(path, "raw", file.size(path))
    for (folder in c(system.file(package = "retorch"), dirname(torch$`__file__`))) {
      expect_length(grepRaw(folder, content, fixed = TRUE), 0)
    }
    got <- run_elsewhere(path, model.matrix(fit, new))
    expect_equal(got$all, list(expected$mpg, expected$am), tolerance = 1e-5)
    expect_equal(got$first, list(expected$mpg[1], expected$am[1, , drop = FALSE]), tolerance = 1e-5)
    expect_identical(got$about$columns, c("cyl4", "cyl6", "cyl8", "wt", "log(hp)"))
    expect_identical(got$about$levels, list(cyl = c("4", "6", "8")))
    expect_identical(got$about$outputs[[2]], list(name = "am", type = "prob", columns = c("automatic", "manual")))
  }
})

test_that("a fit of pt_mlp() takes level codes, and predicts rows with missing values", {
  skip_without_onnx()
  data <- transform(cars, wt = replace(wt, 2, NA), cyl = replace(cyl, 3, NA))
  fit <- quiet_fit(pt_mlp(hidden_units = 8, members = 2), am ~ cyl + wt + factor(gear), data, seed = 1)
  matrix <- model.matrix(fit, data)
  got <- run_elsewhere(local_export(fit, ending = ".onnx"), matrix)
  expect_equal(got$all[1, , ], unname(predict(fit, data, type = "prob")), tolerance = 1e-5)
  expect_false(anyNA(got$all))
  expect_identical(got$about$columns, c("cyl", "wt", "factor(gear)"))
  expect_identical(got$about$levels$cyl[matrix[, "cyl"]], as.character(data$cyl))
})

test_that("each kind of outcome keeps its link", {
  expect_exported_like_predict(quiet_fit(mlp, Species ~ ., iris, seed = 1), iris, type = "prob")
  counts <- quiet_fit(mlp, carb ~ wt + offset(log(hp)), cars, loss = "poisson", seed = 1)
  expect_exported_like_predict(counts, cars, example = cars[1, ])
  quantiles <- quiet_fit(mlp, mpg ~ wt, cars, loss = "quantile", quantiles = c(0.45, 0.5, 0.55), seed = 1)
  expect_exported_like_predict(quantiles, cars)
  skip_if_not_installed("survival")
  expect_exported_like_predict(quiet_fit(mlp, survival::Surv(mpg, vs) ~ wt + cyl, cars, seed = 1), cars)
})

test_that("a fit of arrays is exported, with an example if its shape is not known", {
  withr::local_seed(1)
  tokens <- matrix(sample(0:9, 60, replace = TRUE), 20)
  fit <- quiet_fit(nn$Sequential(nn$Embedding(10, 2), nn$Flatten(), nn$Linear(6, 1)), tokens, rnorm(20), seed = 1)
  expect_error(local_export(fit), "`example`", class = "retorch_error_argument")
  expect_exported_like_predict(fit, tokens, example = tokens)
})

test_that("a fit of a recipe or of a sparse matrix is exported", {
  skip_if_not_installed("recipes")
  skip_if_not_installed("Matrix")
  withr::local_seed(1)
  recipe <- recipes::step_pca(recipes::recipe(mpg ~ ., mtcars), recipes::all_predictors(), num_comp = 2)
  expect_exported_like_predict(quiet_fit(mlp, recipe, data = mtcars, seed = 1), mtcars)
  sparse <- Matrix::rsparsematrix(30, 5, 0.3)
  expect_exported_like_predict(quiet_fit(mlp, sparse, rnorm(30), seed = 1), sparse, example = sparse)
})

test_that("times that float32 cannot tell apart go in float64", {
  data <- data.frame(when = as.POSIXct("2024-01-01", "UTC") + 1:40, y = 1:40 + 0.5)
  fit <- quiet_fit(mlp, y ~ when, data, seed = 1)
  expect_message(path <- local_export(fit), "float64.*`when`")
  expect_equal(run_here(path, model.matrix(fit, data), dtype = "float64"), predict(fit, data), tolerance = 1e-6)
  expect_error(local_export(fit, dtype = "float32"), "`when`", class = "retorch_error_export")
})

test_that("a module written in R takes any number of rows, even if it counts them", {
  pt_seed(1)
  x <- flowers()
  nets <- list(
    in_r(function(x) nn$functional$dropout(self$layer(x), training = self$training)[, 1] * 2),
    in_r(function(x) cbind(self$layer(x$view(nrow(x), -1)), x[, 3]^2))
  )
  for (net in nets) {
    path <- local_export(net, example = x[1:3, ])
    expect_true(net$training)
    expected <- as.matrix(as.array(net$eval()(pt_tensor(x, like = net))))
    expect_equal(c(run_here(path, x)), c(expected), tolerance = 1e-5)
    expect_equal(c(run_here(path, x[1, , drop = FALSE])), expected[1, ], tolerance = 1e-5)
  }
})

test_that("a module may have several inputs and outputs", {
  net <- in_r(function(a, b) list(sum = a + b, difference = a - b))
  path <- local_export(net, example = list(a = matrix(1, 2, 4), b = matrix(2, 2, 4)))
  expect_equal(run_here(path, diag(4), 3 * diag(4)), list(4 * diag(4), -2 * diag(4)))
})

test_that("a model that a file would freeze is refused, and the earlier file stays", {
  withr::local_seed(1)
  folder <- withr::local_tempdir()
  path <- file.path(folder, "model.pt2")
  writeLines("earlier", path)
  reason <- function(forward) {
    expect_error(pt_export(in_r(forward), path, flowers()), class = "retorch_error_export")$reason
  }
  expect_identical(reason(function(x) if (x$sum()$item() > 0) x else -x), "value_read")
  expect_identical(reason(function(x) if (nrow(x) > 1000) x else -x), "varying")
  expect_identical(reason(function(x) if (nrow(x) == 1) x else -x), "mismatch")
  expect_identical(reason(function(x) x + rnorm(1)), "mismatch")
  expect_identical(readLines(path), "earlier")
  expect_identical(dir(folder, all.files = TRUE, no.. = TRUE), "model.pt2")
})

test_that("the model of a fit alone is exported with a reminder", {
  expect_message(local_export(quiet_fit(mlp, mpg ~ wt, cars, seed = 1)$model), "export the fit itself")
})

test_that("what cannot be exported is refused by name", {
  path <- withr::local_tempfile(fileext = ".onnx")
  expect_error(pt_save(nn$Linear(1, 1), path), "pt_export", class = "retorch_error_argument")
  expect_error(pt_export(1, path), "a fit or a module", class = "retorch_error_argument")
  expect_error(pt_export(nn$Linear(1, 1), tempfile(fileext = ".pt")), "pt_save", class = "retorch_error_argument")
  expect_error(local_export(nn$ReLU()), "`example`", class = "retorch_error_argument")
  two <- quiet_fit(in_r(function(a, b) self$layer(a + b)[, 1]), list(a = flowers(), b = flowers()), iris[[1]], seed = 1)
  expect_error(pt_export(two, path), "example", class = "retorch_error_argument")
  expect_false(file.exists(path))
})

test_that("a missing Python package comes with the command that installs it", {
  onnx <- pt_import("retorch.exporting.formats")$Onnx
  before <- onnx$PACKAGES
  withr::defer(onnx$PACKAGES <- before)
  onnx$PACKAGES <- list("absent_package")
  error <- expect_error(local_export(nn$Linear(1, 1), ending = ".onnx"), class = "retorch_error_setup")
  expect_match(hints_of(error)[[1]], "(install|py_require).*absent_package")
})

test_that("model.matrix() is that of stats, with a row for each row", {
  data <- transform(cars, gear = ordered(gear), wt = replace(wt, 2, NA))
  data$pair <- unname(as.matrix(mtcars[c("drat", "qsec")]))
  formula <- mpg ~ cyl + gear + pair + poly(hp, 2) + wt * am + factor(vs)
  fit <- quiet_fit(mlp, formula, data[-2, ], seed = 1)
  got <- model.matrix(fit, data)
  expected <- model.matrix(update(formula, . ~ . - 1), data[-2, ])
  expect_equal(got[-2, ], `rownames<-`(expected[, ], NULL))
  expect_true(all(is.na(got[2, ])))
  expect_error(model.matrix(fit), "`new_data`", class = "retorch_error_argument")
})

test_that("model.matrix() has distinct names, the offset, and the columns of a matrix in their order", {
  data <- transform(cars, cyl4 = hp)
  fit <- quiet_fit(mlp, mpg ~ cyl + cyl4 + offset(wt), data, seed = 1)
  expect_identical(colnames(model.matrix(fit, data[0, ])), c("cyl4", "cyl6", "cyl8", "cyl4.1", "(offset)"))
  expect_identical(model.matrix(fit, data)[, "(offset)"], data$wt)
  expect_identical(model.matrix(quiet_fit(mlp, flowers(), iris$Species, seed = 1), flowers()[, 4:1]), flowers())
})

test_that("a fit of several inputs takes each in its own dtype, under its name", {
  net <- pt_module(
    "Several",
    initialize = function() {
      self$words <- nn$Embedding(9, 2)
      self$groups <- nn$Embedding(3, 2)
      self$steps <- nn$Conv1d(2, 2, 3)
    },
    forward = function(ids, mask, group, x) {
      (self$words(ids) * mask$unsqueeze(-1))$sum(dim = 1) + self$groups(group) + self$steps(x)$squeeze(-1)
    }
  )
  x <- list(
    ids = matrix(rep(1:8, 5), 10), mask = matrix(1:40 %% 3 > 0, 10), group = factor(rep_len(c("p", "q", "r"), 10)),
    x = array(sin(1:60) * rep(c(1, 1000), each = 10), c(10, 2, 3))
  )
  fit <- quiet_fit(net(), x, factor(rep(c("a", "b"), 5)), standardise = TRUE, seed = 1)
  x$x[2, 1, 1] <- NA
  expected <- unname(predict(fit, x, type = "prob"))
  given <- unname(Map(
    function(part, dtype) pt_tensor(part, dtype = dtype, device = "cpu"),
    replace(x, "group", list(as.integer(x$group) - 1L)), c("int64", "bool", "int64", "float32")
  ))
  got <- do.call(torch$export$load(local_export(fit, example = x))$module(), given)
  expect_equal(as.array(got), expected, tolerance = 1e-5)
  skip_without_onnx()
  path <- local_export(fit, example = x, ending = ".onnx")
  session <- reticulate::import("onnxruntime")$InferenceSession(path)
  expect_identical(vapply(session$get_inputs(), function(input) input$name, ""), names(x))
  about <- jsonlite::fromJSON(session$get_modelmeta()$custom_metadata_map$retorch)$inputs
  expect_identical(about$dtype, c("int64", "bool", "int64", "float32"))
  expect_identical(list(about$name, about$levels[[3]], about$shape[[4]]), list(names(x), c("p", "q", "r"), 2:3))
})

test_that("quantiles of several outcomes are an output for each", {
  fit <- quiet_fit(mlp, mpg + hp ~ wt, cars, loss = "quantile", seed = 1)
  got <- run_elsewhere(local_export(fit), model.matrix(fit, cars))
  expect_equal(list(got$all[1, , ], got$all[2, , ]), unname(lapply(predict(fit, cars), unname)), tolerance = 1e-5)
  expect_identical(vapply(got$about$outputs, `[[`, "", "name"), c("mpg", "hp"))
})
