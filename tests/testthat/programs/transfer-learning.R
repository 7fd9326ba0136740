# Trains the last layers of a ResNet on a folder of images, which two workers read.
library(retorch)
torchvision <- pt_import("torchvision")
transforms <- torchvision$transforms
DataLoader <- torch$utils$data$DataLoader

torch$manual_seed(6)

folder <- tempfile()
colors <- c("red", "green", "blue")
for (channel in 1:3) {
  dir.create(file.path(folder, colors[channel]), recursive = TRUE)
  for (i in 1:5) {
    pixels <- torch$rand(3, 40, 48) / 2
    pixels[channel, , ] <- pixels[channel, , ] + 0.5
    torchvision$utils$save_image(pixels, file.path(folder, colors[channel], paste0(i, ".png")))
  }
}

Erase <- pt_class(
  "Erase",
  initialize = function(size) {
    self$size <- size
  },
  `__call__` = function(image) {
    top <- torch$randint(0, image$size(1) - self$size, 1)$item()
    image$py[, pt_slice(top, top + self$size), ] <- 0
    image
  }
)

tag_worker <- function(image) {
  image + 0.1 * (torch$utils$data$get_worker_info()$id + 1)
}

transform <- transforms$Compose(
  list(
    transforms$Resize(36),
    transforms$RandomCrop(c(32, 32)),
    transforms$RandomHorizontalFlip(),
    transforms$ColorJitter(brightness = 0.2),
    transforms$ToTensor(),
    Erase(4),
    transforms$Lambda(tag_worker),
    transforms$Normalize(c(0.5, 0.4, 0.3), c(1, 2, 1))
  )
)
images <- torchvision$datasets$ImageFolder(folder, transform = transform)
parts <- torch$utils$data$random_split(images, c(12, 3))
training <- DataLoader(parts[[1]], batch_size = 6, shuffle = TRUE, num_workers = 2, multiprocessing_context = "fork")
held_out <- DataLoader(parts[[2]], batch_size = 2, num_workers = 2, multiprocessing_context = "fork")

model <- torchvision$models$resnet18(weights = NULL)
parameters <- model$named_parameters()
for (name in names(parameters)) {
  parameters[[name]]$requires_grad <- startsWith(name, "layer4.1.bn")
}
model$fc <- nn$Linear(model$fc$in_features, length(images$classes))
trained <- Filter(\(p) p$requires_grad, model$parameters())
optimizer <- torch$optim$SGD(trained, lr = 0.01, momentum = 0.9)
scheduler <- torch$optim$lr_scheduler$StepLR(optimizer, step_size = 1, gamma = 0.5)
losses <- c()
for (epoch in 1:2) {
  for (batch in pt_batches(training)) {
    optimizer$zero_grad()
    loss <- nn$functional$cross_entropy(model(batch[[1]]), batch[[2]])
    loss$backward()
    optimizer$step()
    losses <- c(losses, loss$item())
  }
  scheduler$step()
}

model$eval()
with(torch$inference_mode(), {
  logits <- torch$cat(lapply(pt_batches(held_out), \(batch) model(batch[[1]])))
})
unlink(folder, recursive = TRUE)
result <- list(
  losses = losses,
  logits = logits,
  red = images$class_to_idx$red,
  trained = length(trained),
  scale = model$layer4[[2]]$bn2$weight[1:8]
)
