test_that("sizes, tuples and a module's generators are R values", {
  x <- pt_tensor(matrix(c(1, 4, 3, 2), 2))
  expect_identical(x$shape[1], 2L)
  best <- torch$max(x, 1)
  expect_true(is.list(best))
  expect_named(best, c("values", "indices"))
  expect_identical(as.vector(best[[1]]), c(3, 4))
  expect_identical(as.vector(best$indices), c(1L, 0L))
  expect_length(x$unbind(0), 2)
  expect_identical(x$tolist(), list(c(1, 3), c(4, 2)))

  net <- nn$Sequential(nn$Linear(2, 3), nn$ReLU(), nn$Linear(3, 1))
  expect_length(net$parameters(), 4)
  expect_length(net$children(), 3)
  expect_identical(net$named_parameters()[[1]][[1]], "0.weight")
  expect_length(torch$optim$SGD(net$named_parameters(), lr = 0.1)$param_groups[[1]]$params, 4)
})

test_that("[[ and [ count from 1 on containers", {
  net <- nn$Sequential(nn$Linear(2, 3), nn$ReLU(), nn$Linear(3, 1))
  expect_identical(net[[1]]$out_features, 3L)
  expect_identical(dim(net[-3](pt_ones(2))), 3L)
  net[[2]] <- nn$Tanh()
  expect_s3_class(net[[2]], "torch.nn.modules.activation.Tanh")
  expect_length(lapply(net, class), 3)
  expect_identical(nn$ModuleList(list(nn$Linear(7, 1)))[[1]]$in_features, 7L)
  expect_identical(nn$ModuleDict(list(a = nn$Linear(7, 1)))[["a"]]$in_features, 7L)
  expect_identical(torch$utils$data$TensorDataset(c(5, 6))[[1]][[1]]$item(), 5)
  expect_error(net[[0]], "counts from 1", class = "retorch_error_argument")
  expect_error(net[[4]], "out of range", class = "retorch_error_shape")
})

test_that("a state dict survives the trip through R", {
  check <- python_module(
    "import torch",
    "def metadata(state): return state._metadata['']['version'], type(state).__name__",
    "def same(state, optimizer): return repr(state) == repr(optimizer.state_dict())"
  )
  expect_identical(check$metadata(nn$BatchNorm1d(2)$state_dict()), list(2L, "OrderedDict"))
  expect_identical(check$metadata(nn$BatchNorm1d(2)$state_dict()[-1]), list(2L, "OrderedDict"))

  layer <- nn$Linear(2, 1, bias = FALSE)
  optimizer <- torch$optim$Adam(layer$parameters(), lr = 1)
  layer(pt_ones(2))$sum()$backward()
  optimizer$step()
  expect_true(check$same(optimizer$state_dict(), optimizer))

  path <- withr::local_tempfile()
  torch$save(optimizer$state_dict(), path)
  expect_true(check$same(torch$load(path), optimizer))

  schedule <- torch$optim$lr_scheduler$MultiStepLR(optimizer, c(2, 4))
  schedule$load_state_dict(schedule$state_dict())
  for (i in 1:2) {
    optimizer$step()
    schedule$step()
  }
  expect_equal(schedule$get_last_lr(), 0.1)
})

test_that("a state dict keeps its reading methods, and refuses those that would change a copy", {
  state <- nn$Linear(2, 1)$state_dict()
  expect_identical(state$keys(), c("weight", "bias"))
  expect_null(state$absent)
  expect_error(state$pop("bias"), "copy", class = "retorch_error_argument")
  state$bias <- 5
  layer <- nn$Linear(2, 1)
  layer$load_state_dict(state)
  expect_identical(layer$bias$item(), 5)
})

test_that("a tokenizer's kind of mapping splices, and keeps its methods", {
  module <- python_module(
    "import collections, torch",
    "class Encoding(collections.UserDict):",
    "    def words(self): return 2",
    "class Model(torch.nn.Module):",
    "    def forward(self, ids, mask): return ids * mask",
    "def encode(): return Encoding(mask=torch.tensor([1, 0]), ids=torch.tensor([5, 6]))"
  )
  encoded <- module$encode()
  model <- module$Model()
  expect_identical(as.vector(model(!!!encoded)), c(5L, 0L))
  expect_identical(as.vector(do.call(model, encoded)), c(5L, 0L))
  expect_identical(pt_to(encoded, "cpu")$words(), 2L)
})

test_that("a packed sequence goes back into a recurrent layer", {
  rnn <- nn$utils$rnn
  packed <- rnn$pack_padded_sequence(torch$ones(3, 2, 4), c(3, 1))
  output <- nn$GRU(4, 5)(packed)[[1]]
  expect_identical(as.vector(rnn$pad_packed_sequence(output)[[2]]), c(3L, 1L))
})

test_that("assignment reaches the Python object", {
  layer <- nn$Linear(2, 1)
  layer$weight$requires_grad <- FALSE
  layer$bias$data <- array(3)
  expect_false(layer$weight$requires_grad)
  expect_identical(layer$bias$item(), 3)

  optimizer <- torch$optim$SGD(list(layer$bias), lr = 0.1)
  for (group in optimizer$param_groups) group$lr <- 0.5
  expect_identical(python("o.param_groups[0]['lr']", o = optimizer), 0.5)
  optimizer$param_groups[[1]]$lr <- 1
  expect_identical(python("o.param_groups[0]['lr']", o = optimizer), 1)

  withr::defer(torch$backends$cudnn$benchmark <- FALSE)
  torch$backends$cudnn$benchmark <- TRUE
  expect_true(python("torch.backends.cudnn.benchmark"))
})

test_that("functions, methods and modules are passed on as themselves", {
  is <- pt_import("operator")$is_
  layer <- nn$TransformerEncoderLayer(4, 2, 8, activation = nn$functional$relu)
  expect_true(python("layer.activation is torch.nn.functional.relu", layer = layer))
  expect_true(is(nn, torch$nn))
  expect_true(pt_import("builtins")$isinstance(layer, nn$Module))
  expect_s3_class(layer, class = nameOfClass(nn$TransformerEncoderLayer))
  x <- pt_tensor(c(1, 2))
  expect_identical(as.vector(torch$func$vmap(x$mul)(pt_tensor(c(1, 10)))), c(1, 10, 2, 20))
})

test_that("arguments named like the bridge's own are not captured", {
  echo <- python_module("def echo(**kwargs): return kwargs")$echo
  given <- list(x = 0.5, name = "a", call = TRUE, target = "b", kind = "vector")
  expect_identical(do.call(echo, given), given)
  expect_identical(echo(entry = list(kind = "vector"))$entry, list(kind = "vector"))
  expect_error(echo(a = 1, a = 2), "twice", class = "retorch_error_argument")
  expect_error(echo(a = list(b = 1, 2)), "names", class = "retorch_error_argument")
})

test_that("with() enters and always leaves", {
  x <- pt_ones(1, requires_grad = TRUE)
  expect_false(with(torch$no_grad(), (x * 2)$requires_grad))
  expect_error(with(torch$no_grad(), rlang::abort("stop", class = "mine")), class = "mine")
  expect_true(torch$is_grad_enabled())
  expect_identical(with(torch$autocast("cpu", dtype = "bfloat16"), dtype_of(pt_eye(2) %*% pt_eye(2))), "bfloat16")
  with(pt_import("contextlib")$nullcontext(0.5), as = entered, NULL)
  expect_identical(entered, 0.5)
})

test_that("completion lists members", {
  expect_contains(utils::.DollarNames(torch, "^randn"), c("randn", "randn_like"))
  expect_contains(utils::.DollarNames(nn, "^Lin"), "Linear")
  expect_contains(utils::.DollarNames(pt_ones(1), "^so"), "softmax")
  expect_contains(utils::.DollarNames(nn$Linear(1, 1), "^w"), "weight")
})

test_that("paths expand ~", {
  saved <- in_fresh_r(
    function() {
      torch$save(pt_ones(2), "~/f.pt")
      c(file.exists("~/f.pt"), torch$load("~/f.pt")$sum()$item() == 2)
    },
    env = c(HOME = withr::local_tempdir())
  )
  expect_identical(saved, c(TRUE, TRUE))
})

test_that("objects pass to and from plain reticulate", {
  layer <- python("torch.nn.Linear(2, 1)")
  expect_identical(dim(layer(matrix(1, 3, 2))), c(3L, 1L))
  x <- pt_zeros(2)
  python("x.add_(1)", x = x)
  expect_identical(as.vector(x), c(1, 1))
  expect_identical(python("m.__name__", m = nn), "torch.nn")
})

test_that("editing an attribute keeps its Python types", {
  module <- python_module(
    "import numpy, torch", "ids = numpy.array([1, 2])", "vocabulary = {'a': 0}",
    "def types(): return [str(ids.dtype), type(vocabulary['a']).__name__]"
  )
  module$ids[1] <- 5
  module$vocabulary$a <- 5
  expect_identical(module$types(), c("int64", "int"))
  expect_identical(as.vector(module$ids), c(5L, 2L))
})

test_that("iterators follow the rules for results", {
  builtins <- pt_import("builtins")
  expect_identical(as.list(builtins$zip(builtins$range(3e9, 3e9 + 1))), list(list(3e9)))
  iterator <- builtins$iter(builtins$range(3e9, 3e9 + 1))
  expect_identical(builtins$`next`(iterator, NULL), 3e9)
  expect_null(builtins$`next`(iterator, NULL))
})

test_that("a call gives the same the hundredth time, when it takes a shortcut, as the first", {
  x <- pt_tensor(matrix(1:4 / 2, 2), requires_grad = TRUE)
  m <- as.array(x)
  stale <- unserialize(serialize(x, NULL))
  column <- pt_ones(2, 1)
  for (i in 1:3) {
    values <- lapply(1:30, function(i) list(as.array(2^x - x$t() %*% x$mm(x)), x$sum()$item(), x$argmax()$item()))
    expect_equal(unique(values), list(list(2^m - t(m) %*% m %*% m, 5, 3L)), tolerance = 1e-6)
    expect_error(for (i in 1:30) x + pt_ones(3, 3), class = "retorch_error_shape")
    expect_error(x$mm(pt_ones(3, 3)), class = "retorch_error_shape")
    expect_error(x + stale, class = "retorch_error_stale")
    expect_error(stale$mm(x), class = "retorch_error_stale")
    expect_warning(column + pt_ones(2), "broadcast", class = "retorch_warning")
    expect_warning(column[1]$std(), "degrees of freedom", class = "retorch_warning")
  }
})
