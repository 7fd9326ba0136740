# A 64-1000-100-10 ReLU net: 64 rows, 1000 inputs, 100 hidden units and 10 outputs, trained without autograd.
library(retorch)
pt_seed(1)
device <- pt_device()

x <- pt_randn(64, 1000, device = device)
y <- pt_randn(64, 10, device = device)
w1 <- pt_randn(1000, 100, device = device)
w2 <- pt_randn(100, 10, device = device)
learning_rate <- 1e-6

for (step in 1:500) {
  h <- x %*% w1
  h_relu <- h$clamp(min = 0)
  y_pred <- h_relu %*% w2
  loss <- ((y_pred - y)^2)$sum()$item()
  if (step %% 100 == 0) cat("Step", step, "loss", loss, "\n")

  grad_y_pred <- 2 * (y_pred - y)
  grad_w2 <- h_relu$t() %*% grad_y_pred
  grad_h <- grad_y_pred %*% w2$t()
  grad_h[h < 0] <- 0
  grad_w1 <- x$t() %*% grad_h

  w1 <- w1 - learning_rate * grad_w1
  w2 <- w2 - learning_rate * grad_w2
}
