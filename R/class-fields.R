# The fields of an object whose class is written in R. Python's half is inst/python/retorch/classes/fields.py.

# A reference from knitr's cache has the class names of the version that wrote it.
is_r_object <- function(x) {
  inherits(x, c("retorch.rvalues.RObject", "retorch.classes.modules.RModule", "retorch.training.modules.RModule"))
}

# Whether the field was set. If not, it is one of Python's, and `value` has to be converted for it.
set_field <- function(x, name, value, call) {
  if (!is.null(the$stores) && holds(value)) note_store(x, name)
  if (is_collection(value) && length(value) > longest_rebuilt_list && update_list(x, name, value, call)) {
    return(TRUE)
  }
  helper("classes.fields.set_field", x, name, as_field(value, call), call = call)
}

longest_rebuilt_list <- 32L

# R assigns the whole list to change one element. Only what has changed is looked at, so that appending stays linear.
update_list <- function(x, name, value, call) {
  value <- unlinked(value)
  known <- helper("classes.fields.known_list", x, name, call = call)
  places <- if (is_collection(known[[1L]])) changed_places(unlinked(known[[1L]]), value)
  if (is.null(places)) {
    return(FALSE)
  }
  changed <- unname(.subset(value, places))
  if (is.null(known[[2L]])) {
    return(!holds_python(changed, call, 0L) && helper("classes.fields.set_field", x, name, boxed(value), call = call))
  }
  helper(
    "classes.fields.update_list", known[[2L]], as.list(places), I(as.character(attr(value, "names")[places])),
    lapply(changed, as_field, call, 1L), boxed(if (is.object(value)) plain_list(value) else value),
    call = call
  )
}

# NULL if `new` is shorter or named otherwise.
changed_places <- function(old, new) {
  count <- length(old)
  start <- .subset(new, seq_len(min(count, length(new))))
  if (length(new) < count || !identical(names(start), names(old)) || anyDuplicated(names(new))) {
    return(NULL)
  }
  if (is.object(old)) old <- plain_list(old)
  replaced <- if (!identical(start, old)) which(!mapply(identical, start, old, USE.NAMES = FALSE))
  c(replaced, count + seq_len(length(new) - count))
}

as_field <- function(value, call, depth = 0L) {
  is_scalar <- is.null(attributes(value)) && length(value) == 1L &&
    typeof(value) %in% c("logical", "integer", "double", "character") && !is.na(value)
  # Python would keep the tensor of a `dist`, and not its class.
  if (is.null(value) || is_scalar || (reticulate::is_py_object(value) && !has_r_class(value))) {
    return(value)
  }
  # What another object holds stays shared with it, as in Python, unless it has layers to register.
  is_shared <- inherits(value, "retorch_live") && !holds_python(value, call, depth, weight_classes)
  if (is_shared && !is.null(live_link(value))) {
    return(reticulate::py_get_attr(reticulate::r_to_py(live_link(value), convert = FALSE), "source"))
  }
  value <- if (is.function(value)) original_of(value) else unlinked(value)
  if (!is_collection(value) || !holds_python(value, call, depth)) {
    return(boxed(value))
  }
  items <- lapply(unname(unclass(value)), as_field, call, depth + 1L)
  helper("classes.fields.new_list", I(as.character(names(value))), items, call = call)
}

weight_classes <- c("torch.nn.modules.module.Module", "torch.nn.parameter.Parameter")

holds_python <- function(x, call, depth, classes = "python.builtin.object") {
  check_depth(depth, call)
  if (is_collection(x)) any(vapply(unclass(x), holds_python, TRUE, call, depth + 1L, classes)) else inherits(x, classes)
}

# A long list of Python objects, which Python then keeps as R has it.
remember_list <- function(values, held, call) {
  helper("bridge.objects.r_lists.remember", held, boxed(values), call = call)
  values
}
