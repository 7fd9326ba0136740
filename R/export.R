#' Export a fit or a module, to run without R
#'
#' Writes one file that other programs can run on any number of rows. A path that ends in `.onnx` gives an ONNX file,
#' which ONNX Runtime runs from Python, Java, C#, JavaScript and other languages. A path that ends in `.pt2` gives a
#' file for `torch.export.load()`, which needs only PyTorch. See `vignette("deploying")`.
#'
#' Before the file is kept, it is run on batches of three sizes and compared with `predict()`, or with the module. If
#' they disagree, or anything else fails, nothing is written and an earlier file stays as it was.
#'
#' Writing ONNX needs the Python packages onnx, onnxscript and onnxruntime. The error says how to install them.
#'
#' @section A fit:
#' The file takes one matrix, which is [`model.matrix(fit, new_data)`][model.matrix.retorch_fit]. It standardises the
#' columns, runs the model and applies the link. It does not evaluate the formula or a recipe, so a program in another
#' language has to code the factors and compute terms such as `log(x)` itself.
#'
#' | Outcome | The file gives |
#' |---|---|
#' | Numbers or counts | What `predict()` gives, in the outcome's units |
#' | Classes | What `predict(type = "prob")` gives: a column for each class |
#' | Quantiles | A column for each quantile |
#' | Survival | The log hazard ratio |
#' | Several | One output for each, under the outcome's name. So it is for quantiles of several. |
#'
#' Where `predict()` gives `NA` for a row with a missing value, the file gives NaN. A model that gives several results
#' for one outcome is refused, and so is one that needs all its rows together.
#'
#' The file also holds a description in JSON, with the `dtype`, the names of the `columns`, the `levels` of each factor
#' among the predictors, and the `name`, `type` and `columns` of each of the `outputs`. In ONNX it is the metadata entry
#' `retorch`, and in a `.pt2` file it is the extra file `retorch.json`.
#'
#' A fit of several inputs needs an `example`. Its file takes the inputs in the order of training, and in ONNX under
#' their names. Numbers have the file's `dtype`, integers are int64, logicals are bool, and a factor is the int64 number
#' of its level, from 0. In place of `columns` and `levels`, the description then has `inputs`, with the `name`,
#' `dtype`, `shape` of a row, `columns` and `levels` of each.
#'
#' @section A module:
#' The file does what the module does in evaluation mode, so without dropout. The first dimension of each input and
#' output counts the rows, and the other dimensions are fixed at those of `example`. `fit$model` is a module too, but it
#' takes standardised inputs and has no link, so export the fit itself.
#'
#' @section Models that cannot be exported:
#' The file records the tensor operations of one call, and no R code. A model that uses `if` on a tensor's values, or
#' copies them to R, is therefore refused with an error of class `retorch_error_export`. Write such a choice with
#' `torch$where()`. The same goes for a model that draws random numbers as it predicts.
#'
#' @param x A result of [pt_fit()], or a module.
#' @param path A file whose name ends in `.onnx` or `.pt2`.
#' @param example A few rows of input, on which the model is traced and the file is checked. They are not stored. For a
#'   fit, it is data as `predict()` takes it. For a module, it is a tensor or an array, or a list with one for each
#'   argument. Without it, random rows are used where their shape is known: for a fit of a data frame or a matrix, and
#'   for a module that begins with `nn$Linear()`.
#' @param dtype For a fit, `"float32"` or `"float64"`: the type of the matrix that the file takes, and of its results.
#'   The default is `"float32"`, which keeps 7 digits. It is `"float64"` for a model of that precision, and, with a
#'   message, when a standardised column needs more digits, as times within one day do.
#' @return `path`, invisibly.
#' @seealso [pt_save()] for a file that R reads back.
#' @examplesIf pt_is_ready()
#' \donttest{
#' fit <- pt_fit(nn$Linear, mpg ~ wt + factor(cyl), mtcars, verbose = FALSE)
#' path <- pt_export(fit, tempfile(fileext = ".pt2"))
#'
#' exported <- torch$export$load(path)$module()
#' exported(pt_tensor(model.matrix(fit, mtcars[1:3, ]), device = "cpu"))
#' predict(fit, mtcars[1:3, ])
#' }
#' @export
pt_export <- function(x, path, example = NULL, dtype = NULL) {
  is_fit <- inherits(x, "retorch_fit")
  if (!is_fit && !is_module(x)) {
    hint <- "Export `extract_fit_engine(x)`. It takes the data as a workflow's recipe or formula has prepared it."
    abort_argument("x", "a fit or a module", x, hint[inherits(x, c("model_fit", "workflow"))])
  }
  target <- writable_file(path, sys.call())
  if (!is_export_path(path)) {
    abort_argument("path", "a file that ends in `.onnx` or `.pt2`", path, "For a file that R reads, use `pt_save()`.")
  }
  if (!is.null(dtype)) {
    if (!is_fit) abort_argument("dtype", "left out for a module, which keeps its own")
    check_choice(dtype, c("float32", "float64"))
  }
  if (is_fit) export_fit(as_current(x), target, example, dtype) else export_module(x, target, example)
  invisible(path)
}

is_export_path <- function(path) grepl("[.](onnx|pt2)$", path, ignore.case = TRUE, useBytes = TRUE)

export_module <- function(module, path, example) {
  if (!is.null(example)) example <- example_for_python(array_rows(example, NULL, Inf))
  if (fit_helper("exporting.modules.export", module, example, path)) {
    inform_retorch(paste(
      "This module was trained by `pt_fit()`, and the file has none of that fit's scaling or link.",
      "For a file that predicts as `predict()` does, export the fit itself."
    ))
  }
}

export_fit <- function(fit, path, example, dtype) {
  if (!nzchar(fit$outcomes[[1L]]$kind)) abort_argument("x", "a fit that has seen at least one batch")
  rows <- if (!is.null(example)) prediction_rows(fit, example, "error")
  if (!is.null(example)) example <- example_for_python(rows)
  columns <- if (length(fit$scalings) == 1L) matrix_columns(fit, rows$inputs[[1L]])
  layout <- list(
    columns = as.list(columns), has_offset = !is.null(fit$frame$offset), metadata = export_metadata(fit, columns),
    dtype = dtype %||% "", level_counts = as.list(mlp_in(fit)$levels)
  )
  large <- unlist(fit_helper("exporting.fits.export", fit_model(fit), pipeline_of(fit), layout, example, path))
  if (length(large)) {
    text <- "The file takes and gives float64, since float32 has too few digits for %s."
    inform_retorch(sprintf(text, quoted(large, "`")))
  }
}

example_for_python <- function(rows) {
  if (!is.null(rows$stream)) abort_argument("example", "data in memory, such as one batch")
  if (!length(rows$numbers)) abort_argument("example", "data with at least one complete row")
  rows_for_python(rows, is_double = TRUE)
}

export_metadata <- function(fit, columns) {
  text <- function(x) I(as_utf8(as.character(unlist(x))))
  describe <- function(outcome, target) {
    type <- if (has_classes(outcome)) "prob" else "numeric"
    labels <- if (outcome$kind == "quantiles") percentages(outcome$quantiles) else target$labels
    if (type == "prob") labels <- c(outcome$levels, if (!length(outcome$levels) && length(labels) > 1L) labels)
    name <- if (nzchar(outcome$name)) as_utf8(outcome$name) else "prediction"
    if (has_several_quantiles(outcome)) {
      name <- paste0(if (nzchar(outcome$name)) paste0(name, "."), as_utf8(quantile_columns(outcome, target)))
    }
    type <- if (outcome$kind == "survival") "lp" else type
    lapply(name, function(name) list(name = name, type = type, columns = text(labels)))
  }
  outputs <- unlist(unname(Map(describe, fit$outcomes, fit$targets)), recursive = FALSE)
  metadata <- if (length(fit$scalings) > 1L) {
    codings <- c(fit$codings, vector("list", length(fit$scalings) - length(fit$codings)))
    inputs <- lapply(unname(codings), function(each) list(columns = text(each$columns), levels = text(each$levels)))
    list(inputs = inputs, outputs = outputs)
  } else {
    factors <- c(fit$frame$types, fit$frame$term_types, if (length(fit$codings)) list(x = fit$codings[[1L]]))
    levels <- Filter(length, lapply(factors, function(type) text(type$levels)))
    levels <- stats::setNames(levels, as_utf8(as.character(names(levels))))
    list(columns = text(columns), levels = levels, outputs = outputs)
  }
  as.character(jsonlite::toJSON(metadata, auto_unbox = TRUE))
}
