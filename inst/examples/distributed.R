# An ordinary training script, which also runs on several cards or CPU processes:
#   pt_launch(system.file("examples", "distributed.R", package = "retorch"), nproc = 2)
library(retorch)

mlp <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 16), nn$ReLU(), nn$Linear(16, outputs))
fit <- pt_fit(mlp, Species ~ ., data = iris, seed = 1)
if (fit$rank == 0) print(fit)
