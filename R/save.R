#' Save and load
#'
#' `pt_save()` writes tensors, modules, optimizers, fits, and lists of these and of other R values. `pt_load()` reads
#' them, and files that Python wrote. A file is replaced whole or not at all, and never if it is write-protected.
#' A save that is killed leaves a hidden draft beside the file, which the next save of that file removes.
#'
#' | Saved | In the file | Loaded |
#' |---|---|---|
#' | A tensor | The tensor | A tensor |
#' | A module, an optimizer or a scheduler | Its weights or state, as a state dict | A list, or filled into `into` |
#' | A list | A dict or list | A list |
#' | A vector without attributes or NA | A number, text or a list | The vector |
#' | A fit, or another R value | retorch's own format, with a version | As it was |
#'
#' A path that ends in `.safetensors` has that format, which holds a tensor, a module's weights, or a flat named list
#' of tensors. Lists may be nested 64 deep. Text must be UTF-8, or marked as Latin-1. In the C locale, as under cron,
#' text and paths are taken for UTF-8, and keep their bytes. Text is loaded there as `read.csv()` would give it, unless
#' it was saved there with a mark.
#'
#' For an `.onnx` or `.pt2` file, which runs without R, use [pt_export()].
#'
#' The weights of `fit$model` alone do not scale the data as the fit does, so their file has the scaling as metadata:
#' see `vignette("deploying")`. If you load them `into` a module and train it on data that is prepared in another way,
#' [pt_fit()] warns.
#'
#' A weight that a module has under several names needs only one of them in the file, as `save_pretrained()` writes it.
#' If the file has two different values for such a tied weight, it does not fit the module.
#'
#' Saving a data frame or an array takes up to three times its size in further memory, and loading it up to five times.
#' A long vector without attributes is a list for Python, which takes about twenty times its size to load.
#'
#' With PyTorch 2.10 or newer, loading runs no code from the file. An older one is not safe against a crafted `.pt` file
#' (CVE-2026-24747), and you are told so once. A `.safetensors` file is safe with any.
#'
#' A fit of [pt_mlp()], or one whose model consists of PyTorch's layers and [pt_module()]s, opens as it is. One with
#' other Python classes needs `trust = TRUE`, or `into`. R functions are saved with the variables that they use, and
#' they and a fit's formula do run when you call them or `predict()`. They may be in `no_grad()`, `enable_grad()`,
#' `set_grad_enabled()`, `inference_mode()` or `autocast()`. Of a model with an R function as a hook, or in another
#' decorator, only the weights are kept.
#'
#' @param x What to save.
#' @param path A file, such as `"model.pt"`.
#' @param into A module, optimizer, scheduler or tensor to fill, or a list of them shaped like the saved one. If a
#'   state does not fit, all are left unchanged. It also takes the weights of a fit or of a checkpoint.
#' @param device Where to load to. By default, where each tensor was saved from, or the CPU if that device is not here.
#'   If the device cannot take the tensors, the error is a `retorch_error_device`.
#' @param trust Whether to allow Python's serialised ("pickled") objects, which can run any code as they load.
#' @return `pt_save()`: `path`, invisibly. `pt_load()`: the content, with `into` in its place.
#' @examplesIf pt_is_ready()
#' net <- nn$Linear(4, 3)
#' path <- tempfile(fileext = ".pt")
#' pt_save(list(model = net, classes = levels(iris$Species)), path)
#' pt_load(path, into = list(model = nn$Linear(4, 3)))
#' @export
pt_save <- function(x, path) {
  call <- sys.call()
  target <- writable_file(path, call)
  if (is_export_path(path)) {
    message <- sprintf("`pt_save()` does not write `.%s` files.", tools::file_ext(path))
    hints <- c("To run a model without R, use `pt_export(x, path)`.", "For a file that R reads, end the path in `.pt`.")
    abort_retorch("argument", message, hints, argument = "path", call = call)
  }
  helper("storage.objects.save", as_stored(x, call), target, flatten_for_python, call = call)
  invisible(path)
}

#' @rdname pt_save
#' @export
pt_load <- function(path, into = NULL, device = NULL, trust = FALSE) {
  call <- sys.call()
  check_flag(trust)
  load <- function(read) {
    all_unlinked(helper("storage.objects.load", existing_file(path, call), into, device, trust, read, call = call))
  }
  if (is_c_locale()) with_native_text(load(unflatten_apart)) else load(unflatten_for_python)
}

# Python marks all text. What unflatten() has made has its marks as they should be, and is set apart until here.
with_native_text <- function(x) {
  if (is.character(x)) {
    return(as_native(x))
  }
  if (typeof(x) != "list") {
    return(x)
  }
  if (inherits(x, "retorch_apart")) x[[1L]] else `attributes<-`(lapply(x, with_native_text), as_native(attributes(x)))
}

unflatten_apart <- function(kind, text, objects) {
  made <- unflatten_for_python(kind, text, objects)
  if (kind %in% c("fit", "whole_value")) boxed(structure(list(made$value), class = "retorch_apart")) else made
}

# What Python has no form for goes as text, beside the Python objects that it holds.
as_stored <- function(x, call, depth = 0L) {
  if (inherits(x, "retorch_batch")) x <- batch_value(x)
  x <- unlinked(x)
  if (is.null(x) || reticulate::is_py_object(x)) {
    return(x)
  }
  if (is_plain_vector(x)) {
    return(if (is.character(x) && length(x) > longest_inline) as_coded_text(x) else x)
  }
  if (is_plain_list(x)) {
    check_depth(depth, call)
    return(`attributes<-`(lapply(plain_list(x), as_stored, call, depth + 1L), attributes(x)))
  }
  is_fit <- inherits(x, "retorch_fit")
  if (is_fit) check_undamaged(x)
  columns <- if (is_fit) unlist(.subset2(x, "frame")[c("predictors", "response_columns")])
  flat <- flatten(if (is_fit) unclass(x)[setdiff(names(x), c("model", "stored", "checksum"))] else x, call, columns)
  c(
    list(retorch_format = if (is_fit) "fit" else "r_value", text = flat[[1L]], objects = flat[[2L]]),
    if (is_fit) list(model = fit_model(x))
  )
}

# Python would make an object of each element.
as_coded_text <- function(text) {
  distinct <- unique(text)
  list(retorch_format = "text", texts = I(distinct), places = match(text, distinct))
}

is_plain_vector <- function(x) {
  # I() marks what was a list of one in Python.
  is_bare <- is.null(attributes(x)) || identical(attributes(x), list(class = "AsIs"))
  is_bare && typeof(x) %in% c("logical", "integer", "double", "character") && length(x) > 0L && !anyNA(x) &&
    !(is.character(x) && is_c_locale() && any(is_marked(x)))
}

is_plain_list <- function(x) {
  is_bare <- all(names(attributes(x)) == "names") || inherits(x, "retorch_list")
  has_keys <- rlang::is_named(x) && !anyDuplicated(names(x)) && !"retorch_format" %in% names(x)
  typeof(x) == "list" && is_bare && !needs_its_own_names(x) &&
    (is.null(names(x)) || has_keys || inherits(x, "retorch_list"))
}

# They would come back without their marks. A list of tensors or modules has to stay one that Python reads all the same.
needs_its_own_names <- function(x) {
  is_c_locale() && any(is_marked(as.character(names(x)))) && !any(vapply(x, reticulate::is_py_object, TRUE))
}

flatten_for_python <- function(value) flatten(value, NULL)

unflatten_for_python <- function(kind, text, objects) {
  value <- unflatten(text, as.list(objects))
  if (kind == "r_class") {
    return(python_class(spec_of(value)))
  }
  if (kind == "decorated") {
    return(value)
  }
  if (kind == "fit") {
    model <- objects[[length(objects)]]
    value$device <- pt_device_of(model)[[1L]]
    value <- with_stored_model(c(list(model = model), value))
  }
  boxed(value)
}
