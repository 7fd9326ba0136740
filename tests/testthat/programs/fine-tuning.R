# Fine-tunes a tiny BERT classifier with Hugging Face's Trainer.
library(retorch)
transformers <- pt_import("transformers")

transformers$set_seed(7)

dir.create(folder <- tempfile())
words <- c("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "very", "good", "bad", "film", "plot", "##s")
writeLines(words, file.path(folder, "vocab.txt"))
tokenizer <- transformers$BertTokenizer$from_pretrained(folder)
texts <- c("a good film", "bad", "very very good plots", "a very bad film", "good", "bad films", "a good yarn")
labels <- as.integer(c(1, 0, 1, 0, 1, 0, 1))

Reviews <- pt_class(
  "Reviews",
  inherit = torch$utils$data$Dataset,
  initialize = function(texts, labels) {
    self$texts <- texts
    self$labels <- labels
  },
  `__len__` = function() {
    length(self$texts)
  },
  `__getitem__` = function(i) {
    item <- tokenizer(self$texts[i + 1], truncation = TRUE, max_length = 6)
    item$labels <- self$labels[i + 1]
    item
  }
)

Recorder <- pt_class(
  "Recorder",
  inherit = transformers$TrainerCallback,
  initialize = function(last_step) {
    self$last_step <- last_step
    self$losses <- c()
  },
  on_log = function(args, state, control, logs = NULL, ...) {
    if ("loss" %in% names(logs)) {
      self$losses <- c(self$losses, logs$loss)
    }
  },
  on_step_end = function(args, state, control, ...) {
    if (state$global_step >= self$last_step) {
      control$should_training_stop <- TRUE
    }
  }
)

compute_metrics <- function(prediction) {
  margin <- prediction$predictions[, 2] - prediction$predictions[, 1]
  list(accuracy = mean((margin > 0) == prediction$label_ids), margin = mean(margin))
}

config <- transformers$BertConfig(
  vocab_size = length(tokenizer),
  hidden_size = 8,
  num_hidden_layers = 1,
  num_attention_heads = 2,
  intermediate_size = 16,
  initializer_range = 0.3,
  num_labels = 2
)
model <- transformers$BertForSequenceClassification(config)
arguments <- transformers$TrainingArguments(
  output_dir = folder,
  num_train_epochs = 3,
  per_device_train_batch_size = 3,
  learning_rate = 0.02,
  warmup_steps = 2,
  weight_decay = 0.1,
  logging_steps = 1,
  eval_strategy = "epoch",
  save_strategy = "no",
  report_to = "none",
  disable_tqdm = TRUE,
  use_cpu = TRUE
)
recorder <- Recorder(7)
trainer <- transformers$Trainer(
  model = model,
  args = arguments,
  train_dataset = Reviews(texts, labels),
  eval_dataset = Reviews(texts[1:4], labels[1:4]),
  data_collator = transformers$DataCollatorWithPadding(tokenizer),
  compute_metrics = compute_metrics,
  callbacks = list(recorder)
)
trainer$remove_callback(transformers$PrinterCallback)
outcome <- trainer$train()
metrics <- trainer$evaluate()
inputs <- tokenizer(c("good plot", "a bad bad film"), padding = TRUE, return_tensors = "pt")
unlink(folder, recursive = TRUE)
result <- list(
  losses = recorder$losses,
  steps = outcome$global_step,
  metrics = c(metrics$eval_loss, metrics$eval_accuracy, metrics$eval_margin),
  tokens = inputs$input_ids,
  logits = model(!!!inputs)$logits
)
