# An ordinary training script, which also runs on several cards or CPU processes when its path is given
# to `pt_launch()`.
library(retorch)

mlp <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 16), nn$ReLU(), nn$Linear(16, outputs))
fit <- pt_fit(mlp, Species ~ ., data = iris, seed = 1)
if (fit$rank == 0) print(fit)
