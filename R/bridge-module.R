#' PyTorch, and any other Python module
#'
#' `torch` and `nn` are PyTorch's modules `torch` and `torch.nn`. `pt_import()` gives any other Python module in the
#' same way. Python starts at the first `$`, not when the package loads.
#'
#' `$` speaks PyTorch: names, arguments, 0-based `dim`s and indices, in-place methods and views are as PyTorch
#' documents them. Whole numbers need no `L`, and R arrays become tensors where tensors are wanted.
#' `vignette("rules")` has the rules for numbers, data and results.
#'
#' @param name The name of a Python module, such as `"torch.nn.functional"` or `"transformers"`.
#' @return A handle on the module, whose members `$` reaches. It holds only the name, so it survives `saveRDS()`.
#' @format `torch` and `nn` are such handles.
#' @examplesIf pt_is_ready()
#' net <- nn$Sequential(nn$Linear(4, 16), nn$ReLU(), nn$Linear(16, 3))
#' with(torch$no_grad(), net(as.matrix(iris[1:2, 1:4]))$softmax(dim = -1))
#'
#' functional <- pt_import("torch.nn.functional")
#' functional$one_hot(c(0, 2), num_classes = 3)
#' @export
pt_import <- function(name) helper("bridge.objects.members.import_module", name)

module_handle <- function(name) structure(list(), module = name, class = "retorch_module")

#' @rdname pt_import
#' @export
torch <- module_handle("torch")

#' @rdname pt_import
#' @export
nn <- module_handle("torch.nn")

module_member <- function(x, name) {
  module <- attr(x, "module")
  constant <- the$constants[[module]][[name]]
  if (!is.null(constant)) {
    return(constant)
  }
  value <- helper("bridge.objects.members.attribute", x, name, call = generic_call("$"))
  if (inherits(value, "retorch_constant_found")) {
    value <- value[[1L]]
    if (endsWith(name, "_") && is.function(value)) value <- in_place_function(value, name)
    if (is.function(value) && the$knows_references) {
      shortcut <- helper("bridge.calls.shortcuts.for_function", value, call = generic_call("$"))
      if (!is.null(shortcut)) value <- shortcut_function(value, shortcut)
    }
    if (is.null(the$constants[[module]])) the$constants[[module]] <- new.env(parent = emptyenv())
    assign(name, value, envir = the$constants[[module]])
  }
  value
}

in_place_function <- function(f, name) {
  reference <- reference_of(f)
  checked <- function(...) {
    args <- list2(...)
    if (length(args)) refuse_changing_copy(substitute(list(...))[[2L]], args[[1L]], name, sys.call())
    invoke(reference, NULL, args, sys.call())
  }
  `attributes<-`(checked, attributes(f))
}

module_set_member <- function(x, name, value) {
  helper("bridge.objects.members.set_attribute", x, name, value, call = assignment_call("$", name))
  constants <- the$constants[[attr(x, "module")]]
  if (!is.null(constants)) constants[[name]] <- NULL
  x
}

#' @export
`$.retorch_module` <- module_member
#' @export
`[[.retorch_module` <- module_member
#' @export
`$<-.retorch_module` <- module_set_member
#' @export
`[[<-.retorch_module` <- module_set_member

#' @export
r_to_py.retorch_module <- function(x, convert = FALSE) {
  pt_import(attr(x, "module"))
  reticulate::import(attr(x, "module"), convert = convert)
}

#' @export
format.retorch_module <- function(x, ...) sprintf("<Python module %s>", attr(x, "module"))

#' @export
print.retorch_module <- function(x, ...) {
  writeLines(format(x))
  invisible(x)
}

#' @exportS3Method utils::str
str.retorch_module <- function(object, ...) cat(" ", format(object), "\n", sep = "")

#' Whether examples can use PyTorch here
#'
#' Use this to guard examples, vignettes and tests that need PyTorch. In an interactive session it starts Python, which
#' may download it. In any other, it does so only if `RETICULATE_PYTHON` names one, so that checking a package never
#' downloads anything.
#'
#' @return `TRUE` if PyTorch has started, and otherwise `FALSE`. [pt_doctor()] says why it does not.
#' @examples
#' if (pt_is_ready()) pt_ones(2)
#' @export
pt_is_ready <- function() {
  (interactive() || nzchar(Sys.getenv("RETICULATE_PYTHON"))) &&
    tryCatch(is.character(pt_device("cpu")), retorch_error_setup = function(error) FALSE)
}
