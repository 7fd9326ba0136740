example_path <- function(name) system.file("examples", name, package = "retorch", mustWork = TRUE)

# Runs an example, and returns its variables with what it printed.
run_example <- function(name) {
  result <- new.env(parent = globalenv())
  result$printed <- utils::capture.output(source(example_path(name), result))
  result
}

test_that("no example needs an L", {
  for (name in dir(system.file("examples", package = "retorch"))) {
    tokens <- utils::getParseData(parse(example_path(name), keep.source = TRUE))
    expect_no_match(tokens$text[tokens$token == "NUM_CONST"], "L$")
  }
})

test_that("the penguins are classified", {
  skip_if(getRversion() < "4.5", "datasets::penguins came with R 4.5")
  result <- run_example("penguins.R")
  expect_gte(result$accuracy, 0.95)
  expect_match(result$printed[[1]], pt_device(), fixed = TRUE)
})

test_that("a tensor is moved and comes back", {
  result <- run_example("transfer.R")
  expect_identical(c(pt_device_of(result$on_device), pt_device_of(result$back)), c(pt_device(), "cpu"))
  expect_identical(as.array(result$back), as.array(result$x))
})

test_that("the inverse is solve()'s", {
  result <- run_example("inverse.R")
  expect_equal(as.array(result$inverse), solve(result$m), tolerance = tolerance_of(1e-10))
})

test_that("gradients by hand give Python's loss", {
  result <- run_example("gradients-by-hand.R")
  expect_identical(result$loss, test_module("by_hand")$final_loss(pt_device()))
  expect_lt(result$loss, 1)
})

test_that("SGD lowers the loss, which is plotted", {
  path <- withr::local_tempfile(fileext = ".pdf")
  result <- withr::with_pdf(path, run_example("sequential.R"), compress = FALSE, useKerning = FALSE)
  expect_lt(result$losses[[500]], result$losses[[1]] / 4)
  expect_true(any(grepl("Mean squared error", readLines(path, warn = FALSE), useBytes = TRUE)))
})

test_that("state dicts are printed, and resume exactly", {
  result <- run_example("state-dicts.R")
  expect_true(result$resumed_exactly)
  expect_contains(result$printed, c("$weight", "$`0`$exp_avg"))
})

test_that("the mismatch is shown and cured", {
  result <- run_example("mismatch.R")
  expect_match(result$printed[[1]], "The model is on .* but `x` is on cpu")
  expect_identical(dim(result$y), c(3L, 2L))
})

test_that("inversion is timed in base R and on each device", {
  skip_if_not_installed("ggplot2")
  withr::local_options(sizes = c(8, 16))
  withr::local_pdf(NULL)
  timings <- run_example("inverse-timing.R")$timings
  expect_identical(timings$where, rep(c("base R", pt_devices()$device), 2))
  expect_true(all(timings$seconds > 0))
})

has_module <- function(name) is.character(pt_device("cpu")) && reticulate::py_module_available(name)

test_that("the digits are read", {
  skip_if(is_simulated() || !has_module("sklearn"))
  expect_gte(suppressMessages(run_example("digits.R"))$accuracy, 0.96)
})

test_that("sentence embeddings are Python's, and a classifier learns from them", {
  skip_if(is_simulated() || !has_module("transformers"))
  skip_on_cran()
  name <- "sentence-transformers/all-MiniLM-L6-v2"
  config <- try(pt_import("transformers")$AutoConfig$from_pretrained(name), silent = TRUE)
  skip_if(inherits(config, "try-error"), "the model hub is out of reach")
  result <- suppressMessages(run_example("sentences.R"))
  expected <- test_module("plain_training")$embeddings(name, result$text)
  expect_equal(result$embeddings, as.array(expected), tolerance = 1e-5)
  expect_identical(as.character(result$predicted), c("cooking", "statistics", "weather"))
})
