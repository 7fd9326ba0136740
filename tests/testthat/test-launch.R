# 129 training rows leave a last batch of one row, and so one rank with none.
team_fit <- quote(function(epochs, ...) {
  net <- pt_module(inherit = nn$Linear, forward = function(x) super$forward(x$tanh()))
  pt_fit(
    net, scale(iris[1:4]), iris$Species,
    epochs = epochs, validation = 0.14, metrics = "accuracy", optimizer = "sgd", lr = 0.1, seed = 1, device = "cpu", ...
  )
})

expect_like_one_process <- function(folder) {
  alone <- eval(team_fit)(4, verbose = FALSE)
  for (rank in 0:1) {
    fit <- readRDS(file.path(folder, rank))
    testthat::expect_equal(weights_of(fit$model), weights_of(alone$model), tolerance = 1e-5)
    testthat::expect_equal(fit$history, alone$history, tolerance = 1e-5)
  }
}

weighted_history <- quote({
  loss <- pt_module(
    initialize = function() self$gain <- nn$Parameter(pt_ones(1)),
    forward = function(output, target) nn$functional$cross_entropy(output * self$gain, target, reduction = "none")
  )
  suppressMessages(pt_fit(
    nn$Linear, Species ~ ., iris,
    loss = loss, weights = 1:150, metrics = list("auc", rows = function(output, target) length(target)),
    validation = 0.14, epochs = 3, optimizer = "sgd", lr = 0.1, seed = 1, device = "cpu", verbose = FALSE
  ))$history
})

meddled <- quote({
  train <- function(x, ...) pt_fit(nn$Linear, x, iris$Species, epochs = 3, device = "cpu", verbose = FALSE, ...)
  meddle <- function(state) {
    state$optimizer$param_groups[[1]]$lr <- 0.5
    state$model$bias$data$zero_()
  }
  fit <- train(scale(iris[1:4]), callbacks = meddle)
  refusal <- tryCatch(train(scale(iris[1:4]) + fit$rank), retorch_error_argument = conditionMessage)
  list(predict(fit, iris[1:4], "raw"), refusal)
})

streamed <- quote({
  train <- function(epochs, last = 1, ...) {
    batch <- function(rows) list(x = cbind(rows / 8 + rnorm(1)), y = cbind(ifelse(rows == 8, last, 0)))
    data <- pt_dataset(length = 8, batch = batch)
    suppressWarnings(pt_fit(nn$Linear, data, epochs = epochs, seed = 1, device = "cpu", verbose = FALSE, ...))$history
  }
  place <- file.path(folder, "streamed")
  train(1, checkpoint = place)
  spoil <- function(state) unlink(place, recursive = TRUE)
  list(
    resumed = train(2, checkpoint = place),
    refusal = tryCatch(train(3, last = 1 + fit$rank, checkpoint = place), retorch_error_file = conditionMessage),
    unsaved = train(4, checkpoint = place, callbacks = spoil), whole = train(4)
  )
})

# Steps that span batches and ranks. The last batch has one row, and so one rank has none.
spanning <- quote({
  cars <- transform(mtcars[-1, ], status = 1)
  train <- function(model, formula, ...) {
    fit <- suppressMessages(suppressWarnings(pt_fit(model, formula, cars, seed = 1, device = "cpu", ...)))
    c(predict(fit, cars, "raw"), utils::tail(fit$history$loss, 1))
  }
  net <- function(n, k) nn$Sequential(nn$Linear(n, 3), nn$Tanh(), nn$Linear(3, k))
  in_steps <- function(...) train(net, ..., optimizer = "sgd", lr = 0.1, epochs = 2, batch_size = 5, accumulate = 4)
  list(
    solved = train(nn$Linear, mpg ~ wt + hp), accumulated = in_steps(factor(am) ~ wt, clip = 0.5),
    cox = in_steps(cbind(qsec, status) ~ wt, loss = "cox"),
    solved_cox = train(nn$Linear, cbind(qsec, status) ~ wt + hp, loss = "cox"),
    stopped = in_steps(mpg ~ wt, callbacks = list(batch = function(state) if (state$batch == 2) "stop"))
  )
})

chunked <- quote({
  chunk <- function(i) if (i <= 3) iris[as.integer(iris$Species) == i, ]
  suppressMessages(pt_fit(
    nn$Linear, Species ~ ., chunk,
    validation = 0.14, epochs = 3, optimizer = "sgd", lr = 0.1, seed = 1, device = "cpu", verbose = FALSE
  ))$history
})

# Starting the ranks takes most of the time, so the next seven tests share one job.
shared <- file.path(withr::local_tempdir(), "a b; $HOME")
shared_script <- local_script(bquote({
  folder <- commandArgs(trailingOnly = TRUE)
  for (epochs in c(2, 4)) fit <- (.(team_fit))(epochs, checkpoint = folder)
  saveRDS(fit, file.path(folder, fit$rank))
  saveRDS(.(weighted_history), file.path(folder, paste0("weighted", fit$rank)))
  saveRDS(.(meddled), file.path(folder, paste0("meddled", fit$rank)))
  saveRDS(.(streamed), file.path(folder, paste0("streamed", fit$rank)))
  saveRDS(.(spanning), file.path(folder, paste0("spanning", fit$rank)))
  saveRDS(.(chunked), file.path(folder, paste0("chunked", fit$rank)))
  saveRDS(ps::ps_connections(), file.path(folder, paste0("sockets", fit$rank)))
}))
shared_output <- pt_launch(shared_script, 2, args = shared, verbose = FALSE, timeout = 300)

shared_result <- function(name, rank) readRDS(file.path(shared, paste0(name, rank)))

test_that("two ranks give the weights of one process, also when resumed", {
  expect_length(grep("Training on cpu, with 2 processes", shared_output), 2)
  expect_like_one_process(shared)
})

test_that("weights, a loss's own parameter and metrics of the whole epoch are those of one process", {
  for (rank in 0:1) expect_equal(shared_result("weighted", rank), eval(weighted_history), tolerance = 1e-5)
})

test_that("a solved fit, accumulated batches and Cox's risk sets are those of one process", {
  alone <- eval(spanning)
  for (rank in 0:1) expect_equal(shared_result("spanning", rank), alone, tolerance = 1e-4)
})

test_that("ranks share the rows of chunks", {
  for (rank in 0:1) expect_equal(shared_result("chunked", rank), eval(chunked), tolerance = 1e-5)
})

test_that("ranks follow a callback, and refuse different data", {
  expect_identical(shared_result("meddled", 0), shared_result("meddled", 1))
  expect_match(shared_result("meddled", 0)[[2]], "different data")
})

test_that("ranks resume a data set, refuse it if one of them has another, and outlive a lost folder", {
  for (rank in 0:1) {
    seen <- shared_result("streamed", rank)
    expect_identical(list(seen$resumed, seen$unsaved), list(seen$whole[1:2, ], seen$whole))
    expect_match(seen$refusal, "another set of training rows")
  }
})

test_that("the ranks listen on loopback alone", {
  sockets <- rbind(shared_result("sockets", 0), shared_result("sockets", 1))
  addresses <- sockets$laddr[sockets$state %in% "CONN_LISTEN"]
  expect_gte(length(addresses), 3)
  expect_in(addresses, c("127.0.0.1", "::1"))
})

test_that("two nodes give the weights of one process too", {
  folder <- withr::local_tempdir()
  script <- local_script(bquote({
    fit <- (.(team_fit))(4)
    saveRDS(fit, file.path(.(folder), fit$rank))
  }))
  port <- pt_import("retorch.training.distributed.launcher")$free_port()
  node <- function(script, port, rank) {
    retorch::pt_launch(script, 1, 2, rank, master_port = port, timeout = 300, verbose = FALSE)
  }
  other <- callr::r_bg(node, list(script, port, 1))
  withr::defer(other$kill_tree())
  node(script, port, 0)
  other$wait()
  expect_like_one_process(folder)
})

test_that("a failing rank ends the job with its error, and leaves no process", {
  folder <- withr::local_tempdir()
  script <- local_script(bquote({
    file.create(file.path(.(folder), Sys.getpid()))
    loss <- function(output, target) {
      if (Sys.getenv("RANK") == "1") rlang::abort("my own words", "mine")
      nn$functional$cross_entropy(output, target)
    }
    (.(team_fit))(4, loss = loss)
  }))
  error <- expect_error(pt_launch(script, 2, verbose = FALSE, timeout = 300), class = "retorch_error_rank_failed")
  expect_match(conditionMessage(error), "Rank 1 failed: my own words")
  expect_contains(error$rank_class, "mine")
  expect_identical(as.integer(dir(folder)) %in% ps::ps_pids(), c(FALSE, FALSE))
})

test_that("bad arguments start nothing", {
  script <- local_script(quote(1))
  expect_error(pt_launch(tempfile()), class = "retorch_error_file")
  for (call in alist(pt_launch(script, 0), pt_launch(script, node_rank = 1), pt_launch(script, args = NA))) {
    expect_error(eval(call), class = "retorch_error_argument")
  }
})

test_that("a rank that never calls pt_fit() ends the job", {
  script <- local_script(quote(if (Sys.getenv("RANK") == "0") pt_fit(nn$Linear, diag(2), 1:2 / 2, device = "cpu")))
  expect_error(
    pt_launch(script, 2, timeout = 300, verbose = FALSE), "Rank 1.*without",
    class = "retorch_error_rank_failed"
  )
})

test_that("output keeps its bytes and its last line, and the time limit holds beside what a rank leaves running", {
  skip_on_os("windows")
  script <- withr::local_tempfile(lines = c('cat("caf\\xe9\\nlast")', 'system("sleep 100 &")'))
  expect_identical(lapply(pt_launch(script, 1, verbose = FALSE), charToRaw), lapply(c("caf\xe9", "last"), charToRaw))
  cat("Sys.sleep(100)\n", file = script, append = TRUE)
  seconds <- system.time(expect_error(pt_launch(script, 1, timeout = 1, verbose = FALSE), "within `timeout`"))
  expect_lt(seconds[["elapsed"]], 50)
})
