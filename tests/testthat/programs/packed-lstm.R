# A bidirectional LSTM that tags and classifies sequences of different lengths.
library(retorch)
rnn <- nn$utils$rnn
DataLoader <- torch$utils$data$DataLoader

torch$manual_seed(3)

Sentences <- pt_class(
  "Sentences",
  inherit = torch$utils$data$Dataset,
  initialize = function(lengths) {
    self$tokens <- lapply(lengths, function(n) torch$randint(1, 10, n))
  },
  `__len__` = function() {
    length(self$tokens)
  },
  `__getitem__` = function(i) {
    list(tokens = self$tokens[[i + 1]], label = self$tokens[[i + 1]]$sum() %% 2)
  }
)

collate <- function(items) {
  tokens <- lapply(items, function(item) item$tokens)
  labels <- torch$stack(lapply(items, function(item) item$label))
  list(x = rnn$pad_sequence(tokens, batch_first = TRUE), lengths = sapply(tokens, length), y = labels)
}

Tagger <- pt_module(
  "Tagger",
  initialize = function(words, width) {
    super$initialize()
    self$embedding <- nn$Embedding(words, width, padding_idx = 0)
    self$lstm <- nn$LSTM(width, width, num_layers = 2, batch_first = TRUE, dropout = 0.25, bidirectional = TRUE)
    self$tag <- nn$Linear(2 * width, 3)
    self$classify <- nn$Linear(2 * width, 2)
  },
  forward = function(x, lengths) {
    packed <- rnn$pack_padded_sequence(self$embedding(x), lengths, batch_first = TRUE, enforce_sorted = FALSE)
    start <- torch$zeros(2 * self$lstm$num_layers, x$shape[1], self$lstm$hidden_size)
    out <- self$lstm(packed, list(start, start))
    padded <- rnn$pad_packed_sequence(out[[1]], batch_first = TRUE)[[1]]
    hidden <- out[[2]][[1]]
    list(self$tag(padded), self$classify(torch$cat(list(hidden$py[-2], hidden$py[-1]), dim = 1)))
  }
)

loader <- DataLoader(Sentences(c(3, 6, 1, 4, 5, 2, 6, 3, 2)), batch_size = 4, shuffle = TRUE, collate_fn = collate)
model <- Tagger(10, 5)
optimizer <- torch$optim$RMSprop(model$parameters(), lr = 0.01)
criterion <- nn$CrossEntropyLoss(ignore_index = -100)
losses <- c()
norms <- c()
for (epoch in 1:2) {
  for (batch in pt_batches(loader)) {
    tags <- (batch$x %% 3)$masked_fill(batch$x == 0, -100)
    scores <- model(batch$x, batch$lengths)
    loss <- criterion(scores[[1]]$transpose(1, 2), tags) + criterion(scores[[2]], batch$y)
    optimizer$zero_grad()
    loss$backward()
    norms <- c(norms, nn$utils$clip_grad_norm_(model$parameters(), 1)$item())
    optimizer$step()
    losses <- c(losses, loss$item())
  }
}

scores <- model$eval()(torch$tensor(rbind(c(4, 2, 0), c(1, 7, 9)), dtype = torch$long), c(2, 3))
result <- list(
  losses = losses, norms = norms, tags = scores[[1]], classes = scores[[2]], words = model$embedding$weight
)
