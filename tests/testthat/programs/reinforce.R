# REINFORCE, for a walker in a corridor whose goal is at the right end.
library(retorch)
Categorical <- torch$distributions$Categorical

torch$manual_seed(5)

Corridor <- pt_class(
  "Corridor",
  initialize = function(size) {
    self$size <- size
  },
  observe = function() {
    c(self$place / self$size, self$time / 10)
  },
  reset = function() {
    self$place <- 0
    self$time <- 0
    self$observe()
  },
  step = function(action) {
    self$place <- max(0, self$place + c(-1, 0, 1)[action + 1])
    self$time <- self$time + 1
    arrived <- self$place == self$size
    list(state = self$observe(), reward = if (arrived) 1 else -0.1, done = arrived || self$time >= 8)
  }
)

Policy <- pt_module(
  "Policy",
  initialize = function() {
    super$initialize()
    self$net <- nn$Sequential(nn$Linear(2, 8), nn$Tanh(), nn$Linear(8, 3))
    self$log_probs <- list()
    self$rewards <- c()
  },
  forward = function(x) {
    self$net(x)$softmax(dim = 1)
  }
)

act <- function(policy, state) {
  choice <- Categorical(policy(torch$tensor(state)$unsqueeze(0)))
  action <- choice$sample()
  policy$log_probs <- append(policy$log_probs, choice$log_prob(action))
  action$item()
}

learn <- function(policy, optimizer, discount = 0.9) {
  future <- 0
  returns <- c()
  for (reward in rev(policy$rewards)) {
    future <- reward + discount * future
    returns <- c(future, returns)
  }
  returns <- torch$tensor(returns)
  returns <- (returns - returns$mean()) / (returns$std() + torch$finfo(torch$float32)$eps)
  loss <- -(torch$cat(policy$log_probs) * returns)$sum()
  optimizer$zero_grad()
  loss$backward()
  optimizer$step()
  policy$log_probs <- list()
  policy$rewards <- c()
  loss$item()
}

corridor <- Corridor(2)
policy <- Policy()
optimizer <- torch$optim$SGD(policy$parameters(), lr = 0.1, momentum = 0.5)
actions <- c()
totals <- c()
losses <- c()
for (episode in 1:8) {
  state <- corridor$reset()
  repeat {
    actions <- c(actions, act(policy, state))
    outcome <- corridor$step(actions[length(actions)])
    policy$rewards <- c(policy$rewards, outcome$reward)
    state <- outcome$state
    if (outcome$done) {
      break
    }
  }
  totals <- c(totals, sum(policy$rewards))
  losses <- c(losses, learn(policy, optimizer))
}

result <- list(actions = actions, totals = totals, losses = losses, weight = policy$net[[1]]$weight)
