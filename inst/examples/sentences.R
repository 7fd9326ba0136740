# Sentence embeddings from a pretrained model (90 MB, from the Hugging Face hub), and a classifier trained on them.
reticulate::py_require("transformers")
library(retorch)
transformers <- pt_import("transformers")

name <- "sentence-transformers/all-MiniLM-L6-v2"
tokenizer <- transformers$AutoTokenizer$from_pretrained(name)
encoder <- transformers$AutoModel$from_pretrained(name) |> pt_to("auto")

embed <- function(sentences) {
  tokens <- tokenizer(sentences, padding = TRUE, truncation = TRUE, return_tensors = "pt") |> pt_to("auto")
  words <- with(torch$no_grad(), encoder(!!!tokens)$last_hidden_state)
  mask <- tokens$attention_mask$unsqueeze(-1)
  as.matrix(nn$functional$normalize((words * mask)$sum(dim = 1) / mask$sum(dim = 1), dim = 1))
}

# Made up for this example.
sentences <- list(
  cooking = c(
    "Simmer the onions until they are soft.", "The dough has to rise overnight.", "Add a pinch of salt to the soup.",
    "Roast the peppers in a hot oven.", "Whisk the eggs with sugar and cream."
  ),
  statistics = c(
    "The confidence interval includes zero.", "We fitted a mixed model to the panel.", "The residuals look skewed.",
    "A larger sample lowers the variance.", "The prior hardly moves the posterior."
  ),
  weather = c(
    "Heavy rain is expected tonight.", "A cold front arrives from the north.", "Fog will clear by noon.",
    "The storm brought hail and strong winds.", "Tomorrow stays sunny and dry."
  )
)
text <- unlist(sentences, use.names = FALSE)
embeddings <- embed(text)
fit <- pt_fit(nn$Linear, embeddings, rep(names(sentences), lengths(sentences)))

new <- c("Bake the bread for forty minutes.", "The regression slope is not significant.", "Snow is likely on Monday.")
predicted <- predict(fit, embed(new))
print(data.frame(new, predicted))
