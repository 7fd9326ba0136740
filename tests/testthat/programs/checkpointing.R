# Gradient checkpointing, which runs parts of the forward pass again during backward, with the same dropout.
library(retorch)
checkpoint <- torch$utils$checkpoint$checkpoint
checkpoint_sequential <- torch$utils$checkpoint$checkpoint_sequential

torch$manual_seed(10)

Residual <- pt_module(
  "Residual",
  initialize = function(width) {
    super$initialize()
    self$inner <- nn$Linear(width, width)
    self$drop <- nn$Dropout(0.3)
    self$calls <- 0
  },
  forward = function(x, scale = 1) {
    self$calls <- self$calls + 1
    x + scale * self$drop(sin(self$inner(x)))
  }
)

Deep <- pt_module(
  "Deep",
  initialize = function(width, depth) {
    super$initialize()
    self$blocks <- nn$ModuleList(replicate(depth, Residual(width)))
    self$tail <- nn$Sequential(!!!replicate(4, Residual(width)))
    self$head <- nn$Linear(width, 2)
  },
  gate = function(x) {
    both <- self$head(x)
    list(both[, 1], torch$sigmoid(both[, 2]))
  },
  forward = function(x) {
    for (i in seq_along(self$blocks)) {
      x <- checkpoint(self$blocks[[i]], x, scale = 1 / i, use_reentrant = FALSE)
    }
    x <- checkpoint(\(h, power) tanh(h)^power, x, 3, use_reentrant = FALSE)
    x <- checkpoint_sequential(self$tail, 2, x, use_reentrant = FALSE)
    parts <- checkpoint(self$gate, x, use_reentrant = FALSE)
    parts[[1]] * parts[[2]]
  }
)

model <- Deep(4, 3)
x <- torch$randn(12, 4, requires_grad = TRUE)
y <- torch$randn(12)
optimizer <- torch$optim$SGD(model$parameters(), lr = 0.1)
losses <- c()
for (step in 1:4) {
  optimizer$zero_grad()
  loss <- nn$functional$mse_loss(model(x), y)
  loss$backward()
  optimizer$step()
  losses <- c(losses, loss$item())
}

result <- list(
  losses = losses,
  calls = sapply(c(as.list(model$blocks), as.list(model$tail)), \(block) block$calls),
  input_gradient = x$grad,
  weights = nn$utils$parameters_to_vector(model$parameters())
)
