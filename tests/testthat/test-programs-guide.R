# The guide's chunks are not evaluated when it is built, since they download models. This runs them on small files.

# Pictures of several sizes, in colors that say nothing about the class. Every third is a grayscale JPEG.
draw_picture <- function(shape, path, number) {
  size <- sample(80:120, 2)
  x <- outer(seq_len(size[[1]]) - size[[1]] / 2, rep(1, size[[2]]))
  y <- outer(rep(1, size[[1]]), seq_len(size[[2]]) - size[[2]] / 2)
  width <- runif(1, 5, 9)
  mask <- switch(shape,
    disc = x^2 + y^2 < (4 * width)^2,
    squares = (x %/% width + y %/% width) %% 2 == 0,
    stripes = x %/% width %% 2 == 0
  )
  channels <- lapply(1:3, function(i) ifelse(mask, runif(1, 0.6, 1), runif(1, 0, 0.4)))
  picture <- pt_import("torchvision.transforms.functional")$to_pil_image(torch$stack(lapply(channels, pt_tensor)))
  dir.create(dirname(path), showWarnings = FALSE, recursive = TRUE)
  if (number %% 3 == 0) picture$convert("L")$save(paste0(path, ".JPG")) else picture$save(paste0(path, ".png"))
}

write_reviews <- function() {
  words <- list(
    good = c("excellent", "wonderful", "great", "lovely", "superb", "perfect"),
    bad = c("terrible", "awful", "useless", "dreadful", "poor", "horrible")
  )
  rows <- expand.grid(
    word = unlist(words), thing = c("kettle", "book", "hotel", "service", "phone"),
    form = c("The %s is %s.", "Well, I found this %s really %s, I must say."), stringsAsFactors = FALSE
  )
  text <- sprintf(rows$form, rows$thing, rows$word)
  label <- ifelse(rows$word %in% words$good, "good", "bad")
  write.csv(data.frame(text = c(text, "", "No label."), label = c(label, "bad", NA)), "reviews.csv", row.names = FALSE)
  unseen <- c("A fantastic lamp.", "The meal was disgusting.", "This chair is appalling.", "The film is delightful.")
  write.csv(data.frame(text = unseen), "new-reviews.csv", row.names = FALSE)
}

test_that("the guide to images and text gets from files to the right predictions", {
  skip_if_not(identical(Sys.getenv("RETORCH_ALL_PROGRAMS"), "true"), "`make test-programs` runs this")
  skip_if_not_installed("knitr")
  guide <- normalizePath(test_path("..", "..", "vignettes", "images-and-text.Rmd"))
  hub <- pt_import("huggingface_hub")
  for (model in c("microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2")) {
    fetched <- try(hub$hf_hub_download(model, "model.safetensors"), silent = TRUE)
    skip_if(inherits(fetched, "try-error"), paste(model, "cannot be downloaded"))
  }

  withr::local_dir(withr::local_tempdir())
  withr::local_seed(1)
  shapes <- c("disc", "squares", "stripes")
  for (shape in shapes) for (i in 1:10) draw_picture(shape, file.path("photos", shape, i), i)
  new_shapes <- shapes[c(3, 1, 2, 2, 3, 1)]
  for (i in seq_along(new_shapes)) draw_picture(new_shapes[[i]], file.path("new-photos", i), i)
  write_reviews()

  variables <- new.env(parent = globalenv())
  knitr::purl(guide, "guide.R", quiet = TRUE)
  expect_no_warning(capture.output(suppressMessages(source("guide.R", variables, print.eval = TRUE))))

  expect_identical(dim(variables$features), c(30L, 2048L))
  expect_identical(variables$new_photos$class, factor(new_shapes))
  expect_identical(nrow(variables$reviews), 120L)
  labels <- factor(c("good", "bad", "bad", "good"))
  expect_identical(variables$new_reviews$label, labels)
  # A fixed embedding of twelve words ranks unseen ones rightly, but cannot place the threshold among them.
  expect_identical(predict(variables$embedded_fit, variables$reviews), factor(variables$reviews$label))
  good <- predict(variables$embedded_fit, variables$new_reviews, type = "prob")[, "good"]
  expect_gt(min(good[labels == "good"]), max(good[labels == "bad"]))
  expect_identical(predict(readRDS("image-fit.rds"), variables$new_features), factor(new_shapes))
  expect_identical(predict(readRDS("text-fit.rds"), variables$tokenize(variables$new_reviews$text)), labels)
})
