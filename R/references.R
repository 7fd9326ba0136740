# Finding the references within an R value, and reviving those that carry their bytes.

references_of <- function(x) {
  found <- list()
  seen <- utils::hashtab("address")
  visit <- function(x, depth) {
    if (missing(x) || depth > deepest_list || is.language(x)) {
      return()
    }
    parts <- if (reticulate::is_py_object(x)) {
      found[[length(found) + 1L]] <<- reference_of(x)
      NULL
    } else if (inherits(x, "retorch_compiled")) {
      list(environment(x)$state$f)
    } else if (inherits(x, "retorch_fit")) {
      if (holds_own_model(x)) list(.subset2(x, "model"))
    } else if (inherits(x, "retorch_module_class")) {
      mget(c("members", "inherit"), spec_of(x))
    } else if (is.function(x)) {
      list(environment(x))
    } else if (!is.environment(x)) {
      c(if (is.list(x)) unclass(x), Filter(is.recursive, attributes(unlinked(x))))
    } else if (!nzchar(environmentName(x)) && !identical(x, knitr_globals()) && is.null(utils::gethash(seen, x))) {
      utils::sethash(seen, x, TRUE)
      names <- ls(x, all.names = TRUE)
      mget(names[has_value(x, names)], x)
    }
    lapply(parts, visit, depth + 1L)
  }
  visit(x, 0L)
  found
}

knitr_globals <- function() if (isNamespaceLoaded("knitr")) knitr::knit_global()

is_live_reference <- function(x) !reticulate::py_is_null_xptr(x)

is_live_object <- function(x) reticulate::is_py_object(x) && is_live_reference(x)

is_stale_for_good <- function(x) !is_live_reference(x) && is.null(.subset2(reference_of(x), "cached"))

# Gives each stale reference that has its bytes a pointer again. Returns whether there was any.
revive <- function(references) {
  is_due <- function(each) !is.null(.subset2(each, "cached")) && !is_live_reference(each)
  due <- Filter(is_due, unique(references))
  for (reference in due) {
    bundle <- .subset2(reference, "cached")$bundle
    if (is.null(bundle$objects)) {
      bundle$objects <- if (is.list(bundle$bytes)) {
        helper("storage.sending.unpack", bundle$bytes, unflatten_for_python, call = NULL)
      } else {
        helper("storage.bundles.unpack", bundle$bytes, unflatten_for_python, call = NULL)
      }
      bundle$bytes <- NULL
    }
    revived <- bundle$objects[[.subset2(reference, "cached")$place]]
    suspendInterrupts({
      copy_pointer(revived, reference)
      rm("cached", envir = reference)
    })
  }
  length(due) > 0L
}
