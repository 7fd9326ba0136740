# The models of models.py, line by line.
functional <- pt_import("torch.nn.functional")

block <- pt_module(
  "Block",
  initialize = function(width, heads) {
    self$heads <- heads
    self$norm1 <- nn$LayerNorm(width)
    self$qkv <- nn$Linear(width, 3 * width)
    self$out <- nn$Linear(width, width)
    self$norm2 <- nn$LayerNorm(width)
    self$up <- nn$Linear(width, 4 * width)
    self$down <- nn$Linear(4 * width, width)
  },
  forward = function(x) {
    size <- x$shape
    parts <- self$qkv(self$norm1(x))$split(size[[3]], dim = 2)
    qkv <- lapply(parts, function(part) part$view(size[[1]], size[[2]], self$heads, -1)$transpose(1, 2))
    weights <- functional$softmax(qkv[[1]]$matmul(qkv[[2]]$transpose(-2, -1)) / sqrt(size[[3]] / self$heads), dim = -1)
    x <- x + self$out(weights$matmul(qkv[[3]])$transpose(1, 2)$reshape(size[[1]], size[[2]], size[[3]]))
    x + self$down(functional$gelu(self$up(self$norm2(x))))
  }
)

transformer <- function() nn$Sequential(block(64, 4), block(64, 4))

conv_net <- pt_module(
  "ConvNet",
  initialize = function() {
    self$conv1 <- nn$Conv2d(3, 32, 3, padding = 1)
    self$conv2 <- nn$Conv2d(32, 64, 3, padding = 1)
    self$conv3 <- nn$Conv2d(64, 128, 3, padding = 1)
    self$head <- nn$Linear(128, 10)
  },
  forward = function(x) {
    x <- functional$max_pool2d(self$conv1(x)$relu(), 2)
    x <- functional$max_pool2d(self$conv2(x)$relu(), 2)
    self$head(self$conv3(x)$relu()$mean(dim = c(2, 3)))
  }
)

one_layer <- pt_module("OneLayer", initialize = function() self$fc <- nn$Linear(4, 4), forward = function(x) self$fc(x))
