library_or_skip <- function(name) {
  package <- sub("[.].*", "", name)
  skip_if(is.null(pt_import("importlib.util")$find_spec(package)), sprintf("needs %s: run make test-programs", package))
  # gpytorch and pyro lag behind the newest PyTorch.
  skip_if_not(reticulate::py_module_available(package), sprintf("%s cannot be imported with this PyTorch", package))
  suppressWarnings(pt_import(name))
}

tiny_bert <- function(transformers, ...) {
  transformers$BertConfig(vocab_size = 8, num_hidden_layers = 1, hidden_size = 12, intermediate_size = 4, ...)
}

test_that("transformers gets lists, int values and int keys", {
  transformers <- library_or_skip("transformers")
  folder <- withr::local_tempdir()
  writeLines(c("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"), file.path(folder, "vocab.txt"))
  tokenizer <- transformers$BertTokenizer$from_pretrained(folder)
  rows <- list(list(input_ids = c(2, 3), label = 0), list(input_ids = c(2, 5, 3), label = 1))
  batch <- transformers$DataCollatorWithPadding(tokenizer)(rows)
  expect_identical(as.array(batch$input_ids), rbind(c(2L, 3L, 0L), c(2L, 5L, 3L)))
  expect_identical(as.vector(batch$labels), 0:1)
  config <- tiny_bert(transformers, label2id = list(neg = 0, pos = 1), id2label = list(`0` = "a", `1` = "b"))
  config$id2label <- list(`0` = "neg", `1` = "pos")
  expect_identical(python("repr((x.id2label, x.label2id))", x = config), "({0: 'neg', 1: 'pos'}, {'neg': 0, 'pos': 1})")
  model <- transformers$BertForSequenceClassification(config)
  classify <- transformers$pipeline("text-classification", model = model, tokenizer = tokenizer, device = "cpu")
  expect_in(classify("good")[[1]]$label, c("neg", "pos"))
})

test_that("a model of transformers compiles, and is recorded once", {
  model <- library_or_skip("transformers")$BertModel(tiny_bert(pt_import("transformers")))$eval()
  compiled <- pt_compile(function(ids) model(ids)$last_hidden_state)
  for (i in 1:3) {
    ids <- pt_tensor(matrix(i:(i + 3L), 2))
    expect_equal(as.array(compiled(ids)), as.array(model(ids)$last_hidden_state), tolerance = 1e-5)
  }
  expect_identical(recordings_of(compiled), 1L)
})

test_that("whole labels mean the task that the model and their shape say", {
  transformers <- library_or_skip("transformers")
  task <- function(labels, num_labels, rows = 2) {
    model <- transformers$BertForSequenceClassification(tiny_bert(transformers, num_labels = num_labels))
    expect_true(is.finite(model(input_ids = matrix(2, rows, 3), labels = labels)$loss$item()))
    model$config$problem_type
  }
  expect_identical(task(c(0, 1), 2), "single_label_classification")
  expect_identical(task(1, 2, rows = 1), "single_label_classification")
  expect_identical(task(c(0, 1), 1), "regression")
  expect_identical(task(diag(2), 2), "multi_label_classification")
})

test_that("generate() takes token ids as R writes them", {
  transformers <- library_or_skip("transformers")
  config <- transformers$GPT2Config(
    vocab_size = 4, n_embd = 4, n_layer = 1, n_head = 1, bos_token_id = 0, eos_token_id = 0
  )
  model <- transformers$GPT2LMHeadModel(config)$eval()
  banned <- lapply(0:2, function(id) c(2, id))
  settings <- list(max_new_tokens = 1, bad_words_ids = banned, pad_token_id = 0)
  by_position <- model$generate(rbind(c(1, 2)), !!!settings)
  by_name <- model$generate(input_ids = rbind(c(1, 2)), !!!settings)
  expect_identical(list(as.vector(by_position), as.vector(by_name)), list(1:3, 1:3))
})

test_that("gpytorch's lazy matrices and kernels take operators", {
  kernels <- library_or_skip("gpytorch")$kernels
  x <- pt_tensor(c(0, 1, 3))
  lazy <- kernels$RBFKernel()(x)
  dense <- as.array(lazy$to_dense())
  expect_equal(as.array((lazy + torch$eye(3))$to_dense()), dense + diag(3), tolerance = 1e-6)
  expect_equal(as.array((2 * lazy + diag(3))$to_dense()), 2 * dense + diag(3), tolerance = 1e-6)
  expect_equal(as.vector(lazy %*% torch$ones(3)), rowSums(dense), tolerance = 1e-6)
  expect_equal(as.vector(lazy %*% c(1, 1, 1)), rowSums(dense), tolerance = 1e-6)
  expect_equal(as.array((kernels$RBFKernel() + kernels$RBFKernel())(x)$to_dense()), 2 * dense, tolerance = 1e-6)
})

test_that("pyro's distributions take R's values, and can be inherited from", {
  pyro <- library_or_skip("pyro")
  d <- pyro$distributions
  expect_identical(d$Normal(0, 1)$expand(c(3))$batch_shape, 3L)
  expect_equal(as.vector(d$Normal(c(0, 1), 2)$log_prob(c(1, 1))), dnorm(1, 0:1, 2, log = TRUE), tolerance = 1e-6)
  expect_identical(d$Normal(pt_zeros(3), 1)$to_event(1)$event_shape, 3L)
  wide <- pt_class("Wide", inherit = d$Normal, initialize = function(loc) super$initialize(loc, 10))
  model <- function() pyro$sample("y", wide(1), obs = pt_tensor(3))
  trace <- pyro$poutine$trace(model)$get_trace()
  expect_equal(trace$log_prob_sum()$item(), dnorm(3, 1, 10, log = TRUE), tolerance = 1e-6)
  eta <- pt_ones(3, 2) %*% pt_ones(2)
  traced <- pyro$poutine$trace(function() pyro$sample("y", d$Normal(eta, 1), obs = pt_ones(3)))
  expect_error(traced$get_trace(), "c(m)", fixed = TRUE, class = "retorch_error_shape")
})

test_that("an R image acts as the NumPy one does", {
  v1 <- library_or_skip("torchvision.transforms")
  v2 <- v1$v2
  image <- array(seq(0, 1, length.out = 90), c(5, 6, 3))
  bytes <- array(as.raw(1:90), c(5, 6, 3))
  steps <- list(v1$ToTensor(), v2$ToImage(), v1$functional$to_tensor, v2$Compose(list(v2$ToImage(), v2$CenterCrop(4))))
  for (step in steps) {
    for (each in list(image, image[, , 1])) {
      expect_identical(as.array(step(each)), as.array(step(reticulate::np_array(each))))
    }
  }
  expect_equal(as.array(v1$ToTensor()(bytes)), aperm(array(1:90, c(5, 6, 3)), c(3, 1, 2)) / 255, tolerance = 1e-6)
  expect_identical(v1$ToPILImage()(bytes)$size, list(6L, 5L))
  expect_identical(dim(v2$Compose(list(function(path) image, v2$ToImage()))("a.png")), c(3L, 5L, 6L))
  folder <- withr::local_tempdir()
  dir.create(file.path(folder, "a"))
  file.create(file.path(folder, "a", "1.png"))
  data <- pt_import("torchvision")$datasets$ImageFolder(folder, v1$ToTensor(), loader = function(path) image)
  expect_identical(as.array(data[[1]][[1]]), aperm(image, c(3, 1, 2)))
  expect_error(v2$CenterCrop(2)(image), "ToImage", class = "retorch_error_shape")
  expect_identical(dim(v2$CenterCrop(2)(aperm(image, c(3, 1, 2)))), c(3L, 2L, 2L))
})
