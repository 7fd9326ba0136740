test_that("tensors and R values come back as they were", {
  path <- withr::local_tempfile(fileext = ".pt")
  values <- list(
    a = 1:3, b = iris[c(2, 4), ], c = c(x = NA, y = NaN), d = list(1, "a"), e = list(1, 2), f = NULL, g = diag(2),
    h = character(), i = Sys.Date(), j = c("\u00e9", NA), k = list(a = 1, a = 2), l = as.raw(1:2), m = 1i, n = 2^60,
    o = list(retorch_format = "fit"), p = quote(f(x)), q = list(), r = TRUE, s = "NA"
  )
  x <- pt_randn(300, 2, device = "auto")
  pt_save(list(values = values, x = x$py[0]), path)
  loaded <- pt_load(path)
  expect_identical(loaded$values, values)
  expect_identical(as.vector(loaded$x), as.array(x)[1, ])
  expect_identical(pt_device_of(pt_load(path, device = "cpu")), "cpu")
})

test_that("a module and its optimizer go on exactly", {
  path <- withr::local_tempfile(fileext = ".pt")
  start <- function(net = pt_to(mlp(4, 1), "auto")) list(model = net, optimizer = torch$optim$Adam(net$parameters()))
  step <- function(run) {
    run$optimizer$zero_grad()
    run$model(flowers())$sum()$backward()
    run$optimizer$step()
    run
  }
  first <- step(start())
  pt_save(c(first, epoch = 1), path)
  second <- pt_load(path, into = start())
  expect_identical(second$epoch, 1)
  expect_identical(weights_of(step(second)$model), weights_of(step(first)$model))
})

test_that("files pass to and from Python", {
  net <- mlp(4, 2)
  pt <- withr::local_tempfile(fileext = ".pt")
  safe <- withr::local_tempfile(fileext = ".safetensors")
  safetensors <- pt_import("safetensors.torch")
  pt_save(net, pt)
  pt_save(pt_to(twin_of(net), "auto"), safe)
  for (state in list(torch$load(pt, weights_only = TRUE), safetensors$load_file(safe))) {
    expect_identical(lapply(state[names(net$state_dict())], as.array), lapply(net$state_dict(), as.array))
  }
  other <- mlp(4, 2)
  torch$save(other$state_dict(), pt)
  safetensors$save_file(other$state_dict(), safe)
  for (path in c(pt, safe)) expect_identical(weights_of(pt_load(path, into = mlp(4, 2))), weights_of(other))
  pt_save(pt_eye(2)$t(), safe)
  expect_identical(as.array(pt_load(safe)), diag(2))
})

test_that("a damaged, foreign or unfitting file is a file error, and changes nothing", {
  net <- mlp(4, 2)
  for (extension in c(".pt", ".safetensors")) {
    path <- withr::local_tempfile(fileext = extension)
    pt_save(mlp(4, 3), path)
    before <- weights_of(net)
    expect_error(pt_load(path, into = net), "2.weight", class = "retorch_error_file")
    expect_identical(weights_of(net), before)
    whole <- readBin(path, "raw", 1e6)
    for (content in list(raw(), whole[1:20], head(whole, -30), serialize(iris, NULL), charToRaw("a,b\n1,2\n"))) {
      writeBin(content, path)
      expect_error(pt_load(path), class = "retorch_error_file")
    }
  }
  torch$save(list(retorch_format = "fit", version = 99L), path <- withr::local_tempfile())
  expect_error(pt_load(path), "Update retorch", class = "retorch_error_file")
})

test_that("a save that fails leaves the earlier file, and no other", {
  folder <- withr::local_tempdir()
  path <- pt_save(1, file.path(folder, "x.pt"))
  broken <- python_module("class Broken:", "    def state_dict(self): return {'f': lambda: 1}")$Broken()
  for (x in list(broken, list(new.env()), torch$Generator())) expect_error(pt_save(x, path), class = "retorch_error")
  expect_identical(list(pt_load(path), dir(folder, all.files = TRUE, no.. = TRUE)), list(1, "x.pt"))
})

test_that("pickled code runs only with trust", {
  path <- withr::local_tempfile(fileext = ".pt")
  sign <- withr::local_tempfile()
  torch$save(test_module("plain_training")$Trap(sign), path)
  expect_error(pt_load(path), "trust = TRUE", class = "retorch_error_file")
  expect_false(file.exists(sign))
  pt_load(path, trust = TRUE)$close()
  expect_true(file.exists(sign))

  cramped <- test_module("plain_training")$Cramped
  fit <- quiet_fit(cramped(4, 3), flowers(), iris$Species, batch_size = 10)
  pt_save(fit, path)
  expect_error(pt_load(path), "Cramped", class = "retorch_error_file")
  for (loaded in list(pt_load(path, trust = TRUE), pt_load(path, into = nn$Linear(4, 3)))) {
    expect_equal(predict(loaded, flowers()[1:9, ], "prob"), predict(fit, flowers()[1:9, ], "prob"), tolerance = 1e-6)
  }
})

test_that("no R method of a file runs while it loads", {
  path <- withr::local_tempfile(fileext = ".pt")
  mark <- function(state) Sys.setenv(RETORCH_RAN = "yes")
  for (method in list(mark, torch$no_grad()(mark))) {
    pt_save(quiet_fit(pt_module(inherit = nn$Linear, `__setstate__` = method), flowers(), iris$Species), path)
    expect_error(pt_load(path), "would run", class = "retorch_error_file")
  }
  expect_identical(Sys.getenv("RETORCH_RAN"), "")
})

test_that("a fit with a module written in R opens in another R, on the CPU", {
  gain <- 1.5
  squash <- function(x, times = 2) if (times) squash(nn$functional$softsign(x) * gain, times - 1) else x
  inner <- pt_module("Inner", inherit = nn$Linear, forward = function(x) squash(super$forward(x)))
  outer <- pt_module(
    "Outer",
    initialize = function(inputs, outputs) {
      self$layers <- list(inner(inputs, 6), nn$BatchNorm1d(6), torch$relu, nn$Linear(6, outputs))
      self$offsets <- c(a = 1, b = 2)
    },
    forward = function(x) Reduce(function(x, layer) layer(x), self$layers, x) * self$offsets[["b"]]
  )
  fit <- quiet_fit(outer, Species ~ poly(Petal.Length, 2) + Sepal.Width, iris)
  files <- c(withr::local_tempfile(fileext = ".rds"), withr::local_tempfile(fileext = ".pt"))
  saveRDS(fit, files[[1]])
  pt_save(list(fit = fit), files[[2]])
  reopen <- function(fit, files) {
    loadNamespace("retorch")
    lapply(list(fit, readRDS(files[[1]]), retorch::pt_load(files[[2]])$fit), function(fit) {
      list(predict(fit, iris, "prob"), fit$history, retorch::pt_device_of(fit$model))
    })
  }
  for (seen in callr::r(reopen, list(fit, files), env = c(callr::rcmd_safe_env(), CUDA_VISIBLE_DEVICES = "-1"))) {
    expect_equal(seen, list(predict(fit, iris, "prob"), fit$history, "cpu"), tolerance = 1e-5)
  }
})

test_that("a fit that is loaded has the same parameters to train", {
  model <- nn$Sequential(nn$Linear(1, 2), nn$Linear(2, 1))
  model[[1]]$requires_grad_(FALSE)
  fit <- quiet_fit(model, mpg ~ wt, mtcars, epochs = 1)
  loaded <- pt_load(pt_save(fit, withr::local_tempfile(fileext = ".pt")), device = pt_device())
  expect_identical(summary(loaded)$layers, summary(fit)$layers)
  expect_setequal(summary(loaded)$layers$trainable > 0, c(TRUE, FALSE))
  expect_identical(nrow(quiet_fit(loaded, data = mtcars, epochs = 1)$history), 1L)
})

test_that("PyTorch's larger layers open without trust", {
  skip_if(is_simulated())
  path <- withr::local_tempfile(fileext = ".pt")
  sequence <- pt_module(
    initialize = function() {
      self$lstm <- nn$LSTM(1, 4, batch_first = TRUE)
      self$encoder <- nn$TransformerEncoderLayer(4, 2, 8, batch_first = TRUE)
    },
    forward = function(x) self$encoder(self$lstm(x$unsqueeze(-1))[[1]])$mean(c(1, 2))
  )
  fit <- quiet_fit(sequence(), flowers(), iris[[1]], epochs = 1)
  expect_equal(predict(pt_load(pt_save(fit, path)), flowers()), predict(fit, flowers()))
})

test_that("a model with an R hook says that only its weights can be kept", {
  net <- mlp(4, 3)
  net$register_forward_hook(function(module, input, output) NULL)
  expect_warning(fit <- quiet_fit(net, flowers(), iris$Species), "hook", class = "retorch_warning")
  path <- pt_save(fit, withr::local_tempfile(fileext = ".pt"))
  expect_error(pt_load(path), "into = model", class = "retorch_error_stale")
  expect_identical(weights_of(pt_load(path, into = mlp(4, 3))$model), weights_of(net))
})

test_that("changed bytes are noticed, and one misfit leaves every target as it was", {
  path <- withr::local_tempfile(fileext = ".pt")
  pt_save(list(first = nn$Linear(50, 50), second = nn$Linear(2, 2)), path)
  first <- nn$Linear(50, 50)
  before <- weights_of(first)
  expect_error(pt_load(path, list(first = first, second = nn$Linear(3, 3))), class = "retorch_error_file")
  expect_identical(weights_of(first), before)
  writeBin(replace(readBin(path, raw(), 1e6), 5000:5100, as.raw(85)), path)
  expect_error(pt_load(path), "checksum", class = "retorch_error_file")
})

test_that("a reference that saveRDS() could not keep names pt_save()", {
  stale <- unserialize(serialize(pt_ones(1), NULL))
  expect_error(stale + 1, "pt_save()", fixed = TRUE, class = "retorch_error_stale")
})
