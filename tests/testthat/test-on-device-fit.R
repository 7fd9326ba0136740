test_that("the losses are those of a plain PyTorch loop", {
  x <- pt_tensor(flowers())
  cases <- list(
    list(y = iris$Species, target = pt_tensor(iris$Species), loss = "cross_entropy", optimizer = "Adam", outputs = 3),
    list(y = iris[[1]], target = pt_tensor(cbind(iris[[1]])), loss = "mse_loss", optimizer = "SGD", outputs = 1),
    list(
      y = iris[[1]] > 6, target = pt_tensor(cbind(iris[[1]] > 6) + 0), loss = "binary_cross_entropy_with_logits",
      optimizer = "RMSprop", outputs = 1
    )
  )
  for (case in cases) {
    net <- mlp(4, case$outputs)
    expected <- test_module("plain_training")$losses(
      net, x, case$target, case$loss, case$optimizer, 0.01, 3, 32,
      clip = 0.5, gamma = 0.5
    )
    fit <- quiet_fit(
      net, flowers(), case$y,
      optimizer = case$optimizer, lr = 0.01, shuffle = FALSE, clip = 0.5,
      scheduler = function(optimizer) torch$optim$lr_scheduler$ExponentialLR(optimizer, 0.5)
    )
    expect_equal(fit$history$loss, expected, tolerance = if (pt_device() == "cpu") 0 else 1e-5)
    expect_identical(fit$history[-2], data.frame(epoch = 1:3, lr = 0.01 / c(1, 2, 4)))
    expect_identical(c(fit$device, pt_device_of(fit$model)), rep(pt_device(), 2))
  }
})

test_that("every form of data, loss and optimizer trains alike", {
  net <- mlp(4, 3)
  x <- flowers()
  y <- iris$Species
  losses <- function(...) quiet_fit(twin_of(net), ..., shuffle = FALSE)$history$loss
  expected <- losses(x, y)
  tensors <- torch$utils$data$TensorDataset(pt_tensor(x), pt_tensor(y))
  others <- list(
    losses(pt_tensor(x), pt_tensor(y)), losses(x, as.character(y)), losses(x, as.integer(y) - 1L),
    losses(x, as.integer(y) - 1, loss = "cross_entropy"), losses(pt_dataset(y = y, x = x)), losses(tensors),
    losses(torch$utils$data$DataLoader(tensors, batch_size = 32)),
    losses(pt_dataset(length = 150, batch = function(i) list(x[i, ], y[i]))),
    losses(x, y, loss = nn$CrossEntropyLoss()), losses(x, y, loss = function(a, b) nn$functional$cross_entropy(a, b)),
    losses(x, y, optimizer = torch$optim$Adam), losses(x, y, optimizer = function(p) torch$optim$Adam(p))
  )
  for (other in others) expect_equal(other, expected, tolerance = 1e-6)
})

test_that("validation and metrics are what the predictions give", {
  odd <- seq(1, 150, 2)
  fit <- quiet_fit(
    mlp, flowers()[odd, ], iris$Species[odd],
    validation = list(flowers()[-odd, ], iris$Species[-odd]),
    metrics = list("accuracy", first = function(output, target) mean(target == 0))
  )
  chances <- predict(fit, flowers()[-odd, ], "prob")
  last <- fit$history[3, ]
  expect_equal(last$valid_loss, -mean(log(chances[cbind(1:75, iris$Species[-odd])])), tolerance = 1e-5)
  expect_equal(last$valid_accuracy, mean(predict(fit, flowers()[-odd, ]) == iris$Species[-odd]), tolerance = 1e-6)
  expect_equal(last$first, 1 / 3, tolerance = 1e-6)
  expect_output(print(fit), "3 epochs on")
  expect_identical(pt_device_of(pt_to(list(fit), "cpu")), "cpu")
  skip_if_not_installed("ggplot2")
  withr::local_pdf(NULL)
  expect_setequal(ggplot2::layer_data(plot(fit))$y, unlist(fit$history[-1]))
})

test_that("patience restores the best weights, and a callback can stop", {
  seen <- list()
  keep <- function(state) seen[[state$epoch]] <<- weights_of(state$model)
  x <- cbind(seq(-1, 1, length.out = 20))
  fit <- quiet_fit(nn$Linear, x, 5 * x, validation = list(x, -5 * x), patience = 2, epochs = 9, callbacks = keep)
  expect_identical(list(fit$ending, fit$best_epoch, nrow(fit$history)), list("patience", 1L, 3L))
  expect_identical(weights_of(fit$model), seen[[1]])
  stopped <- quiet_fit(nn$Linear, x, x, callbacks = list(function(state) if (state$epoch == 2) "stop"))
  expect_identical(stopped$history$epoch, 1:2)
})

test_that("a label out of range never reaches the loss", {
  labels <- as.integer(iris$Species)
  loader <- torch$utils$data$DataLoader(pt_dataset(flowers(), labels), batch_size = 50)
  calls <- alist(
    quiet_fit(mlp(4, 3), flowers(), labels), quiet_fit(mlp(4, 3), flowers(), -labels), quiet_fit(mlp(4, 3), loader),
    quiet_fit(mlp(4, 2), flowers(), iris$Species), quiet_fit(mlp(4, 1), flowers(), iris$Species),
    quiet_fit(mlp(4, 3), flowers(), labels / 2, loss = nn$functional$cross_entropy),
    quiet_fit(mlp(4, 1), flowers(), labels, loss = "bce"),
    quiet_fit(mlp(4, 3), flowers(), labels - 1L, validation = list(flowers(), labels))
  )
  for (call in calls) expect_error(eval(call), "out of range", class = "retorch_error_argument")
  expect_error(quiet_fit(mlp(4, 4), flowers(), iris$Species), class = "retorch_error_shape")
  expect_error(quiet_fit(mlp(4, 2), flowers(), iris[[1]]), class = "retorch_error_shape")
})

test_that("a NaN loss stops with its place, and spares the weights", {
  net <- mlp(4, 3)
  calls <- 0
  loss <- function(output, target) output$sum() * if ((calls <<- calls + 1) == 8) NaN else 1
  error <- expect_error(quiet_fit(net, flowers(), iris$Species, loss = loss), class = "retorch_error_nan_loss")
  expect_identical(c(error$epoch, error$batch), c(2L, 3L))
  expect_true(all(is.finite(weights_of(net))))
})

test_that("out of memory splits the batch, and changes nothing else", {
  cramped <- test_module("plain_training")$Cramped(4, 3)
  roomy <- nn$Linear(4, 3)
  roomy$load_state_dict(cramped$state_dict())
  train <- function(net) quiet_fit(net, flowers(), iris$Species, batch_size = 19, seed = 1, validation = 0.2, lr = 0.05)
  expect_message(split <- train(cramped), "parts of 10 rows", class = "retorch_message")
  whole <- train(roomy)
  expect_equal(split$history, whole$history, tolerance = 1e-5)
  expect_equal(predict(split, flowers(), "prob"), predict(whole, flowers(), "prob"), tolerance = 1e-4)
})

test_that("rows with NA are dropped in training, and NA in predictions", {
  x <- replace(flowers(), 2, NA)
  y <- replace(iris$Species, 5, NA)
  expect_message(fit <- quiet_fit(mlp, x, y, seed = 1), "Dropped 2 rows")
  expect_identical(fit$history, quiet_fit(mlp, x[-c(2, 5), ], y[-c(2, 5)], seed = 1)$history)
  expect_identical(predict(fit, x), replace(predict(fit, flowers()), 2, NA))
  expect_identical(is.na(predict(fit, matrix(c(1L, NA, 1:6), 2))), c(FALSE, TRUE))
  expect_identical(dim(predict(fit, x[0, ], "prob")), c(0L, 3L))
})

test_that("models of several inputs, lazy layers, embeddings and batch norm train", {
  two <- pt_module(
    initialize = function() self$fc <- nn$Linear(4, 1),
    forward = function(left, right) self$fc(left)$squeeze() + 0 * right
  )
  fit <- quiet_fit(two(), list(right = 1:150, left = flowers()), iris[[1]])
  expect_length(predict(fit, list(right = 1, left = flowers()[1, , drop = FALSE])), 1)
  normed <- nn$Sequential(nn$Linear(4, 4), nn$BatchNorm1d(4), nn$Linear(4, 1))
  expect_identical(nrow(quiet_fit(normed, flowers()[1:33, ], iris[1:33, 1])$history), 3L)
  codes <- rep(0:2, 10)
  fit <- quiet_fit(nn$Embedding(3, 3), codes + 0, factor(codes), lr = 0.5, epochs = 15)
  expect_identical(predict(fit, 0:2), factor(0:2))
  skip_if(is_simulated())
  expect_identical(dim(quiet_fit(nn$LazyLinear(3), flowers(), iris$Species)$model$weight), 3:4)
})

test_that("each precision trains", {
  skip_if(is_simulated() || pt_device() == "mps")
  losses <- function(precision) quiet_fit(mlp, flowers(), iris$Species, precision = precision, seed = 1)$history$loss
  expect_equal(losses("float64"), losses(NULL), tolerance = 1e-5)
  for (precision in c("bfloat16", "float16", "mixed")) {
    expect_equal(losses(precision), losses(NULL), tolerance = 0.02)
    expect_false(identical(losses(precision), losses(NULL)))
  }
})

test_that("bad arguments are refused", {
  train <- function(...) quiet_fit(mlp, flowers(), iris$Species, ...)
  calls <- alist(
    train(epochs = 0), train(batch_size = 1.5), train(lr = -1), train(loss = "hinge"), train(loss = "mse"),
    train(optimizer = "best"), train(optimizer = function(p) 1), train(scheduler = "x"), train(validation = 1),
    train(metrics = "f1"), train(metrics = "rmse"), train(metrics = list(sum)), train(callbacks = 1),
    train(precision = "int8"), train(seed = 0.5), train(data = iris), train(loss = function(a, b) a),
    quiet_fit(mlp, flowers()), quiet_fit(nn$ReLU(), flowers(), flowers()), quiet_fit("net", flowers(), 1:150),
    predict(train(), flowers(), "numeric"), predict(train())
  )
  for (call in calls) expect_error(eval(call), class = "retorch_error_argument")
  expect_error(quiet_fit(mlp, flowers(), 1:3), class = "retorch_error_shape")
})

test_that("other data is coded as the training data was: levels, columns and parts", {
  species <- as.character(iris$Species)
  later <- pt_dataset(y = species[51:150], x = flowers()[51:150, 4:1])
  data <- pt_dataset(x = flowers(), y = species)
  fit <- quiet_fit(nn$Linear, data, validation = later, metrics = "accuracy", lr = 0.1)
  predicted <- predict(fit, flowers())
  expect_equal(fit$history$valid_accuracy[[3]], mean(predicted[51:150] == species[51:150]), tolerance = 1e-6)
  expect_identical(predict(fit, cbind(as.data.frame(flowers())[4:1], more = 1)), predicted)
  expect_error(predict(fit, flowers()[, 2:4]), "no column `Sepal.Length`", class = "retorch_error_argument")

  fit <- quiet_fit(nn$Embedding(3, 1), list(group = c("a", "b", "c")), c(10, 20, 30))
  expect_equal(predict(fit, list(group = c("c", "b"))), as.vector(fit$model$weight)[3:2])
  expect_error(predict(fit, list(group = "d")), "did not see: \"d\"", class = "retorch_error_argument")
})

test_that("a later fit leaves an earlier one, and R's random numbers, alone", {
  net <- nn$Linear(4, 3)
  first <- quiet_fit(net, flowers(), iris$Species, device = "cpu")
  before <- predict(first, flowers(), "prob")
  draws <- replicate(2, {
    quiet_fit(first$model, flowers(), rev(iris$Species), lr = 0.1, seed = 1, device = "cpu")
    runif(1)
  })
  expect_identical(predict(first, flowers(), "prob"), before)
  expect_true(draws[[1]] != draws[[2]])
})
