# A variational autoencoder for binary patterns.
library(retorch)
functional <- nn$functional
DataLoader <- torch$utils$data$DataLoader
TensorDataset <- torch$utils$data$TensorDataset

torch$manual_seed(1)

VAE <- pt_module(
  "VAE",
  initialize = function(side, hidden = 16, latent = 2) {
    super$initialize()
    self$side <- side
    self$encoder <- nn$Sequential(nn$Flatten(), nn$Linear(side * side, hidden), nn$ReLU())
    self$heads <- nn$Linear(hidden, 2 * latent)
    self$decoder <- nn$Sequential(nn$Linear(latent, hidden), nn$ReLU(), nn$Linear(hidden, side^2))
  },
  encode = function(x) {
    self$heads(self$encoder(x))$chunk(2, dim = 1)
  },
  draw = function(mu, log_var) {
    if (!self$training) {
      return(mu)
    }
    mu + torch$randn_like(mu) * exp(0.5 * log_var)
  },
  decode = function(z) {
    torch$sigmoid(self$decoder(z))$view(-1, 1, self$side, self$side)
  },
  forward = function(x) {
    q <- self$encode(x)
    list(image = self$decode(self$draw(!!!q)), mu = q[[1]], log_var = q[[2]])
  }
)

negative_elbo <- function(x, image, mu, log_var) {
  fit <- functional$binary_cross_entropy(image, x, reduction = "sum")
  divergence <- -0.5 * sum(1 + log_var - mu^2 - log_var$exp())
  (fit + divergence) / x$size(0)
}

images <- (torch$rand(40, 1, 4, 4) < torch$linspace(0.1, 0.9, 4))$float()
loader <- DataLoader(TensorDataset(images), batch_size = 16, shuffle = TRUE)
model <- VAE(4)
optimizer <- torch$optim$Adam(model$parameters(), lr = 1e-2, betas = c(0.8, 0.99))
losses <- c()
for (epoch in 1:3) {
  for (batch in pt_batches(loader)) {
    loss <- do.call(negative_elbo, c(list(batch[[1]]), model(batch[[1]])))
    optimizer$zero_grad()
    loss$backward()
    optimizer$step()
    losses <- c(losses, loss$item())
  }
}

model$eval()
with(torch$no_grad(), {
  rebuilt <- model(images[1:3, , , , drop = FALSE])$image
  samples <- model$decode(torch$randn(2, 2))
})
result <- list(losses = losses, rebuilt = rebuilt, samples = samples, heads = model$heads$weight)
