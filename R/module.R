#' Write a module in R
#'
#' `pt_module()` makes a real subclass of `nn.Module` whose methods are R functions. Call the result to get a module.
#'
#' As in R6, methods see `self`, and `super` for the parent's methods. `initialize` and your other methods get their R
#' arguments as they are. Calling the module runs `forward`, whose R arrays become tensors on the module's device.
#'
#' | Assigned to `self$name` | Becomes |
#' |---|---|
#' | A layer, or `nn$Parameter(x)` | Registered, as in PyTorch |
#' | A list that holds layers or parameters | Registered, and still an R list when you read it |
#' | A tensor | A plain attribute. To make it move and be saved, use `self$register_buffer("name", x)`. |
#' | Any other R value | Kept as it is |
#'
#' With `inherit = torch$autograd$Function`, the class is a custom autograd function: give it `forward` and `backward`,
#' which take `ctx` first, and call `$apply()`. Backward runs on R's own thread, so neither these nor hooks deadlock.
#'
#' @param name The name of the class.
#' @param initialize The constructor. Without it, the parent's is used.
#' @param forward What the module computes.
#' @param ... More methods, and the defaults of fields, all named.
#' @param inherit The parent class: another result of `pt_module()`, or a Python class such as `nn$Linear`.
#' @return The class. Defining it starts no Python, so it can stand at the top level of a package.
#' @examplesIf retorch:::can_run_examples()
#' Net <- pt_module(
#'   "Net",
#'   initialize = function(sizes) {
#'     self$layers <- Map(nn$Linear, head(sizes, -1), sizes[-1])
#'   },
#'   forward = function(x) {
#'     for (layer in head(self$layers, -1)) x <- layer(x)$relu()
#'     self$layers[[length(self$layers)]](x)
#'   }
#' )
#' net <- Net(c(4, 16, 3))
#' net(as.matrix(iris[1:2, 1:4]))
#'
#' Square <- pt_module(
#'   "Square",
#'   inherit = torch$autograd$Function,
#'   forward = function(ctx, x) {
#'     ctx$save_for_backward(x)
#'     x^2
#'   },
#'   backward = function(ctx, grad) 2 * ctx$saved_tensors[[1]] * grad
#' )
#' x <- pt_tensor(3, requires_grad = TRUE)
#' Square$apply(x)$backward()
#' x$grad
#' @export
pt_module <- function(name = "Module", initialize = NULL, forward = NULL, ..., inherit = NULL) {
  call <- sys.call()
  check_text(name)
  for (method in list(initialize, forward)) {
    if (!is.null(method) && !is.function(method)) abort_argument("initialize` and `forward", "functions", method)
  }
  members <- c(Filter(Negate(is.null), list(initialize = initialize, forward = forward)), list2(...))
  if (length(members) && (!rlang::is_named(members) || anyDuplicated(names(members)))) {
    abort_argument("...", "methods and fields, each with a name of its own")
  }
  is_weight <- function(x) inherits(x, c("torch.nn.modules.module.Module", "torch.nn.parameter.Parameter"))
  for (field in names(Filter(function(x) any(vapply(c(list(x), if (is.list(x)) x), is_weight, TRUE)), members))) {
    message <- sprintf("`%s` would be shared by every module of the class, and trained in none.", field)
    abort_retorch("argument", message, sprintf("Assign `self$%s` in `initialize`.", field), call = call)
  }
  if (!is.null(inherit) && !is.function(inherit)) abort_argument("inherit", "a class", inherit)
  module_class(list2env(list(name = name, members = members, inherit = inherit), parent = emptyenv()))
}

# `spec` is an environment, whose address tells one class from another.
module_class <- function(spec) {
  force(spec)
  structure(function(...) instantiate(spec, sys.call(), ...), class = c("retorch_module_class", "function"))
}

spec_of <- function(class) environment(class)$spec

parent_spec <- function(spec) if (inherits(spec$inherit, "retorch_module_class")) spec_of(spec$inherit)

is_r_method <- function(x) {
  rlang::is_closure(x) && !inherits(x, c("python.builtin.object", "retorch_module_class", "retorch_method"))
}

# The class holds `spec`, so `spec` must not hold the class. Python finds it by the address, while it is in use.
python_class <- function(spec, call = NULL) {
  helper("classes.modules.defined", rlang::obj_address(spec), call = call) %||% define_class(spec, call)
}

define_class <- function(spec, call) {
  is_method <- vapply(spec$members, is_r_method, TRUE)
  forward <- spec$members[["forward"]]
  helper(
    "classes.modules.define",
    rlang::obj_address(spec), spec$name, spec$inherit,
    lapply(rlang::set_names(rlang::names2(spec$members)[is_method]), method_for_python, spec),
    lapply(spec$members[!is_method], as_field, call), boxed(module_class(spec)),
    as.list(if (is_r_method(forward)) c(code_digest(forward), names(formals(forward)))),
    call = call
  )
}

method_for_python <- function(name, spec) {
  force(name)
  force(spec)
  function(...) {
    if (!inherits(..1, "torch.nn.modules.module.Module")) {
      return(spec$members[[name]](...))
    }
    (function(.self, ...) bound_r_method(spec, name, .self)(...))(...)
  }
}

# The dots in the names keep a user's argument from being taken for one of these.
instantiate <- function(.spec, .call, ...) {
  module <- helper("classes.modules.allocate", python_class(.spec, .call), call = .call)
  initializer(.spec, module, .call)(...)
  module
}

initializer <- function(spec, self, call) {
  find_r_method(spec, "initialize", self) %||%
    function(...) invisible(helper("classes.modules.initialize_parent", self, list2(...), call = call))
}

find_r_method <- function(spec, name, self) {
  while (!is.null(spec) && !is_r_method(spec$members[[name]])) spec <- parent_spec(spec)
  if (!is.null(spec)) bound_r_method(spec, name, self)
}

bound_r_method <- function(spec, name, self) {
  method <- spec$members[[name]]
  frame <- new.env(FALSE, environment(method))
  frame$self <- self
  frame$super <- `oldClass<-`(list(spec, self), "retorch_super")
  environment(method) <- frame
  method
}

#' @export
`$.retorch_super` <- function(x, name) {
  spec <- .subset2(x, 1L)
  self <- .subset2(x, 2L)
  if (name == "initialize") {
    return(initializer(parent_spec(spec), self, generic_call("$")))
  }
  find_r_method(parent_spec(spec), name, self) %||%
    helper("classes.modules.inherited", self, rlang::obj_address(spec), name, call = generic_call("$"))
}

# A reference from knitr's cache has the class names of the version that wrote it.
is_r_module <- function(x) inherits(x, c("retorch.classes.modules.RModule", "retorch.training.modules.RModule"))

# Whether the field was set. If not, it is one of Python's, and `value` has to be converted for it.
set_field <- function(x, name, value, call) {
  helper("classes.modules.set_field", x, name, as_field(value, call), call = call)
}

as_field <- function(value, call, depth = 0L) {
  is_scalar <- is.null(attributes(value)) && length(value) == 1L &&
    typeof(value) %in% c("logical", "integer", "double", "character") && !is.na(value)
  if (is.null(value) || is_scalar || reticulate::is_py_object(value)) {
    return(value)
  }
  if (!is_collection(value) || !holds_python(value, call, depth)) {
    return(boxed(value))
  }
  items <- lapply(unname(unclass(value)), as_field, call, depth + 1L)
  helper("classes.modules.new_list", I(as.character(names(value))), items, call = call)
}

holds_python <- function(x, call, depth) {
  check_depth(depth, call)
  if (is_collection(x)) any(vapply(unclass(x), holds_python, TRUE, call, depth + 1L)) else reticulate::is_py_object(x)
}

#' @export
`$.retorch_module_class` <- function(x, name) {
  call <- generic_call("$")
  member(python_class(spec_of(x), call), name, call)
}

#' @export
r_to_py.retorch_module_class <- function(x, convert = FALSE) r_to_py(python_class(spec_of(x)), convert)

#' @export
print.retorch_module_class <- function(x, ...) {
  spec <- spec_of(x)
  cat("<module class ", spec$name, ">\n", sep = "")
  for (name in names(spec$members)) {
    member <- spec$members[[name]]
    cat("  ", name, if (is_r_method(member)) paste0("(", toString(names(formals(member))), ")"), "\n", sep = "")
  }
  invisible(x)
}
