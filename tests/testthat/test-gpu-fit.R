test_that("a real out-of-memory splits the batch", {
  skip_without_gpu()
  seen <- in_fresh_r(function() {
    x <- matrix(sin(1:16384), 4096)
    train <- function() {
      wide <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 2^16), nn$ReLU(), nn$Linear(2^16, outputs))
      pt_fit(wide, x, x[, 1], batch_size = 4096, epochs = 3, optimizer = "sgd", lr = 1e-6, seed = 1, verbose = FALSE)
    }
    whole <- train()$history
    pt_gc()
    torch$cuda$set_per_process_memory_fraction(1.5 * 2^30 / pt_devices()$total_bytes[[1]])
    said <- utils::capture.output(split <- train()$history, type = "message")
    list(whole = whole, split = split, said = said)
  })
  expect_match(seen$said[[1]], "Out of memory on cuda:0")
  expect_equal(seen$split, seen$whole, tolerance = 1e-4)
})

test_that("dropout on the card resumes where it was", {
  skip_without_gpu()
  folder <- withr::local_tempdir()
  net <- function(inputs, outputs) nn$Sequential(nn$Dropout(0.5), nn$Linear(inputs, outputs))
  history <- function(...) quiet_fit(net, flowers(), iris$Species, seed = 1, precision = "float16", ...)$history
  history(epochs = 2, checkpoint = folder)
  expect_equal(history(epochs = 4, checkpoint = folder), history(epochs = 4))
})

test_that("a launched fit on the cards goes through NCCL", {
  skip_without_gpu()
  path <- withr::local_tempfile()
  train <- quote(pt_fit(nn$Linear, scale(iris[1:4]), iris$Species, epochs = 3, seed = 1, verbose = FALSE)$history)
  script <- local_script(bquote({
    history <- .(train)
    if (Sys.getenv("RANK") == "0") saveRDS(list(history, torch$distributed$get_backend_config()), .(path))
  }))
  pt_launch(script, timeout = 300, verbose = FALSE)
  expect_equal(readRDS(path), list(eval(train), "cpu:gloo,cuda:nccl"), tolerance = 1e-5)
})
