# A convolutional net, written in R, on 1,797 handwritten digits of 8 x 8 pixels.
# scikit-learn ships them. They are from the UCI repository, and were collected by E. Alpaydin and C. Kaynak.
reticulate::py_require("scikit-learn")
library(retorch)
pt_seed(1)

digits <- pt_import("sklearn.datasets")$load_digits()
images <- array(digits$images / 16, c(1797, 1, 8, 8))
labels <- factor(digits$target)
held_out <- sample(1797, 400)

conv_net <- pt_module(
  "ConvNet",
  initialize = function(classes) {
    self$convolutions <- list(nn$Conv2d(1, 16, 3, padding = 1), nn$Conv2d(16, 32, 3, padding = 1))
    self$head <- nn$Sequential(nn$MaxPool2d(2), nn$Flatten(), nn$Dropout(0.2), nn$Linear(32 * 4 * 4, classes))
  },
  forward = function(x) {
    for (convolution in self$convolutions) x <- convolution(x)$relu()
    self$head(x)
  }
)

fit <- pt_fit(
  conv_net(10), images[-held_out, , , , drop = FALSE], labels[-held_out],
  lr = 0.005, epochs = 12, scheduler = "cosine", validation = 0.1, metrics = "accuracy"
)
accuracy <- mean(predict(fit, images[held_out, , , , drop = FALSE]) == labels[held_out])
cat(sprintf("Held-out accuracy on %s: %.3f\n", fit$device, accuracy))
