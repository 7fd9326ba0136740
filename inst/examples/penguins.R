# Trains a small classifier of penguin species on the best device. The data comes with R 4.5 and newer.
library(retorch)
pt_seed(1)
device <- pt_device()

measures <- c("bill_len", "bill_dep", "flipper_len", "body_mass")
penguins <- na.omit(datasets::penguins[c("species", measures)])
held_out <- sample(nrow(penguins), 100)
training <- scale(penguins[-held_out, measures])
testing <- scale(penguins[held_out, measures], attr(training, "scaled:center"), attr(training, "scaled:scale"))

x <- pt_tensor(training, device = device)
y <- pt_tensor(penguins$species[-held_out], device = device)
net <- nn$Sequential(nn$Linear(4, 16), nn$ReLU(), nn$Linear(16, 3)) |> pt_to(device)
optimizer <- torch$optim$Adam(net$parameters(), lr = 0.01)

for (step in 1:200) {
  optimizer$zero_grad()
  loss <- nn$functional$cross_entropy(net(x), y)
  loss$backward()
  optimizer$step()
}

# argmax() is PyTorch's, so it counts from 0.
best <- with(torch$no_grad(), net(testing)$argmax(dim = 1))
predicted <- levels(penguins$species)[as.integer(best) + 1]
accuracy <- mean(predicted == penguins$species[held_out])
cat("Device:", device, "\n")
cat(sprintf("Held-out accuracy: %.3f\n", accuracy))
