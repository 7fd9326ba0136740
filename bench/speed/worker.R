# Runs the cases of bench/speed.R with retorch, or with plain reticulate in a process that never loads retorch.
# Reads "case device repeats", and answers in seconds.
with_retorch <- commandArgs(TRUE) == "retorch"
if (with_retorch) library(retorch) else torch <- reticulate::import("torch")
nn <- torch$nn
torch$set_num_threads(1L)

randn <- function(rows, columns, device) torch$randn(as.integer(rows), as.integer(columns), device = device)

step_by_hand <- function(x, y, w1, w2) {
  h <- x %*% w1
  h_relu <- h$clamp(min = 0)
  error <- h_relu %*% w2 - y
  loss <- (error^2)$sum()
  grad_y <- 2 * error
  grad_w2 <- h_relu$t() %*% grad_y
  grad_h <- grad_y %*% w2$t()
  grad_h[h < 0] <- 0
  list(w1 = w1 - 1e-6 * (x$t() %*% grad_h), w2 = w2 - 1e-6 * grad_w2, loss = loss)
}

by_hand <- function(device, step = step_by_hand) {
  x <- randn(64, 1000, device)
  y <- randn(64, 10, device)
  start <- list(w1 = randn(1000, 100, device), w2 = randn(100, 10, device))
  function(repeats) {
    state <- start
    for (i in seq_len(repeats)) {
      state <- step(x, y, state$w1, state$w2)
      state$loss$item()
    }
  }
}

with_small_net <- function(device, train) {
  x <- randn(100, 10, device)
  y <- torch$rand(100L, 1L, device = device)$round()
  function(repeats) {
    train(nn$Sequential(nn$Linear(10L, 15L), nn$ReLU(), nn$Linear(15L, 1L), nn$Sigmoid())$to(device), x, y, repeats)
  }
}

own_loop <- function(net, x, y, repeats, wrap = identity) {
  criterion <- nn$MSELoss()
  optimizer <- torch$optim$SGD(net$parameters(), lr = 0.1)
  step <- wrap(function(x, y) {
    optimizer$zero_grad()
    loss <- criterion(net(x), y)
    loss$backward()
    optimizer$step()
    loss
  })
  for (i in seq_len(repeats)) step(x, y)$item()
}

fit <- function(device, optimizer = "sgd", ...) {
  with_small_net(device, function(net, x, y, repeats) {
    quietly <- function(code) suppressWarnings(code, classes = "retorch_warning_worse_than_constant")
    quietly(retorch::pt_fit(
      net, x, y,
      loss = "mse", optimizer = optimizer, lr = 0.01, epochs = repeats, batch_size = 100, shuffle = FALSE,
      device = device, verbose = FALSE, ...
    ))
  })
}

# A case that is one expression, in which `x` is what `make` gives.
repeating <- function(expr, make) {
  force(make)
  loop <- bquote(function(repeats) for (i in seq_len(repeats)) .(substitute(expr)))
  function(device) compiler::cmpfun(eval(loop, list(x = make(device), device = device), globalenv()))
}
small <- function(device) randn(4, 4, device)
large_matrix <- function(device) matrix(stats::runif(9e6), 3000)

well_posed <- function(size) {
  force(size)
  function(device) matrix(stats::runif(size^2), size) + diag(size, size)
}

# A compiled fit in which a function of the helper's is replaced, to show what that function gains.
fit_without <- function(module, replacements, optimizer = "sgd") {
  function(device) {
    home <- reticulate::import(module, convert = FALSE)
    scope <- reticulate::py_get_attr(home, "__dict__")
    values <- lapply(replacements, reticulate::import_builtins(convert = FALSE)$eval, scope)
    patch <- pt_import("unittest.mock")$patch$multiple
    function(repeats) with(patch(home, !!!values), fit(device, optimizer, compile = TRUE)(repeats))
  }
}

passes <- function(make, shape, is_mixed = FALSE, wrap = identity) {
  function(device) {
    net <- make()$to(device)
    x <- torch$randn(shape, device = device)
    type <- x$device$type
    step <- wrap(function(x) {
      net$zero_grad()
      loss <- if (is_mixed) with(torch$autocast(type), net(x)$square()$mean()) else net(x)$square()$mean()
      loss$backward()
      loss
    })
    function(repeats) for (i in seq_len(repeats)) step(x)
  }
}

cases <- list(
  add = repeating(x + x, small),
  by_hand = by_hand,
  small_net = function(device) with_small_net(device, own_loop),
  plus_0 = repeating(x + 0, large_matrix),
  product = repeating(x %*% x, function(device) randn(4096, 4096, device))
)
# Base R solves in the other process. Here the time includes both transfers.
for (size in c(128, 512, 2048)) {
  cases[[paste0("solve_", size)]] <- local({
    make <- well_posed(size)
    in_torch <- repeating(as.matrix(solve(pt_tensor(x, if (device == "mps") "float32" else "float64", device))), make)
    if (with_retorch) in_torch else repeating(solve(x), make)
  })
}
if (with_retorch) {
  source("bench/speed/models.R")
  py_call <- reticulate::py_call
  bare_add <- reticulate::py_get_attr(reticulate::import("torch"), "add")
  with_layer <- function(device) list(input = small(device), m = one_layer()$to(device))
  cases <- c(cases, list(
    bare = repeating(py_call(bare_add, x, x), small),
    exp = repeating(exp(x), small),
    view = repeating(x$view(2, 8), small),
    sum = repeating(x$sum(dim = 1), small),
    shape = repeating(x$shape, small),
    dim = repeating(dim(x), small),
    cat = repeating(torch$cat(list(x, x), dim = 0), small),
    softmax = repeating(functional$softmax(x, dim = -1), small),
    field = repeating(x$fc, function(device) one_layer()),
    row = repeating(x[1, ], small),
    module = repeating(x$m(x$input), with_layer),
    transformer = passes(transformer, c(8, 32, 64)),
    compiled_blocks = passes(function() pt_compile(transformer()), c(8, 32, 64)),
    compiled_passes = passes(transformer, c(8, 32, 64), wrap = pt_compile),
    mixed_blocks = passes(transformer, c(8, 32, 64), TRUE),
    conv = passes(conv_net, c(16, 3, 32, 32)),
    mixed_conv = passes(conv_net, c(256, 3, 64, 64), TRUE),
    compiled = function(device) by_hand(device, pt_compile(step_by_hand)),
    fit = fit,
    compiled_fit = function(device) fit(device, compile = TRUE),
    compiled_adam = function(device) fit(device, "adam", compile = TRUE),
    by_step = fit_without("retorch.graphs.updates", c(update_for = "_by_step")),
    adam_by_step = fit_without("retorch.graphs.updates", c(update_for = "_by_step"), "adam"),
    compiled_step = function(device) with_small_net(device, function(...) own_loop(..., wrap = pt_compile)),
    to_tensor = repeating(pt_tensor(x, device = device), large_matrix),
    to_matrix = repeating(as.matrix(x), function(device) randn(3000, 3000, device)),
    upload = repeating(x$to(device), function(device) randn(3000, 3000, "cpu")),
    download = repeating(x$cpu(), function(device) randn(3000, 3000, device))
  ))
}

# The time includes freeing what the run has left behind.
seconds <- function(run, device, repeats) {
  gc()
  times <- system.time(gcFirst = FALSE, {
    run(repeats)
    torch$ones(1L, device = device)$item()
    gc(full = FALSE)
  })
  if (device == "cpu") sum(times[1:2]) else times[[3]]
}

input <- file("stdin", "r")
prepared <- list()
while (length(request <- scan(input, "", nlines = 1, quiet = TRUE))) {
  key <- paste(request[1:2], collapse = " ")
  if (is.null(prepared[[key]])) {
    torch$manual_seed(1L)
    prepared[[key]] <- cases[[request[[1]]]](request[[2]])
  }
  writeLines(format(seconds(prepared[[key]], request[[2]], as.integer(request[[3]]))))
  flush(stdout())
}
