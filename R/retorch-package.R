#' @keywords internal
#' @importFrom reticulate py_call py_get_item py_to_r py_to_r_wrapper r_to_py
#' @importFrom rlang %||% .data list2
#' @importFrom stats predict
#' @importFrom utils .DollarNames
"_PACKAGE"

# The state of the bridge. Nothing in it exists until the first call starts Python.
the <- new.env(parent = emptyenv())
the$interrupted <- FALSE
the$methods <- new.env(parent = emptyenv())
the$constants <- new.env(parent = emptyenv())
the$callers <- new.env(parent = emptyenv())

.onLoad <- function(libname, pkgname) {
  # Once reticulate's own Python runs, a new requirement is downloaded at once, so it waits for the first call.
  if (!reticulate::py_available()) declare_requirements()
}
