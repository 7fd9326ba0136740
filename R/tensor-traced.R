# What R gets while PyTorch traces its code: a symbol for a size, and under torch.fx a proxy for a tensor.

stand_in_classes <- c("retorch_proxy", "retorch_size", "retorch_sizes")

is_proxy <- function(x) inherits(x, "retorch_proxy")
is_stand_in <- function(x) inherits(x, stand_in_classes)
is_size <- function(x) inherits(x, c("retorch_size", "retorch_sizes"))

# The trace then holds for this size alone, and fails at any other.
fixed_size <- function(size) {
  if (is.list(size)) {
    return(unlist(lapply(unclass(size), fixed_size)))
  }
  if (reticulate::is_py_object(size)) helper("tensors.to_r.size_as", size, "number", call = NULL) else size
}

with_fixed_sizes <- function(args) {
  for (i in seq_along(args)) {
    if (is.object(args[[i]]) && is_size(args[[i]])) args[[i]] <- fixed_size(args[[i]])
  }
  args
}

as_size <- function(size) if (is.object(size)) `oldClass<-`(size, union("retorch_size", oldClass(size))) else size

as_sizes <- function(sizes) structure(sizes, class = "retorch_sizes")

is_users_frame <- function(frame) {
  is.null(the$run) && !is.null(scope <- settings_of(frame)) && !scope$package %in% r_packages
}

# Only the user's own code gets symbols.
traced_dim <- function(sizes, frame) {
  is_relayed <- frame > 0L && any(vapply(list(nrow, ncol, NROW, NCOL), identical, TRUE, sys.function(frame)))
  sizes <- as_sizes(sizes)
  if (is_users_frame(sys.frame(if (is_relayed) sys.parents()[[frame]] else frame))) sizes else fixed_size(sizes)
}

is_one_size <- function(x) inherits(x, "retorch_size") || rlang::is_scalar_integerish(x, finite = TRUE)

size_operator <- function(symbol) {
  f <- baseenv()[[symbol]]
  function(e1, e2) {
    operands <- if (missing(e2)) list(e1) else list(e1, e2)
    is_whole <- vapply(operands, is_one_size, TRUE)
    if (length(operands) == 2L && all(is_whole) && symbol %in% c("+", "-", "*")) {
      return(as_size(helper("bridge.objects.operators.binary", symbol, e1, e2, call = generic_call(symbol))))
    }
    is_beside_tensor <- any_is(operands, function(x) is_tensor(x) && !is_size(x))
    if (all(is_whole) && symbol %in% c("==", "!=", "<", "<=", ">", ">=")) {
      holds <- helper("bridge.objects.operators.binary", symbol, e1, e2, call = generic_call(symbol))
      return(as.logical(fixed_size(holds)))
    }
    plain <- function(x) {
      if (is_beside_tensor && !is.list(x)) helper("tensors.to_r.size_as", x, "tensor") else fixed_size(x)
    }
    do.call(f, lapply(operands, function(x) if (is_size(x)) plain(x) else rlang::maybe_missing(x)))
  }
}

# A call of `f`, some of whose `args` stand in for tensors or sizes.
call_traced <- function(name, f, args) {
  if (name == "c" && all(vapply(args, is_one_size, TRUE))) {
    return(as_sizes(args))
  }
  args <- with_fixed_sizes(args)
  proxies <- values_in(args, is_proxy)
  if (!length(proxies)) {
    return(call_on(f, args))
  }
  has_gaps <- any(vapply(args, rlang::is_missing, TRUE))
  step <- if (!has_gaps && is.null(names(args))) helper("bridge.objects.proxies.native", name, args, call = NULL)
  step %||% helper("bridge.objects.proxies.in_r", name, with_slots(f, args, is_proxy), proxies, call = NULL)
}

# A proxy that is put in a list is only handed on.
rule_on_stand_ins <- function(rule, args) {
  is_held <- !any_is(args, is_size) && if (rule$name == "c") {
    is.null(args[[1L]]) || !is.null(names(args)) || any_is(args, is.list)
  } else {
    identical(trait_for(rule$tensors, args), "reference")
  }
  if (is_held) call_on(rule$original, args) else call_traced(rule$name, entry_for(rule$original)$stand_in, args)
}

# For a function that needs R's own numbers.
readable <- function(args, name) {
  args <- with_fixed_sizes(args)
  if (any_is(args, is_proxy)) abort_proxy(sprintf("`%s` needs values", name))
  args
}

abort_proxy <- function(what) {
  hints <- c(
    "In place of an `if`, use `ifelse()`. Give a setting as `concrete_args`.",
    "A function from `pt_lift()` is one step of the graph, and may hold any code."
  )
  abort_retorch("compile", paste0(what, ", and under torch.fx a tensor has none."), hints, call = NULL)
}

has_free_size <- function(x) {
  is_tensor(x) && oldClass(x)[[1L]] != "torch.Tensor" &&
    any_is(briefly("tensors.to_r.size", x, list(x), NULL), function(size) inherits(size, "torch.SymInt"))
}

# The result of lifted code in a list. NULL if its sizes have to be fixed.
call_with_free_sizes <- function(f, args) {
  if (!holds(args)) {
    helper("graphs.free_sizes.call", with_slots(f, args, is_tensor), values_in(args, is_tensor), call = NULL)
  }
}

# The result in a list, or NULL if the call can run as it is.
lifted_call_in_trace <- function(state, args, call) {
  is_traced <- function(x) is_stand_in(x) || has_free_size(x) || (is.list(x) && !is.object(x) && any_is(x, is_traced))
  if (!any_is(args, is_traced)) {
    return(NULL)
  }
  f <- lifted_caller(state, call)
  if (holds(args, is_stand_in)) {
    return(list(call_traced("lifted", f, map_values(args, fixed_size, is_size))))
  }
  call_with_free_sizes(f, args)
}

lifted_caller <- function(state, call) {
  force(state)
  force(call)
  function(...) run_lifted(state, given(...), call)
}

# A function of those of `args` that are `is_open`.
with_slots <- function(f, args, is_open) {
  force(f)
  args <- map_values(args, function(x) tensor_slot, is_open)
  function(...) {
    given <- list(...)
    used <- 0L
    filled <- map_values(args, function(x) given[[used <<- used + 1L]], function(x) identical(x, tensor_slot))
    map_values(call_on(f, filled), for_pytorch)
  }
}

traced_method <- function(name) {
  force(name)
  function(...) {
    if (keeps_reticulate(parent.frame())) {
      return(NextMethod())
    }
    f <- r_function(name)
    call_traced(name, entry_for(f)$stand_in, given(...))
  }
}

# dim() of a proxy is one too. A single size is taken by PyTorch's own step.
shape_element <- function(x, i) {
  if (rlang::is_scalar_integerish(i) && i > 0) attr(x, "of")$size(i - 1L) else call_traced("dim", `[`, list(x, i))
}

sizes_element <- function(x, i) {
  sizes <- unclass(x)[i <- fixed_size(i)]
  # Under jit.trace() the other sizes are best plain numbers, which all of R takes.
  if (length(sizes) != 1L || (is_tensor(sizes[[1L]]) && i[[1L]] != 1L)) {
    return(unlist(lapply(sizes, function(size) fixed_size(size %||% NA_integer_))))
  }
  as_size(sizes[[1L]] %||% NA_integer_)
}

register_stand_ins <- function(symbols) {
  register <- function(generic, class, method) registerS3method(generic, class, method, asNamespace("stats"))
  others <- c("[", "[[", "median", "quantile", "as.integer", "is.matrix", "is.array")
  for (name in c(lifted_generics, math_functions, others)) {
    register(name, "retorch_proxy", traced_method(name))
    register(name, "retorch_sizes", traced_method(name))
    register(name, "retorch_size", if (name %in% symbols) size_operator(name) else traced_method(name))
  }
  for (class in stand_in_classes) register("chooseOpsMethod", class, function(x, y, ...) TRUE)
  register("as.integer", "retorch_size", function(x, ...) if (is_users_frame(parent.frame())) x else fixed_size(x))
  for (name in c("[", "[[")) {
    register(name, "retorch_sizes", sizes_element)
    register(name, "retorch_shape", shape_element)
  }
  register("dim", "retorch_proxy", function(x) structure(x$size(), of = x, class = c("retorch_shape", oldClass(x))))
  register("length", "retorch_shape", function(x) abort_proxy("This step needs the number of dimensions"))
  register("length", "retorch_proxy", function(x) {
    if (is_users_frame(parent.frame())) x$numel() else abort_proxy("This step needs a length")
  })
}
