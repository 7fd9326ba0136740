# `$`, `[[` and their kin on Python objects. Tensors share `$`, and have their own `[` in tensor-index.R.

member <- function(x, name, call) {
  label <- encode(name, call)
  bound <- function(found) {
    if (inherits(found, "retorch_r_method_found")) bound_r_method(spec_of(found[[1L]]), name, x) else found
  }
  value <- if (is.function(x) && any(oldClass(x) == "torch.nn.modules.module.Module")) {
    remembered(x, name, "bridge.objects.memo.attribute", label, call, bound)
  } else {
    owner <- if (any(oldClass(x) == "torch.Tensor")) x else encode(x, call)
    cross(NULL, "bridge.objects.members.attribute", list(owner, label), NULL, call)
  }
  if (!is.logical(value) || !inherits(value, "retorch_method_found")) {
    return(if (is.list(value)) bound(value) else value)
  }
  # PyTorch's own methods are the same for every object of a type, so the next `$` need not ask.
  # Classes written in R may share a name and differ.
  if (unclass(value) && !inherits(x, "retorch_object") && !is_r_object(x)) {
    type <- oldClass(x)[[1L]]
    if (is.null(the$methods[[type]])) the$methods[[type]] <- new.env(parent = emptyenv())
    may_be_quick <- inherits(x, "torch.Tensor") && the$knows_references
    shortcut <- if (may_be_quick) helper("bridge.calls.shortcuts.for_method", name, call = call)
    assign(name, shortcut %||% TRUE, envir = the$methods[[type]])
  }
  bridge_method(x, name)
}

object_dollar <- function(x, name) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  known <- the$methods[[oldClass(x)[[1L]]]][[name]]
  if (is.function(x) && is.null(known) && !is.null(value <- quick_member(x, name))) {
    return(value)
  }
  if (is.environment(known)) {
    return(shortcut_method(x, name, known))
  }
  if (name == "shape" && any(oldClass(x) == "torch.Tensor")) {
    shape <- briefly("tensors.to_r.size", x, list(x), generic_call("$"))
    return(if (is.list(shape)) as_sizes(shape) else shape)
  }
  if (endsWith(name, "_")) refuse_changing_copy(substitute(x), x, name, generic_call("$"))
  if (!is.null(known)) {
    return(bridge_method(x, name))
  }
  if (name == "py" && (is_tensor(x) || is_proxy(x))) python_view(x) else member(x, name, generic_call("$"))
}

# In Python `w[0].zero_()` changes w. In R `w[1]` is a copy, so the same line would quietly do nothing.
refuse_changing_copy <- function(written, x, name, call) {
  is_copy <- is.call(written) && identical(written[[1L]], quote(`[`)) && inherits(x, "torch.Tensor") &&
    !(is.call(written[[2L]]) && identical(as.list(written[[2L]])[-2L], list(quote(`$`), quote(py))))
  if (is_copy && !grepl("^(requires_grad|detach|(un)?squeeze|t|transpose|_.*)_$", name)) {
    abort_retorch(
      "argument", sprintf("`%s` is a copy, so `%s()` would leave the original as it is.", deparse1(written), name),
      c(
        "To change the original, take a view with `x$py[...]`, which counts from 0.",
        "To change the copy, give it a name first."
      ),
      call = call
    )
  }
}

object_set_dollar <- function(x, name, value) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  forget_member(x, name)
  if (is_r_object(x) && set_field(x, name, value, assignment_call("$", name))) {
    return(x)
  }
  # `x$py[i] <- value` has already changed x in place when R assigns the view back.
  if (name != "py" || !inherits(value, "retorch_python_view")) {
    helper("bridge.objects.members.set_attribute", x, name, value, call = assignment_call("$", name))
  }
  x
}

names_field <- function(x, i, method, call) {
  if (!is_r_object(x) || !rlang::is_string(i) || inherits(x, c("python.builtin.dict", "collections.abc.Mapping"))) {
    return(FALSE)
  }
  !inherits(x, "retorch_object") || !helper("bridge.objects.members.is_key", x, i, method, call = call)
}

object_element <- function(x, i, ...) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  check_one_index(...length(), generic_call("[["))
  if (names_field(x, i, "__getitem__", generic_call("[["))) {
    return(member(x, i, generic_call("[[")))
  }
  value <- if (is.function(x) && !inherits(x, "retorch_object") && is.atomic(i) && length(i) == 1L && !is.object(i)) {
    remembered(x, paste("[[", i), "bridge.objects.memo.item", encode(i, generic_call("[[")), generic_call("[["))
  } else {
    helper("bridge.objects.members.item", x, i, call = generic_call("[["))
  }
  if (inherits(value, "retorch_method_found")) bridge_method(x, i) else value
}

object_set_element <- function(x, i, ..., value) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  check_one_index(...length(), assignment_call("[["))
  forget_members(x)
  if (names_field(x, i, "__setitem__", assignment_call("[[")) && set_field(x, i, value, assignment_call("[["))) {
    return(x)
  }
  helper("bridge.objects.members.set_item", x, i, value, call = assignment_call("[["))
  x
}

object_subset <- function(x, ...) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  check_one_index(...length() - 1L, generic_call("["))
  helper("bridge.objects.members.subset", x, ..1, call = generic_call("["))
}

object_as_list <- function(x, ...) {
  if (inherits(x, "retorch_object")) {
    return(helper("bridge.objects.members.as_list", x, call = generic_call("as.list")))
  }
  remembered(x, "[[", "bridge.objects.memo.as_list", NULL, generic_call("as.list"))
}

object_length <- function(x) {
  if (keeps_reticulate(parent.frame())) {
    return(NextMethod())
  }
  helper("bridge.objects.members.length", x, call = generic_call("length"))
}

object_print <- function(x, ...) {
  check_alive(x, generic_call("print"))
  if (inherits(x, "retorch_object")) NextMethod() else writeLines(reticulate::py_repr(x))
  invisible(x)
}

check_one_index <- function(extra, call) {
  if (extra != 0L) {
    abort_retorch(
      "argument", "This object takes one index.", "For Python's own indexing, call ``x$`__getitem__`(key)``.",
      call = call
    )
  }
}

#' @export
`$.retorch_object` <- object_dollar
#' @export
`$.torch.Tensor` <- object_dollar
#' @export
`$.torch.nn.modules.module.Module` <- object_dollar
#' @export
`$.torch.optim.optimizer.Optimizer` <- object_dollar

#' @export
`$<-.retorch_object` <- object_set_dollar
#' @export
`$<-.torch.Tensor` <- object_set_dollar
#' @export
`$<-.torch.nn.modules.module.Module` <- object_set_dollar
#' @export
`$<-.torch.optim.optimizer.Optimizer` <- object_set_dollar

#' @export
`[[.retorch_object` <- object_element
#' @export
`[[.torch.nn.modules.module.Module` <- object_element

#' @export
`[[<-.retorch_object` <- object_set_element
#' @export
`[[<-.torch.nn.modules.module.Module` <- object_set_element
#' @export
`[<-.retorch_object` <- object_set_element
#' @export
`[<-.torch.nn.modules.module.Module` <- object_set_element

#' @export
`[.retorch_object` <- object_subset
#' @export
`[.torch.nn.modules.module.Module` <- object_subset

#' @export
as.list.retorch_object <- object_as_list
#' @export
as.list.torch.nn.modules.module.Module <- object_as_list

#' @export
length.retorch_object <- object_length
#' @export
length.torch.nn.modules.module.Module <- object_length

#' @export
print.retorch_object <- object_print
#' @export
print.torch.nn.modules.module.Module <- object_print
#' @export
print.torch.optim.optimizer.Optimizer <- object_print
