#' Write any Python class in R
#'
#' `pt_class()` makes a real subclass of a Python class, whose methods are R functions: a data set, a sampler, an
#' optimizer, a scheduler, a distribution, or a callback for another library. Call the result to get an object.
#' [pt_module()] is its special case for `nn.Module`.
#'
#' A method sees `self`, and `super` for the members of its parents. `initialize` is Python's `__init__`, and
#' `super$initialize(...)` runs the parent's. Without `initialize`, the parent's is used. The arguments of a method are
#' evaluated at the call, as in Python. When R calls it, they are R's values. When Python calls it, they follow the
#' rules for results in `vignette("rules")`, so **an index from Python counts from 0**. Give a method `...` if Python
#' passes it more than it names.
#'
#' A method is of the kind that it overrides, so one that replaces a property or a static method is one too.
#' `pt_property()` makes a new property. A decorator is a call, as in `step = torch$no_grad()(function() ...)`. A
#' parent's metaclass applies, and `metaclass =` names another.
#'
#' @section What methods give to Python:
#' | Method | May give | Python gets |
#' |---|---|---|
#' | `__len__` | A whole number | An int |
#' | A data set's `__getitem__` | A vector, an array, or a list of them | Tensors. A single number stays a number. |
#' | `__iter__` | A vector, a list, a Python iterable, or a function that gives `NULL` at the end | An iterator |
#' | A sampler's `__iter__` | The same, of row numbers that count from 0 | Ints |
#' | `__next__` | `NULL` at the end | `StopIteration` |
#' | One whose parent declares a list, a dict or an int, such as `get_lr` | An R vector or list | That type |
#' | Any other that ends in an assignment, outside a module | An invisible value | `None` |
#'
#' In a data set, give a class label as an integer or a factor. To raise a Python exception, pass it to `stop()`, as in
#' `stop(pt_import("builtins")$KeyError("name"))`.
#'
#' @section Fields:
#' A field keeps any R value as it is. Python code can read it, and cannot change it. A field that a parent has made,
#' or that a parent's class declares, is Python's, and what you assign is converted for it.
#'
#' @section Workers:
#' Data sets, samplers and transforms that are written in R run in a `DataLoader`'s workers where those are forked. That
#' is the default on Linux up to Python 3.13. On macOS and later Pythons pass `multiprocessing_context = "fork"`, and on
#' Windows keep `num_workers = 0`. R's random numbers differ for each worker and epoch. They follow PyTorch's seed, as
#' set by [pt_seed()], or R's own if PyTorch has not been given one. An error in a worker reaches you as a
#' `retorch_error` with its message, and without its own class.
#'
#' @param name The name of the class.
#' @param ... Methods, properties and the defaults of fields, all named. A special method has Python's name, in
#'   backticks.
#' @param inherit The parent: a Python class, a result of `pt_class()` or [pt_module()], or a list of several.
#' @param get A function without arguments that gives the property's value.
#' @param set A function of the new value, or `NULL` for a property that cannot be set.
#' @return `pt_class()`: the class. `pt_property()`: a member for it.
#' @examplesIf pt_is_ready()
#' Flowers <- pt_class(
#'   "Flowers",
#'   inherit = torch$utils$data$Dataset,
#'   initialize = function(frame) self$frame <- frame,
#'   `__len__` = function() nrow(self$frame),
#'   `__getitem__` = function(i) list(unlist(self$frame[i + 1, 1:4]), self$frame$Species[i + 1]),
#'   classes = pt_property(function() levels(self$frame$Species))
#' )
#' flowers <- Flowers(iris)
#' flowers$classes
#' pt_batches(torch$utils$data$DataLoader(flowers, batch_size = 2))[[1]]
#'
#' Momentum <- pt_class(
#'   "Momentum",
#'   inherit = torch$optim$Optimizer,
#'   initialize = function(params, lr) super$initialize(params, list(lr = lr)),
#'   step = function(closure = NULL) {
#'     with(torch$no_grad(), for (group in self$param_groups) for (p in group$params) {
#'       state <- self$state[[p]]
#'       if (!length(state)) state$velocity <- torch$zeros_like(p)
#'       p$sub_(group$lr * state$velocity$mul_(0.9)$add_(p$grad))
#'     })
#'   }
#' )
#' w <- pt_ones(1, requires_grad = TRUE)
#' optimizer <- Momentum(list(w), lr = 0.1)
#' sum(w^2)$backward()
#' optimizer$step()
#' w
#' @export
pt_class <- function(name, ..., inherit = NULL) {
  refuse_partial_names(sys.call(), "name")
  check_text(name)
  new_class(name, list2(...), as.list(parents_of(inherit)), sys.call())
}

#' @rdname pt_class
#' @export
pt_property <- function(get, set = NULL) {
  if (missing(get) || !is_r_method(get)) abort_argument("get", "a function", get)
  if (!is.null(set) && !is_r_method(set)) abort_argument("set", "a function or NULL", set)
  structure(c(list(get = get), if (!is.null(set)) list(set = set)), class = "retorch_property")
}

# R would take a member `n` for the argument `name`, and `f` for `forward`. A longer start is an abbreviation.
refuse_partial_names <- function(call, arguments) {
  for (argument in setdiff(arguments, names(call))) {
    for (short in intersect(names(call), substring(argument, 1L, 1:2))) {
      hint <- sprintf("Give `%s =` by its full name too, or choose another name for the member.", argument)
      abort_retorch("argument", sprintf("R takes `%s` for the argument `%s`.", short, argument), hint, call = call)
    }
  }
}

# `inherit` is NULL for nn.Module, and an empty list for no parent.
new_class <- function(name, members, inherit, call) {
  if ("__init__" %in% names(members)) names(members)[names(members) == "__init__"] <- "initialize"
  if (length(members) && (!rlang::is_named(members) || anyDuplicated(names(members)))) {
    abort_argument("...", "methods and fields, each with a name of its own")
  }
  if (!is.null(members[["initialize"]]) && !is_r_method(members[["initialize"]])) {
    abort_argument("initialize", "an R function", members[["initialize"]])
  }
  for (field in names(Filter(function(x) holds_python(x, call, 0L, weight_classes), members))) {
    message <- sprintf("`%s` would be shared by every object of the class, and trained in none.", field)
    abort_retorch("argument", message, sprintf("Assign `self$%s` in `initialize`.", field), call = call)
  }
  for (parent in parents_of(inherit)) {
    if (!is.function(parent)) abort_argument("inherit", "a class, or a list of classes", parent)
  }
  module_class(list2env(list(name = name, members = members, inherit = inherit), parent = emptyenv()))
}

parents_of <- function(inherit) if (is.null(inherit) || is_collection(inherit)) unname(inherit) else list(inherit)

# `spec` is an environment, whose address tells one class from another.
module_class <- function(spec) {
  force(spec)
  structure(function(...) instantiate(spec, sys.call(), ...), class = c("retorch_module_class", "function"))
}

spec_of <- function(class) environment(class)$spec

is_r_method <- function(x) {
  rlang::is_closure(x) && !inherits(x, c("python.builtin.object", "retorch_module_class", "retorch_method"))
}

# The class holds `spec`, so `spec` must not hold the class. Python finds it by the address, while it is in use.
python_class <- function(spec, call = NULL) {
  helper("classes.definition.defined", rlang::obj_address(spec), call = call) %||% define_class(spec, call)
}

define_class <- function(spec, call) {
  labels <- rlang::set_names(rlang::names2(spec$members))
  is_method <- vapply(spec$members, is_r_method, TRUE)
  is_property <- vapply(spec$members, inherits, TRUE, "retorch_property")
  accessors <- function(name) lapply(names(spec$members[[name]]), method_for_python, spec = spec, name = name)
  for (member in Filter(reticulate::is_py_object, spec$members)) {
    box <- helper("classes.decorators.box_of", member, call = call)
    if (!is.null(box)) bind_decorated(box, spec)
  }
  forward <- spec$members[["forward"]]
  helper(
    "classes.definition.define",
    rlang::obj_address(spec), spec$name, parents_of(spec$inherit),
    lapply(labels[is_method], method_for_python, spec = spec), lapply(labels[is_property], accessors),
    lapply(spec$members[!is_method & !is_property], as_field, call), boxed(module_class(spec)),
    as.list(if (is_r_method(forward)) c(code_digest(forward), described_arguments(forward))),
    call = call
  )
}

# For inst/python/retorch/classes/signature.py.
described_arguments <- function(f) {
  defaults <- as.list(formals(f))
  lapply(setdiff(names(defaults), "self"), function(name) {
    code <- deparse1(defaults[[name]])
    is_constant <- is.null(defaults[[name]]) || grepl("^-[0-9.]+L?$", code) ||
      (is.atomic(defaults[[name]]) && is.null(attributes(defaults[[name]])) && isFALSE(is.na(defaults[[name]])))
    c(list(name, code), if (is_constant) list(eval(defaults[[name]], baseenv())))
  })
}

#' @export
`$.retorch_module_class` <- function(x, name) {
  call <- generic_call("$")
  member(python_class(spec_of(x), call), name, call)
}

# For inherits(x, class).
#' @export
nameOfClass.retorch_module_class <- function(x) paste0("retorch.modules.", spec_of(x)$name)

#' @export
r_to_py.retorch_module_class <- function(x, convert = FALSE) r_to_py(python_class(spec_of(x)), convert)

#' @export
print.retorch_module_class <- function(x, ...) {
  spec <- spec_of(x)
  cat(if (is.list(spec$inherit)) "<class " else "<module class ", spec$name, ">\n", sep = "")
  for (name in names(spec$members)) {
    member <- spec$members[[name]]
    cat("  ", name, if (is_r_method(member)) paste0("(", toString(names(formals(member))), ")"), "\n", sep = "")
  }
  invisible(x)
}
