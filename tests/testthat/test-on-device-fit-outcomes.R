test_that("an ordered outcome stays ordered, from any form of data", {
  size <- cut(iris[[1]], 3, c("small", "medium", "large"), ordered_result = TRUE)
  x <- flowers()
  fits <- list(
    quiet_fit(mlp, as.data.frame(x), size), quiet_fit(mlp, x, size), quiet_fit(mlp, pt_dataset(x, size)),
    quiet_fit(mlp, pt_dataset(length = 150, batch = function(i) list(x[i, ], size[i]))),
    quiet_fit(mlp, torch$utils$data$DataLoader(pt_dataset(x, size), batch_size = 50))
  )
  for (fit in fits) expect_identical(predict(fit, x)[0], size[0])
})

test_that("logits of batch x time x vocabulary train, also when time and vocabulary are one size", {
  for (time in c(4, 6)) {
    ids <- matrix(withr::with_seed(1, sample(0:5, 20 * time, TRUE)), 20)
    following <- (ids + 1L) %% 6L
    padded <- replace(following, 1:7, -100L)
    fit <- quiet_fit(
      nn$Embedding(6, 6), ids, padded, lr = 0.5, epochs = 15, batch_size = 7, validation = list(ids, padded)
    )
    expect_identical(predict(fit, ids), following)
    probs <- predict(fit, ids, "prob")
    chosen <- probs[cbind(c(row(ids)), c(col(ids)), c(following) + 1)][-(1:7)]
    expect_equal(fit$history$valid_loss[[15]], -mean(log(chosen)), tolerance = 1e-3)
  }
  classes_second <- pt_module(
    initialize = function() self$e <- nn$Embedding(6, 6), forward = function(x) self$e(x)$transpose(1, 2)
  )
  fit <- quiet_fit(classes_second(), ids, following + 0, lr = 0.5, epochs = 15, metrics = "accuracy")
  expect_identical(list(predict(fit, ids), fit$history$accuracy[[15]]), list(following, 1))
  expect_error(quiet_fit(nn$Embedding(6, 6), ids, ids + 1L), "label 6", class = "retorch_error_argument")
})

test_that("a data set of integer labels is a classification, with its class names", {
  module <- python_module(
    "import torch",
    "class Folder(torch.utils.data.Dataset):",
    "    def __init__(self, classes=None):",
    "        if classes: self.classes = list(classes)",
    "    def __len__(self): return 30",
    "    def __getitem__(self, i): return torch.eye(3)[i // 10], i // 10"
  )
  pets <- c("cat", "dog", "eel")
  data <- torch$utils$data
  train <- function(x, ...) quiet_fit(nn$Linear, x, lr = 0.5, epochs = 6, ...)
  for (set in list(module$Folder(pets), data$DataLoader(data$Subset(module$Folder(pets), 1:28), batch_size = 30))) {
    expect_identical(predict(train(set), diag(3)), factor(pets))
  }
  for (set in list(module$Folder(), data$TensorDataset(pt_eye(3), pt_tensor(0:2)))) {
    expect_message(fit <- train(set), "read as 3 classes")
    expect_identical(predict(fit, diag(3)), factor(0:2))
  }
  expect_identical(train(module$Folder(pets), loss = "mse")$outcome, "numbers")
  expect_identical(train(diag(3), y = 0:2)$outcome, "numbers")
  expect_error(
    train(module$Folder(pets), validation = module$Folder(rev(pets))), "other levels", class = "retorch_error"
  )
  expect_warning(quiet_fit(nn$Linear(3, 9), module$Folder(pets)), "names 3 classes", class = "retorch_warning_levels")
})

test_that("a named input reaches the argument of that name", {
  seen <- NULL
  net <- pt_module(
    initialize = function() self$fc <- nn$Linear(1, 1),
    forward = function(ids, mask, more = NULL) {
      seen <<- c(ids$max()$item(), mask$max()$item())
      self$fc(ids)
    }
  )
  ids <- matrix(9, 4)
  mask <- matrix(1, 4)
  forms <- list(list(mask = mask, input_ids = ids), list(mask = mask, ids), list(a = ids, b = mask), list(ids, mask))
  for (x in forms) {
    fit <- quiet_fit(net(), x, 1:4 / 2, epochs = 1)
    expect_identical(seen, c(9, 1))
  }
  predict(
    quiet_fit(net(), list(mask = mask, input_ids = ids), 1:4 / 2), list(input_ids = 2 * ids, y = 1:4, mask = mask)
  )
  expect_identical(seen, c(18, 1))
  expect_error(predict(fit, list(ids)), "takes 2 inputs", class = "retorch_error_argument")
})

test_that("a model of several results predicts them all", {
  both <- function(output, target) mean((cbind(output$a, output$b) - target)^2)
  fit <- quiet_fit(two_heads(2, list(a = 1, b = 1)), flowers()[, 1:2], flowers()[, 3:4], loss = both)
  expected <- lapply(fit$model(flowers()[, 1:2]), as.array)
  expect_equal(predict(fit, flowers()[, 1:2], "raw"), expected, tolerance = 1e-6)
  expect_equal(predict(fit, flowers()[, 1:2]), lapply(expected, c), tolerance = 1e-6)
})

by_pairs <- function(score, is_hit, weights = rep(1, length(score))) {
  wins <- outer(score[is_hit], score[!is_hit], function(a, b) (a > b) + (a == b) / 2)
  weighted.mean(wins, outer(weights[is_hit], weights[!is_hit]))
}

test_that("metrics are those of the whole epoch, whatever the batches", {
  data <- withr::with_seed(1, transform(data.frame(x = rnorm(90), w = rexp(90)), y = x + rnorm(90) > 0))
  held <- data[order(data$y), ]
  own <- function(output, target) by_pairs(as.vector(output), as.vector(target) == 1)
  metrics <- list("auc", "log_loss", "accuracy", own = own)
  fit <- quiet_fit(nn$Linear(1, 1), y ~ x, data, validation = held, metrics = metrics, weights = "w", batch_size = 7)
  p <- predict(fit, held, "prob")[, 2]
  log_loss <- -weighted.mean(dbinom(held$y, 1, p, log = TRUE), held$w)
  expected <- c(
    log_loss, by_pairs(p, held$y, held$w), log_loss, weighted.mean((p > 0.5) == held$y, held$w), by_pairs(p, held$y)
  )
  expect_equal(
    unlist(fit$history[3, startsWith(names(fit$history), "valid")]), expected, tolerance = 1e-5, ignore_attr = TRUE
  )

  loss <- nn$CrossEntropyLoss(weight = c(1, 2, 9))
  fit <- standing_fit(mlp, Species ~ ., iris, metrics = "auc", loss = loss, shuffle = FALSE)
  probs <- predict(fit, iris, "prob")
  expect_equal(
    fit$history$auc, mean(sapply(1:3, function(k) by_pairs(probs[, k], unclass(iris$Species) == k))), tolerance = 1e-3
  )
  own_probs <- probs[cbind(1:150, iris$Species)]
  expect_equal(fit$history$loss, -weighted.mean(log(own_probs), c(1, 2, 9)[iris$Species]), tolerance = 1e-5)
})

test_that("`monitor` chooses what patience watches, and which way is better", {
  scores <- c(1, 3, 2, 5, 4, 4, 4, 0)
  train <- function(...) {
    calls <- 0
    score <- function(output, target) scores[[calls <<- calls + 1]]
    quiet_fit(mlp, Species ~ ., iris, metrics = list(score = score), epochs = 8, ...)
  }
  ends <- function(fit) c(fit$best_epoch, nrow(fit$history))
  expect_identical(ends(train(monitor = c(score = "max"), patience = 2)), c(4L, 6L))
  expect_identical(ends(train(monitor = c(score = "min"), patience = 2)), c(1L, 3L))
  fit <- quiet_fit(mlp, Species ~ ., iris, monitor = "valid_auc", validation = 0.3, patience = 2, epochs = 6, seed = 1)
  expect_identical(fit$best_epoch, which.max(fit$history$valid_auc))
  expect_error(train(monitor = "score", patience = 2), "\"max\"", class = "retorch_error_argument")
  expect_error(train(monitor = "valid_loss"), "Give `validation`", class = "retorch_error_argument")
  expect_warning(
    quiet_fit(mlp, Species ~ ., iris, monitor = "valid_auc", validation = iris[1:5, ]), "never a number",
    class = "retorch_warning_monitor"
  )
})

test_that("set.seed() makes a fit repeat, and fits differ without it", {
  noisy <- function(inputs, outputs) nn$Sequential(nn$Dropout(0.5), nn$Linear(inputs, outputs))
  histories <- function() {
    list(quiet_fit(noisy, mpg ~ ., mtcars, validation = 0.2)$history, quiet_fit(noisy(10, 1), mpg ~ ., mtcars)$history)
  }
  first <- withr::with_seed(1, histories())
  expect_identical(withr::with_seed(1, histories()), first)
  expect_false(any(mapply(identical, withr::with_seed(2, histories()), first)))
})
