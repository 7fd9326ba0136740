# Calling the methods of a class that is written in R: from R, from Python, and through `super`.

# Python keeps this frame. It gives the object first, or NULL to a static method.
method_for_python <- function(spec, name, part = NULL) {
  force(spec)
  force(name)
  force(part)
  function(...) {
    run <- function(.self, ..., .r_arguments = NULL) {
      method <- if (is.null(part)) spec$members[[name]] else spec$members[[name]][[part]]
      method <- if (is.null(.self)) scoped_entry(method) else with_self(method, spec, .self)
      if (is.null(.r_arguments)) method(...) else call_with(method, scoped_arguments(.r_arguments, method))
    }
    run(...)
  }
}

# The R function inside a decorator learns here that it is a method.
bind_decorated <- function(box, spec) {
  force(spec)
  method <- box$method <- box$method %||% box$value
  box$value <- function(...) (function(.self, ...) with_self(method, spec, .self)(...))(...)
}

with_self <- function(method, spec, self) {
  method <- scoped_entry(method)
  frame <- new.env(FALSE, environment(method))
  frame$self <- self
  frame$super <- `oldClass<-`(list(spec, self), "retorch_super")
  # As Python writes it.
  if (identical(names(formals(method))[1L], "self")) formals(method) <- formals(method)[-1L]
  environment(method) <- frame
  method
}

# Its arguments are evaluated at the call, as in Python, and not where it first uses them, such as in no_grad().
bound_r_method <- function(spec, name, self) {
  frame <- new.env(FALSE, topenv())
  frame$.call_method <- call_method
  assign(name, with_self(spec$members[[name]], spec, self), envir = frame)
  # It is called by its own name, for the sake of messages.
  body <- quote(.call_method(method, base::substitute(list(...)), method(...), base::parent.frame(), ...))
  body <- do.call(substitute, list(body, list(method = as.name(name))))
  as.function(list(... = rlang::missing_arg(), body), frame)
}

call_method <- function(.method, .written, .as_written, .caller, ...) {
  is_spliced <- has_splice(.written)
  args <- if (is_spliced) list2(...) else list(...)
  if (!is.null(the$record) && !is.null(scope <- scope_around(environment(.method)))) note_scope(scope)
  scoped <- scoped_arguments(args, .method)
  conversions <- the$conversions
  result <- withVisible(if (is_spliced || !identical(scoped, args)) call_with(.method, scoped) else .as_written)
  value <- result$value
  has_more <- the$conversions != conversions || any_is(if (is.list(value)) unclass(value) else list(value), is.function)
  if (has_more && is.null(scope_around(.caller))) value <- for_console(value)
  if (result$visible) value else invisible(value)
}

has_splice <- function(code) any(c("!", ":=") %in% all.names(code))

# The dots in the names keep a user's argument from being taken for one of these.
instantiate <- function(.spec, .call, ...) {
  if (has_splice(substitute(list(...)))) {
    return(call_with(function(...) instantiate(.spec, .call, ...), list2(...)))
  }
  args <- list(...)
  class <- python_class(.spec, .call)
  instance <- helper("classes.instances.allocate", class, call = .call)
  if (is.null(instance)) {
    return(helper("classes.instances.construct", class, args, boxed(args), call = .call))
  }
  initializer(instance, NULL, .call)(...)
  instance
}

# That which comes next after the class at `address`.
initializer <- function(self, address, call) {
  force(call)
  class <- helper("classes.instances.r_constructor", self, address, call = call)
  if (!is.null(class)) {
    return(bound_r_method(spec_of(class), "initialize", self))
  }
  function(...) invisible(helper("classes.instances.run_constructor", self, address, list2(...), call = call))
}

#' @export
`$.retorch_super` <- function(x, name) {
  address <- rlang::obj_address(.subset2(x, 1L))
  self <- .subset2(x, 2L)
  if (name %in% c("initialize", "__init__")) {
    return(initializer(self, address, generic_call("$")))
  }
  value <- helper("classes.instances.inherited", self, address, name, call = generic_call("$"))
  if (inherits(value, "retorch_r_method_found")) bound_r_method(spec_of(value[[1L]]), name, self) else value
}

#' @export
`[[.retorch_super` <- `$.retorch_super`
