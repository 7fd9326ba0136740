# Trains a classifier of penguin species from a formula, on the best device. The data comes with R 4.5 and newer.
library(retorch)
pt_seed(1)

penguins <- na.omit(datasets::penguins)
held_out <- sample(nrow(penguins), 100)

mlp <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 16), nn$ReLU(), nn$Linear(16, outputs))
fit <- pt_fit(mlp, species ~ . - year, data = penguins[-held_out, ], verbose = FALSE)

accuracy <- mean(predict(fit, penguins[held_out, ]) == penguins$species[held_out])
cat("Device:", fit$device, "\n")
cat(sprintf("Held-out accuracy: %.3f\n", accuracy))
