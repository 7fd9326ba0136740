# An adaptive optimizer and a warm-up scheduler, which are saved halfway and go on as new objects.
library(retorch)
io <- pt_import("io")

torch$manual_seed(11)

Adaptive <- pt_class(
  "Adaptive",
  inherit = torch$optim$Optimizer,
  initialize = function(params, lr = 0.01, betas = c(0.9, 0.99), decay = 0) {
    super$initialize(params, list(lr = lr, betas = betas, decay = decay))
  },
  step = function(closure = NULL) {
    with(torch$no_grad(), {
      for (group in self$param_groups) {
        for (p in group$params) {
          if (is.null(p$grad)) {
            next
          }
          state <- self$state[[p]]
          if (length(state) == 0) {
            state$count <- 0
            state$mean <- torch$zeros_like(p)
            state$square <- torch$zeros_like(p)
          }
          state$count <- state$count + 1
          state$mean$lerp_(p$grad, 1 - group$betas[1])
          state$square <- group$betas[2] * state$square + (1 - group$betas[2]) * p$grad^2
          spread <- sqrt(state$square / (1 - group$betas[2]^state$count)) + 1e-3
          p$mul_(1 - group$lr * group$decay)$addcdiv_(state$mean, spread, value = -group$lr)
        }
      }
    })
  }
)

WarmCosine <- pt_class(
  "WarmCosine",
  inherit = torch$optim$lr_scheduler$LRScheduler,
  initialize = function(optimizer, warm, total) {
    self$warm <- warm
    self$total <- total
    super$initialize(optimizer)
  },
  get_lr = function() {
    rise <- min(1, (self$last_epoch + 1) / self$warm)
    self$base_lrs * rise * (1 + cos(pi * self$last_epoch / self$total)) / 2
  }
)

model <- nn$Sequential(nn$Linear(3, 5), nn$Tanh(), nn$Linear(5, 1))
model[[1]]$bias$requires_grad <- FALSE
groups <- list(list(params = model[[1]]$parameters(), decay = 1), list(params = model[[3]]$parameters(), lr = 0.2))
x <- torch$randn(20, 3)
y <- x$prod(dim = 1, keepdim = TRUE)
losses <- c()
rates <- c()

train <- function(optimizer, scheduler, steps) {
  for (step in seq_len(steps)) {
    optimizer$zero_grad()
    loss <- mean((model(x) - y)^2)
    loss$backward()
    optimizer$step()
    scheduler$step()
    losses <<- c(losses, loss$item())
    rates <<- c(rates, scheduler$get_last_lr())
  }
}

optimizer <- Adaptive(groups, lr = 0.1)
scheduler <- WarmCosine(optimizer, warm = 3, total = 10)
train(optimizer, scheduler, 4)
file <- io$BytesIO()
torch$save(list(optimizer = optimizer$state_dict(), scheduler = scheduler$state_dict()), file)

file$seek(0)
saved <- torch$load(file)
optimizer <- Adaptive(list(list(params = model[[1]]$parameters()), list(params = model[[3]]$parameters())))
scheduler <- WarmCosine(optimizer, warm = 1, total = 100)
optimizer$load_state_dict(saved$optimizer)
scheduler$load_state_dict(saved$scheduler)
train(optimizer, scheduler, 4)
state <- optimizer$state[[model[[1]]$weight]]
result <- list(losses = losses, rates = rates, count = state$count, square = state$square, fitted = model(x))
