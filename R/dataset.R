#' Data sets and batches
#'
#' `pt_dataset()` makes a data set for [pt_fit()], `pt_batches()` or a PyTorch `DataLoader`. `pt_batches()` takes one
#' pass over any of these, and puts each batch on the device. Data in memory is indexed once for each batch, not row by
#' row.
#'
#' A data set consists of parts with the same rows, such as the predictors and the outcome. A data frame of numbers is
#' one part, a matrix. In any other, the numeric columns are the part `x`, and each factor or text column is a part of
#' its own. Where an outcome is wanted, it is the part named `y`, `labels`, `label`, `target` or `targets`, or else the
#' last.
#'
#' A level has the same code in every batch. If `batch` gives text, all the rows are read once more to find its levels.
#' To spare that, give a factor that has all the levels in each batch.
#'
#' For [pt_fit()], an integer outcome that counts from 0 is class labels, and a `Surv()` is a survival time.
#'
#' Each element of `pt_batches()` fetches its batch when you use `$`, `[[` or `as.list()` on it, so that only one is in
#' memory at a time. Call it again in each epoch for a new shuffle. A `DataLoader` gives the batches that Python's `for`
#' gives under the same seed. A stream of unknown length is read at once, up to 10,000 batches; `each` has no such
#' limit.
#'
#' @param ... The parts: vectors, arrays, data frames or tensors, with the rows along the first dimension.
#' @param length In place of parts: the number of rows, or a function that gives it.
#' @param batch With `length`: a function of row numbers, counted from 1, that gives a part or a list of parts.
#' @param data A data set or `DataLoader`, or what `pt_dataset()` takes as one part or a list of them.
#' @param batch_size The rows in a batch. A `DataLoader` keeps its own.
#' @param shuffle Whether to draw the rows in random order. A `DataLoader` keeps its own.
#' @param device A device: see [pt_device()].
#' @param each A function to call on each batch.
#' @return `pt_dataset()`: a PyTorch data set. `pt_batches()`: a list of the batches, or of what `each` gave for them.
#' @examplesIf pt_is_ready()
#' flowers <- pt_dataset(x = iris[1:4], y = iris$Species)
#' for (batch in pt_batches(flowers, batch_size = 64, shuffle = TRUE, device = "auto")) {
#'   print(dim(batch$x))
#' }
#'
#' rows <- function(i) list(x = cbind(i / 1000), y = (i / 1000)^2)
#' squares <- pt_dataset(length = 1000, batch = rows)
#' pt_batches(squares, 400, each = function(batch) mean(batch$y))
#' @export
pt_dataset <- function(..., length = NULL, batch = NULL) {
  call <- sys.call()
  if (is.null(length) && is.null(batch)) {
    return(array_dataset(list2(...), call))
  }
  if (...length() || !is.function(batch)) abort_argument("batch", "a function, given with `length` alone")
  if (is.function(length)) length <- length()
  check_count(length)
  read <- batch_reader(batch, length)
  fetch <- function(rows) read(as.vector(rows))
  describe <- function() codings_of(withr::with_preserve_seed(read(seq_len(min(length, 2L)))))
  helper("training.data.datasets.from_function", as.integer(length), fetch, describe, call = call)
}

array_dataset <- function(parts, call) {
  parts <- as_parts(parts)
  helper("training.data.datasets.from_arrays", parts, codings_of(parts), call = call)
}

# For inst/python/retorch/training/data/coding.py.
codings_of <- function(parts) {
  describe <- function(part, name) {
    target <- target_of(part, name)
    c(target[c("name", "is_ordered", "is_survival")], lapply(lapply(target[c("levels", "columns")], as_utf8), I))
  }
  codings <- unname(Map(describe, parts, as_utf8(rlang::names2(parts))))
  as.character(jsonlite::toJSON(codings, auto_unbox = TRUE, na = "string"))
}

column_names <- function(part) {
  is_table <- is.matrix(part) || (is.data.frame(part) && all(lengths(lapply(part, dim)) == 0L))
  as.character(if (is_table && !anyDuplicated(colnames(part))) colnames(part))
}

as_parts <- function(parts) {
  lapply(split_parts(parts), function(part) if (is_text_part(part)) as_factor(plain_column(part)) else part)
}

is_text_part <- function(part) is.character(part) && !is.array(part)

split_parts <- function(parts) {
  if (length(parts) == 1L && is_collection(parts[[1L]])) parts <- plain_list(parts[[1L]])
  for (part in Filter(is.data.frame, parts)) refuse_case_weights(part)
  is_mixed <- function(part) is.data.frame(part) && !all(vapply(part, is_r_numbers, TRUE))
  split <- lapply(seq_along(parts), function(i) {
    if (!is_mixed(parts[[i]])) {
      return(parts[i])
    }
    numbers <- vapply(parts[[i]], is_r_numbers, TRUE)
    c(if (any(numbers)) list(x = parts[[i]][numbers]), as.list(parts[[i]])[!numbers])
  })
  lapply(do.call(c, split), function(part) if (inherits(part, "Surv")) as_survival(part) else part)
}

is_r_numbers <- function(x) (is.numeric(x) || is.logical(x)) && !inherits(x, "Surv")

# Sorted the same way in every locale, so that the codes are.
as_factor <- function(x) {
  values <- unique(as.character(x))
  factor(x, values[order(as_utf8(values), method = "radix", na.last = NA)])
}

# Among parts of these names.
outcome_place <- function(names) {
  named <- if (all(nzchar(names))) match(c("y", "labels", "label", "target", "targets"), names)
  c(named[!is.na(named)], length(names))[[1L]]
}

# Whether Python can take batches from `x` as it is.
is_dataset <- function(x) reticulate::is_py_object(x) && !inherits(x, c("torch.Tensor", "numpy.ndarray"))

most_streamed_batches <- 10000L

#' @rdname pt_dataset
#' @export
pt_batches <- function(data, batch_size = 32, shuffle = FALSE, device = NULL, each = NULL) {
  call <- sys.call()
  check_count(batch_size)
  check_flag(shuffle)
  if (!is.null(each) && !is.function(each)) abort_argument("each", "a function", each)
  if (!is_dataset(data)) data <- array_dataset(list(data), call)
  seed <- if (inherits(data, "torch.utils.data.dataloader.DataLoader")) globalenv()$.Random.seed
  pass <- helper("training.data.passes.Pass", data, as.integer(batch_size), shuffle, device, call = call)
  count <- pass$count()
  latest <- list(0L)
  fetch <- function(number) {
    if (number < latest[[1L]] && !is.null(seed)) {
      # A loader starts again to go back, and a sampler that is written in R has to draw as it did.
      withr::local_preserve_seed()
      rlang::env_poke(globalenv(), ".Random.seed", seed)
    }
    if (latest[[1L]] != number) latest <<- list(number, invoke(pass, "batch", list(number), call))
    latest[[2L]]
  }
  if (is.null(each) && !is.null(count)) {
    return(lapply(seq_len(count), function(number) `oldClass<-`(list(fetch, number), "retorch_batch")))
  }
  results <- list()
  while (!is.null(batch <- fetch(length(results) + 1L))) {
    if (is.null(each) && length(results) == most_streamed_batches) {
      abort_retorch("argument", "The stream has more than 10,000 batches.", "Pass a function as `each`.", call = call)
    }
    results[length(results) + 1L] <- list(if (is.null(each)) batch else each(batch))
  }
  results
}

batch_value <- function(x) .subset2(x, 1L)(.subset2(x, 2L))

#' @export
as.list.retorch_batch <- function(x, ...) {
  value <- batch_value(x)
  if (is.list(value)) value else list(value)
}

#' @export
`$.retorch_batch` <- function(x, name) {
  value <- batch_value(x)
  if (is.list(value)) value[[name]] else eval(call("$", quote(value), name))
}

#' @export
`[[.retorch_batch` <- function(x, i) as.list(x)[[i]]

#' @export
`[.retorch_batch` <- function(x, i) as.list(x)[i]

#' @export
`$<-.retorch_batch` <- function(x, name, value) `[[<-`(as.list(x), name, value = value)

#' @export
`[[<-.retorch_batch` <- function(x, i, value) `[[<-`(as.list(x), i, value = value)

#' @export
length.retorch_batch <- function(x) if (is_live_reference(environment(.subset2(x, 1L))$pass)) length(as.list(x)) else 0L

#' @export
names.retorch_batch <- function(x) names(as.list(x))

#' @export
print.retorch_batch <- function(x, ...) {
  utils::str(as.list(x))
  invisible(x)
}

# Reads nothing, since RStudio calls it on every batch of a list.
#' @exportS3Method utils::str
str.retorch_batch <- function(object, ...) cat(" <batch ", .subset2(object, 2L), ">\n", sep = "")
