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

fit <- function(device, ...) {
  with_small_net(device, function(net, x, y, repeats) {
    retorch::pt_fit(
      net, x, y,
      loss = "mse", optimizer = "sgd", lr = 0.1, epochs = repeats, batch_size = 100, shuffle = FALSE, device = device,
      verbose = FALSE, ...
    )
  })
}

# A case that is one expression, in which `x` and `y` are what `make` gives.
repeating <- function(expr, make) {
  loop <- bquote(function(repeats) for (i in seq_len(repeats)) .(substitute(expr)))
  function(device) eval(loop, list(x = make(device), y = make(device), device = device), globalenv())
}
small <- function(device) randn(4, 4, device)
large_matrix <- function(device) matrix(stats::runif(9e6), 3000)

cases <- list(
  mm = repeating(x$mm(y), small),
  add = repeating(x + y, small),
  by_hand = by_hand,
  small_net = function(device) {
    with_small_net(device, function(net, x, y, repeats) {
      criterion <- nn$MSELoss()
      optimizer <- torch$optim$SGD(net$parameters(), lr = 0.1)
      for (i in seq_len(repeats)) {
        optimizer$zero_grad()
        loss <- criterion(net(x), y)
        loss$backward()
        optimizer$step()
        loss$item()
      }
    })
  },
  plus_0 = repeating(x + 0, large_matrix),
  to_tensor = repeating(torch$tensor(x, dtype = torch$float32, device = device), large_matrix),
  to_matrix = repeating(x$cpu()$numpy(), function(device) randn(3000, 3000, device)),
  product = repeating(x %*% y, function(device) randn(4096, 4096, device))
)
if (with_retorch) {
  cases$compiled <- function(device) by_hand(device, pt_compile(step_by_hand))
  cases$fit <- fit
  cases$compiled_fit <- function(device) fit(device, compile = TRUE)
  cases$to_tensor <- repeating(pt_tensor(x, device = device), large_matrix)
  cases$to_matrix <- repeating(as.matrix(x), function(device) randn(3000, 3000, device))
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
  make <- cases[[request[[1]]]]
  if (!is.null(make) && is.null(prepared[[key]])) {
    torch$manual_seed(1L)
    prepared[[key]] <- make(request[[2]])
  }
  writeLines(format(if (is.null(make)) NA else seconds(prepared[[key]], request[[2]], as.integer(request[[3]]))))
  flush(stdout())
}
