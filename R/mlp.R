#' A ready network for data frames
#'
#' `pt_mlp()` describes a network that needs no tuning and no preprocessing. Give it to [pt_fit()] as the model, with a
#' formula and a data frame, or with a data frame or a matrix as `x` and the outcome as `y`. A sparse matrix of the
#' package Matrix is made dense one batch at a time.
#'
#' The model is an ensemble of small multilayer perceptrons, its members, which run side by side as one batched matrix
#' product. A prediction is made from the mean of their outputs.
#'
#' @section Predictors:
#' A number is centred on its median and divided by its interquartile range, and each member learns a piecewise-linear
#' function of it, so skewed columns and outliers need no transformation. Dates and ordered factors count as numbers. A
#' factor or a column of text gets an embedding, which is a learned vector for each level, and may have thousands of
#' levels.
#'
#' No row is dropped for a missing predictor, since the network learns what a missing value means. A level that
#' training did not see counts as missing, as does a blank. If none of a column's values is known, it was probably coded
#' otherwise, and that is an error. The exceptions are a single row, and up to 20 rows if the factor has ten times as
#' many levels.
#'
#' After each epoch, the embedding of a factor with more than 20 levels is shrunk as far as that helps the held-out
#' rows. So a column of identifiers costs next to nothing, and one that matters still counts.
#'
#' `fit$model` takes one matrix, with a column for each predictor. It holds the scaled numbers, the codes of the levels
#' from 1, and `NaN` for what is missing.
#'
#' @section Wide data:
#' With at least 20 columns, and fewer than 10 rows for each column, every member also has a linear model: a lasso or
#' partial least squares, whichever cross-validates better. The held-out rows decide its share of the prediction.
#' `valid_loss` is that of the perceptrons alone, and so may be far worse than the fit. A sparse matrix of more than 500
#' columns reaches the perceptrons as 16 linear combinations of them.
#'
#' @section Intervals:
#' With `loss = "quantile"`, each quantile is moved after training until it has its share of the held-out rows below
#' it. The intervals of `predict(interval = "prediction")` thus cover what they claim of new rows like those, on average
#' over the rows. A 90% interval needs 39 held-out rows for that, and a warning says if there are too few. `valid_loss`
#' is that before this step.
#'
#' @section Training:
#' These defaults replace those of [pt_fit()], and any that you give there overrules them.
#'
#' | Argument | Default |
#' |---|---|
#' | `epochs` | At most 200,000 divided by the number of rows, but from 40 to 150 |
#' | `patience` | 10 |
#' | `optimizer`, `lr` | Adam with `betas` of 0.9 and 0.95, at 0.01 |
#' | `batch_size` | A twentieth of the rows, but from 32 to 256 |
#' | `validation` | Each member holds out its own fold of the rows |
#'
#' With the default `validation`, the ensemble learns from every row and still knows when to stop. The history's
#' `valid_loss` is then the loss of each row under the one member that did not train on it, so it is usually a little
#' worse than the ensemble's loss on new data. With fewer than five members, each holds out a fifth of the rows.
#' Copies of a row, as from a join, share a fold if the predictors include a measured number. If you
#' give `validation`, all members train on all the other rows, and with `validation = 0` nothing is held out, and
#' so there is no early stop, shrinking, linear model or calibration.
#'
#' The weights that are validated and kept are a running average over the latest steps. `compile = TRUE`, [pt_launch()]
#' and lists of outcomes are not supported.
#'
#' @param hidden_units The width of each hidden layer.
#' @param layers The number of hidden layers.
#' @param dropout The share of the last hidden layer's units that is dropped in each step of training.
#' @param activation `"gelu"`, `"relu"`, `"silu"`, `"elu"`, `"selu"`, `"leaky_relu"`, `"mish"`, `"softplus"`, `"tanh"`,
#'   `"sigmoid"` or `"linear"`.
#' @param weight_decay Each step shrinks the weights by this share of the learning rate, as AdamW does.
#' @param members The number of networks in the ensemble. The time of a fit grows with it.
#' @return A description of the model, for [pt_fit()]. Making one does not start Python.
#' @examplesIf pt_is_ready()
#' fit <- pt_fit(pt_mlp(), Ozone ~ ., airquality, seed = 1)
#' fit
#' predict(fit, airquality[4:6, ])
#' @export
pt_mlp <- function(hidden_units = 96, layers = 2, dropout = 0.1, activation = "gelu", weight_decay = 0.01,
                   members = 8) {
  check_count(hidden_units)
  check_count(layers)
  check_count(members)
  check_choice(activation, mlp_activations)
  is_below <- function(x, limit) is.numeric(x) && isTRUE(x >= 0 & x < limit)
  if (!is_below(dropout, 1)) abort_argument("dropout", "a share from 0 to below 1", dropout)
  if (!is_below(weight_decay, Inf)) abort_argument("weight_decay", "a number of at least 0", weight_decay)
  structure(mget(names(formals(pt_mlp)), environment()), class = "retorch_mlp")
}

mlp_activations <- c(
  "gelu", "relu", "silu", "elu", "selu", "leaky_relu", "mish", "softplus", "tanh", "sigmoid", "linear"
)

#' @export
print.retorch_mlp <- function(x, ...) {
  writeLines(sprintf("<pt_mlp: %s>", mlp_text(x)))
  invisible(x)
}

mlp_text <- function(mlp) {
  sprintf(
    "%s with %s of %d %s units, dropout %g, weight decay %g", count_of(mlp$members, "member"),
    count_of(mlp$layers, "layer"), as.integer(mlp$hidden_units), mlp$activation, mlp$dropout, mlp$weight_decay
  )
}

# What print() shows of a fit.
mlp_lines <- function(fit) {
  mlp <- mlp_in(fit)
  counts <- mlp$levels[mlp$levels > 0L]
  kinds <- c(
    if (any(mlp$levels == 0L)) paste(count_of(sum(mlp$levels == 0L), "number"), "scaled by quartiles"),
    if (length(counts)) sprintf("%s embedded (%s)", count_of(length(counts), "factor"), count_of(sum(counts), "level"))
  )
  c(
    paste("Model:", mlp_text(mlp)),
    paste0("Predictors: ", toString(kinds), "; NA and unseen levels count as missing"),
    paste0(
      "Training: ", if (!is.null(fit$settings$lr)) sprintf("lr %g, ", fit$settings$lr),
      "batches of ", as.integer(fit$settings$batch_size),
      if (mlp$has_folds && !is.null(fit$history$valid_loss)) "; each member is validated on its own fold"
    )
  )
}

# The description that a fit or a blueprint keeps: in its frame, or else in the coding of its sparse matrix.
mlp_in <- function(blueprint) {
  codings <- .subset2(blueprint, "codings")
  .subset2(blueprint, "frame")$mlp %||% if (length(codings)) codings[[1L]]$mlp
}

# `rows` of arrays, as pt_mlp() takes them if `mlp` describes it: one matrix of numbers, in which any may be missing.
with_mlp <- function(rows, mlp) {
  if (is.null(mlp)) {
    return(rows)
  }
  part <- if (length(rows$inputs) == 1L) rows$inputs[[1L]]
  width <- if (length(mlp$levels)) length(mlp$levels) else NCOL(part)
  if (length(dim(part)) != 2L || ncol(part) != width || !width) {
    abort_retorch("shape", sprintf("`pt_mlp()` needs one matrix of %s here.", count_of(max(width, 1L), "column")))
  }
  if (length(rows$codings)) rows$codings[[1L]]$mlp <- utils::modifyList(mlp, list(levels = integer(width)))
  rows$needed <- character()
  rows
}

# The description, for pt_mlp() itself, for its fit and for the fit's module.
mlp_of <- function(model, earlier) {
  if (inherits(model, "retorch_mlp")) {
    return(unclass(model))
  }
  is_network <- inherits(model, "retorch.models.tabular.TabularMLP")
  if (is_network && is.null(mlp_in(earlier))) {
    hint <- "Train its fit further, or start a new one with `pt_mlp()`."
    abort_retorch("argument", "This network does not know how its columns were coded.", hint, argument = "model")
  }
  if (is_network || isTRUE(earlier$is_fit)) mlp_in(earlier)
}

for_mlp <- function(given, mlp, is_unvalidated) {
  if (length(given$formula) == 2L || (!is.null(given$recipe) && !"outcome" %in% given$recipe$var_info$role)) {
    hint <- "Name one on the left of the formula. For an autoencoder, give `pt_fit()` a model of your own."
    abort_retorch("argument", "`pt_mlp()` needs an outcome.", hint, argument = "x")
  }
  if (is.null(given$data)) {
    x <- given[["x"]]
    if (!is.matrix(x) && !is_sparse_matrix(x)) {
      abort_argument("x", "a formula, a data frame or a matrix for `pt_mlp()`", x)
    }
    if (is.null(given$y)) abort_argument("y", "given, unless `x` is a formula")
    # A network goes on with the kind of data that it began with.
    mlp$is_sparse <- mlp$is_sparse %||% (is.null(mlp$levels) && is_sparse_matrix(x))
    if (!mlp$is_sparse && !is.matrix(x)) abort_argument("x", "a data frame or a dense matrix, as it was before", x)
    if (!mlp$is_sparse) given[c("data", "x")] <- list(as.data.frame(x), NULL)
  } else if (isTRUE(mlp$is_sparse)) {
    abort_argument("x", "a matrix, as it was before")
  }
  has_folds <- is.null(given$validation) && !is_unvalidated
  if (has_folds && isFALSE(mlp$has_folds)) {
    inform_retorch("The members may have been trained before on the rows that they now hold out.")
  }
  given$mlp <- utils::modifyList(mlp, list(has_folds = has_folds))
  given
}

with_mlp_defaults <- function(settings, is_missing, rows, is_fit) {
  if (!is.null(settings$standardise) && !what_to_standardise(settings$standardise)[["predictors"]]) {
    abort_argument("standardise", "TRUE or \"predictors\" for `pt_mlp()`", settings$standardise)
  }
  within <- function(x, least, most) as.integer(min(max(x, least), most))
  defaults <- list(epochs = within(200000 / rows, 40, 150), patience = 10L)
  # A fit has handed on its own.
  if (!is_fit) defaults$batch_size <- within(rows / 20, 32, 256)
  defaults <- defaults[is_missing[names(defaults)]]
  settings[names(defaults)] <- defaults
  # This is the default for any data frame, and is set here for print() to show.
  if (identical(settings$optimizer, "adam")) settings$lr <- settings$lr %||% 0.01
  settings
}

# The variables of a formula's terms that are factors and stand in no interaction, such as `factor(zip)`.
coded_variables <- function(frame) {
  factors <- attr(frame$terms, "factors")
  if (length(factors)) {
    is_alone <- rowSums(factors[, attr(frame$terms, "order") > 1L, drop = FALSE]) == 0
    types <- c(frame$term_types, frame$types)
    intersect(rownames(factors)[is_alone], names(Filter(function(type) type$kind == "levels", types)))
  }
}

# For each column of the matrix, by its term, the number of levels to embed. The codes of an ordered factor are numbers.
level_counts <- function(frame, labels) {
  types <- c(frame$term_types, frame$types)[c(frame$labels[frame$is_plain], coded_variables(frame))]
  counts <- vapply(types, function(type) if (isTRUE(type$is_ordered)) 0L else length(type$levels), 0L)
  unname(replace(counts[labels], is.na(counts[labels]), 0L))
}

# Leaves out the rows in which coding has made a value NA.
without_unseen <- function(rows, given, coded) {
  is_unseen <- Reduce(`|`, Map(function(x, y) if (is.factor(y)) is.na(y) & !is.na(x) else FALSE, given, coded), FALSE)
  if (any(is_unseen)) take_rows(rows, which(!is_unseen)) else rows
}

missing_like <- function(type) {
  switch(type$kind %||% "numbers",
    numbers = NA_real_,
    duration = .difftime(NA_real_, type$units),
    date = ,
    time = .POSIXct(NA_real_, "UTC"),
    NA_character_
  )
}
