# A convolutional GAN for small pictures, with a gradient penalty and a moving average of the generator.
library(retorch)
copy <- pt_import("copy")
isinstance <- pt_import("builtins")$isinstance

torch$manual_seed(2)

initialize_weights <- function(layer) {
  if (isinstance(layer, c(nn$Conv2d, nn$ConvTranspose2d))) {
    nn$init$normal_(layer$weight, 0, 0.2)
  } else if (isinstance(layer, nn$BatchNorm2d)) {
    nn$init$normal_(layer$weight, 1, 0.02)
    nn$init$constant_(layer$bias, 0)
  }
}

widen <- function(inputs, outputs) {
  list(nn$ConvTranspose2d(inputs, outputs, 4, 2, 1, bias = FALSE), nn$BatchNorm2d(outputs), nn$ReLU(TRUE))
}

gradient_penalty <- function(critic, real, fake) {
  share <- torch$rand(real$size(0), 1, 1, 1)
  between <- (share * real + (1 - share) * fake)$requires_grad_(TRUE)
  slope <- torch$autograd$grad(critic(between)$sum(), between, create_graph = TRUE)[[1]]
  ((slope$flatten(1)$norm(2, dim = 1) - 1)^2)$mean()
}

generator <- nn$Sequential(nn$Unflatten(1, c(3, 1, 1)), !!!widen(3, 4), nn$ConvTranspose2d(4, 1, 4, 2, 1), nn$Tanh())
critic <- nn$Sequential(nn$Conv2d(1, 4, 3, padding = 1), nn$LeakyReLU(0.2), nn$Conv2d(4, 1, c(4, 4)), nn$Flatten(0))
generator$apply(initialize_weights)
critic$apply(initialize_weights)
average <- copy$deepcopy(generator)$requires_grad_(FALSE)
generator_optimizer <- torch$optim$Adam(generator$parameters(), lr = 0.01, betas = c(0.5, 0.999))
critic_optimizer <- torch$optim$Adam(critic$parameters(), lr = 0.01, betas = c(0, 0.9))
criterion <- nn$BCEWithLogitsLoss()
size <- 8
critic_losses <- c()
generator_losses <- c()
for (step in 1:6) {
  real <- (torch$eye(4) + 0.1 * torch$randn(size, 1, 4, 4))$clamp(-1, 1)
  fake <- generator(torch$randn(size, 3))
  label <- torch$full(size, 0.9)
  critic$zero_grad()
  loss <- criterion(critic(real), label) + criterion(critic(fake$detach()), torch$zeros(size))
  loss <- loss + 0.1 * gradient_penalty(critic, real, fake$detach())
  loss$backward()
  critic_optimizer$step()
  critic_losses <- c(critic_losses, loss$item())

  generator$zero_grad()
  loss <- criterion(critic(fake), label$fill_(1))
  loss$backward()
  generator_optimizer$step()
  generator_losses <- c(generator_losses, loss$item())
  for (name in names(average$named_parameters())) {
    p <- average$get_parameter(name)
    p$data <- 0.75 * p$data + 0.25 * generator$get_parameter(name)$data
  }
}

result <- list(
  critic_losses = critic_losses,
  generator_losses = generator_losses,
  running_var = generator[[3]]$running_var,
  samples = average$eval()(torch$randn(2, 3))
)
