# Private training: each row's gradient is clipped on its own, and noise is added to their sum.
library(retorch)
dict <- pt_import("builtins")$dict
functional_call <- torch$func$functional_call
grad <- torch$func$grad
vmap <- torch$func$vmap

torch$manual_seed(9)

Net <- pt_module(
  "Net",
  initialize = function() {
    super$initialize()
    self$hidden <- nn$Linear(4, 6)
    self$out <- nn$Linear(6, 3)
    self$register_buffer("center", torch$linspace(-1, 1, 4))
  },
  forward = function(x) {
    self$out(tanh(self$hidden(x - self$center)) / 2)
  }
)

model <- Net()
x <- torch$randn(10, 4)
y <- torch$randint(0, 3, 10)
params <- lapply(dict(model$named_parameters()), \(p) p$detach())
buffers <- dict(model$named_buffers())

row_loss <- function(params, buffers, row, label) {
  logits <- functional_call(model, list(params, buffers), list(row$unsqueeze(0)))
  nn$functional$cross_entropy(logits, label$unsqueeze(0)) + 0.01 * sum(params$out.weight^2)
}

row_gradients <- vmap(grad(row_loss), in_dims = list(NULL, NULL, 0, 0))
losses <- c()
for (step in 1:4) {
  gradients <- row_gradients(params, buffers, x, y)
  norms <- torch$cat(lapply(gradients, \(g) g$flatten(1)), dim = 1)$norm(dim = 1)
  shrink <- (1 / norms)$clamp(max = 1)
  for (name in names(params)) {
    total <- torch$einsum("i,i...->...", shrink, gradients[[name]])
    params[[name]] <- params[[name]] - 0.5 * (total + 0.1 * torch$randn_like(total)) / length(y)
  }
  losses <- c(losses, vmap(row_loss, in_dims = list(NULL, NULL, 0, 0))(params, buffers, x, y)$mean()$item())
}

model$load_state_dict(params, strict = FALSE)
result <- list(losses = losses, norms = norms, gradients = gradients$out.bias, logits = model(x))
