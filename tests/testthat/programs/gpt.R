# A small GPT that learns the letters of a sentence, and then samples from them.
library(retorch)
functional <- nn$functional

torch$manual_seed(4)

Attention <- pt_module(
  "Attention",
  initialize = function(config) {
    super$initialize()
    self$heads <- config$heads
    self$qkv <- nn$Linear(config$width, 3 * config$width)
    self$out <- nn$Linear(config$width, config$width)
    self$register_buffer("mask", torch$tril(torch$ones(config$context, config$context))$py[NULL, NULL])
  },
  forward = function(x) {
    n <- x$size(1)
    parts <- self$qkv(x)$split(x$size(2), dim = 2)
    parts <- lapply(parts, \(part) part$view(x$size(0), n, self$heads, x$size(2) %/% self$heads)$transpose(1, 2))
    scores <- parts[[1]] %*% parts[[2]]$transpose(-2, -1) / sqrt(parts[[2]]$size(-1))
    scores <- scores$masked_fill(self$mask$py[, , pt_slice(to = n), pt_slice(to = n)] == 0, -Inf)
    mixed <- functional$dropout(scores$softmax(dim = -1), 0.1, self$training) %*% parts[[3]]
    self$out(mixed$transpose(1, 2)$contiguous()$view(x$shape))
  }
)

Block <- pt_module(
  "Block",
  initialize = function(config) {
    super$initialize()
    width <- config$width
    self$attend <- nn$Sequential(nn$LayerNorm(width), Attention(config))
    self$mlp <- nn$Sequential(nn$LayerNorm(width), nn$Linear(width, 16), nn$GELU(), nn$Linear(16, width))
  },
  forward = function(x) {
    x <- x + self$attend(x)
    x + self$mlp(x)
  }
)

GPT <- pt_module(
  "GPT",
  initialize = function(config) {
    super$initialize()
    self$config <- config
    self$tables <- nn$ModuleDict(list(token = nn$Embedding(config$letters, config$width)))
    self$position <- nn$Parameter(torch$zeros(1, config$context, config$width))
    self$blocks <- nn$ModuleList(lapply(seq_len(config$depth), \(i) Block(config)))
    self$head <- nn$Linear(config$width, config$letters, bias = FALSE)
    self$tables$token$weight <- self$head$weight
    self$apply(self$reset)
  },
  reset = function(layer) {
    if (inherits(layer, "torch.nn.modules.linear.Linear")) {
      nn$init$normal_(layer$weight, mean = 0, std = 0.2)
    }
  },
  forward = function(tokens, targets = NULL) {
    x <- self$tables[["token"]](tokens) + self$position$py[, pt_slice(to = tokens$size(1))]
    for (block in as.list(self$blocks)) {
      x <- block(x)
    }
    logits <- self$head(x)
    if (is.null(targets)) {
      return(logits)
    }
    functional$cross_entropy(logits$view(-1, logits$size(-1)), targets$view(-1))
  },
  generate = function(tokens, count, temperature = 1, top_k = NULL) {
    for (i in seq_len(count)) {
      logits <- self(tokens$py[, pt_slice(-self$config$context)])$py[, -1, ] / temperature
      if (!is.null(top_k)) {
        best <- torch$topk(logits, min(top_k, logits$size(-1)))$values
        logits[logits < best$py[, list(-1)]] <- -Inf
      }
      tokens <- torch$cat(list(tokens, torch$multinomial(logits$softmax(-1), num_samples = 1)), dim = 1)
    }
    tokens
  }
)

text <- strsplit("a banana and an ananas and a bandana", "")[[1]]
alphabet <- unique(text)
data <- torch$tensor(match(text, alphabet) - 1, dtype = torch$long)
config <- list(letters = length(alphabet), context = 6, width = 8, heads = 2, depth = 2)
model <- GPT(config)
matrices <- Filter(\(p) p$dim() >= 2, model$parameters())
others <- Filter(\(p) p$dim() < 2, model$parameters())
optimizer <- torch$optim$AdamW(list(list(params = matrices, weight_decay = 1), list(params = others, weight_decay = 0)))
losses <- c()
for (step in 1:6) {
  for (group in optimizer$param_groups) {
    group$lr <- 0.02 * min(1, step / 3)
  }
  starts <- torch$randint(length(data) - config$context, 4)$tolist()
  x <- torch$stack(lapply(starts, \(i) data$py[pt_slice(i, i + config$context)]))
  y <- torch$stack(lapply(starts, \(i) data$py[pt_slice(i + 1, i + 1 + config$context)]))
  loss <- model(x, y)
  optimizer$zero_grad(set_to_none = TRUE)
  loss$backward()
  optimizer$step()
  losses <- c(losses, loss$item())
}

model$eval()
with(torch$no_grad(), {
  sampled <- model$generate(torch$zeros(c(3, 1), dtype = torch$long), 10, temperature = 2, top_k = 3)
})
count <- sum(sapply(model$parameters(), \(p) p$numel()))
result <- list(losses = losses, sampled = sampled, count = count, tokens = model$tables$token$weight)
