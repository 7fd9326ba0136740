# What RStudio asks of an object: completions, help, and a line for the Environment pane.

#' @export
.DollarNames.retorch_module <- function(x, pattern = "") {
  quietly(with_own_help(.DollarNames(r_to_py(x, convert = TRUE), pattern))) %||% character()
}

# reticulate's method reads every property to learn its type, and `x.T` warns.
#' @export
.DollarNames.torch.Tensor <- function(x, pattern = "") {
  # RStudio calls a method directly, where NextMethod() fails.
  reticulates <- utils::getS3method(".DollarNames", "python.builtin.object")
  if (keeps_reticulate(parent.frame()) || !is_live_reference(x)) {
    return(reticulates(x, pattern))
  }
  warnings <- pt_import("warnings")
  found <- with(warnings$catch_warnings(), {
    warnings$simplefilter("ignore")
    reticulates(x, pattern)
  })
  if (grepl(pattern, "py")) found <- structure(c(found, "py"), types = c(attr(found, "types"), 0L))
  with_own_help(found)
}

# reticulate's handler cannot read a handle on a module, nor the signature of a function written in C.
with_own_help <- function(names) if (length(names)) `attr<-`(names, "helpHandler", own_help_handler) else names

own_help_handler <- "retorch:::help_handler"

# All this runs as the user types, where an error would only be noise.
quietly <- function(code) tryCatch(suppressWarnings(code), error = function(error) NULL)

member_help <- function(source, topic) {
  quietly({
    if (is.character(source)) source <- eval(str2lang(source), globalenv())
    helper("bridge.objects.help.describe", source, topic, call = NULL)
  })
}

# `source` is the text of the object, or for "parameter" that of the function.
help_handler <- function(type, topic, source, ...) {
  if (type == "parameter") {
    found <- member_help(sub("[$][^$]*$", "", source), sub(".*[$]", "", source))
    return(if (length(found$args)) lapply(found[c("args", "arg_descriptions")], as.character))
  }
  found <- if (type == "completion") member_help(source, topic)
  if (!is.null(found)) c(list(title = topic), plain_list(found)[c("signature", "description", "details")])
}

# RStudio finds these by their names.
help_formals_handler.retorch_module <- function(topic, source) {
  found <- member_help(source, topic)
  if (length(found$args)) list(formals = as.character(found$args), helpHandler = own_help_handler)
}
help_formals_handler.torch.Tensor <- help_formals_handler.retorch_module

# The Environment pane starts Python before it sees that a reference is stale, and so would fix the choice of Python
# as soon as a workspace is restored.
spare_environment_pane <- function() {
  wrap_environment_pane(function(name, parent) {
    if (!reticulate::is_py_object(parent) && !is_live_reference(get(name, parent))) {
      list(
        name = name, type = "stale", is_data = FALSE, value = stale_label, description = stale_label, size = 0L,
        length = 0L, contents_deferred = FALSE
      )
    }
  })
}

stale_label <- "<stale: from another R process>"

#' @exportS3Method utils::str
str.torch.nn.modules.module.Module <- function(object, ...) {
  cat(" ", if (is_stale_for_good(object)) stale_label else sprintf("<module %s>", class(object)[[1L]]), "\n", sep = "")
}
