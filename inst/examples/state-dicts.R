# Prints, saves and reloads the state of a layer and of its optimizer.
library(retorch)
pt_seed(1)
device <- pt_device()

build <- function() {
  model <- nn$Linear(5, 2) |> pt_to(device)
  list(model = model, optimizer = torch$optim$Adam(model$parameters(), lr = 0.01))
}
train <- function(run) {
  run$optimizer$zero_grad()
  run$model(matrix(1:15 / 10, 3))$square()$mean()$backward()
  run$optimizer$step()
}

first <- build()
train(first)
print(first$model$state_dict())
print(first$optimizer$state_dict()$state)

path <- tempfile(fileext = ".pt")
torch$save(list(model = first$model$state_dict(), optimizer = first$optimizer$state_dict()), path)

second <- build()
checkpoint <- torch$load(path, map_location = "cpu")
second$model$load_state_dict(checkpoint$model)
second$optimizer$load_state_dict(checkpoint$optimizer)

train(first)
train(second)
resumed_exactly <- torch$equal(first$model$weight, second$model$weight)
cat("The reloaded run takes the same next step:", resumed_exactly, "\n")
