#' @keywords internal
#' @importFrom reticulate py_call py_get_item py_to_r py_to_r_wrapper r_to_py
#' @importFrom rlang %||% .data list2 wref_key wref_value
#' @importFrom stats predict
#' @importFrom utils .DollarNames
"_PACKAGE"

# The state of the bridge. Nothing in it exists until the first call starts Python.
the <- new.env(parent = emptyenv())
the$interrupted <- FALSE
the$knows_references <- FALSE
the$frames_lost <- 0
the$conversions <- 0
the$follows_print_options <- FALSE
the$shortcuts <- new.env(parent = emptyenv())
the$methods <- new.env(parent = emptyenv())
the$constants <- new.env(parent = emptyenv())
the$callers <- new.env(parent = emptyenv())
the$dependencies <- new.env(parent = emptyenv())

.onLoad <- function(libname, pkgname) {
  the$boxes <- utils::hashtab()
  the$memos <- utils::hashtab()
  the$scoped <- utils::hashtab()
  the$entries <- utils::hashtab("address")
  register_operators()
  register_live_readers()
  # Once reticulate's own Python runs, a new requirement is downloaded at once, so it waits for the first call.
  if (!reticulate::py_available()) declare_requirements()
  once_loaded("knitr", hook_into_knitr)
  once_loaded("Matrix", hook_into_matrix)
  once_loaded("mirai", hook_into_mirai)
  once_loaded("parsnip", hook_into_parsnip)
  spare_environment_pane()
}

once_loaded <- function(package, hook) {
  if (isNamespaceLoaded(package)) hook() else setHook(packageEvent(package, "onLoad"), hook)
}

# The chunk that attaches the package has begun before its hooks were there.
.onAttach <- function(libname, pkgname) {
  options <- if (!is.null(chunk_frame())) knitr::opts_current$get()
  if (!is.null(options[["device"]])) device_hook(TRUE, options)
}
