# Trains a 10-15-1 net with SGD, and plots its losses.
library(retorch)
pt_seed(1)
device <- pt_device()

x <- pt_randn(100, 10, device = device)
y <- (x %*% pt_randn(10, 1, like = x) > 0)$float()

net <- nn$Sequential(nn$Linear(10, 15), nn$ReLU(), nn$Linear(15, 1), nn$Sigmoid()) |> pt_to(device)
criterion <- nn$MSELoss()
optimizer <- torch$optim$SGD(net$parameters(), lr = 0.1)

losses <- numeric(500)
for (epoch in seq_along(losses)) {
  optimizer$zero_grad()
  loss <- criterion(net(x), y)
  loss$backward()
  optimizer$step()
  losses[epoch] <- loss$item()
}

cat(sprintf("Loss on %s fell from %.3f to %.3f\n", device, losses[1], losses[500]))
plot(losses, type = "l", xlab = "Epoch", ylab = "Mean squared error", main = paste("SGD on", device))
