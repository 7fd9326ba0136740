# A rule that is given tensors gives tensors.

rule_on_tensors <- function(rule, args) {
  tensors <- values_in(args, is_tensor)
  is_scalar <- rule$gives_number || all(vapply(tensors, function(x) is.null(dim(x)), TRUE))
  reading <- trait_for(rule$reading, args)
  if (isTRUE(rule$is_elementwise)) {
    is_array <- vapply(args, function(x) !missing(x) && (is_tensor(x) || (is.array(x) && is_numbers(x))), TRUE)
    arrays <- lapply(args[is_array], function(x) if (is_tensor(x)) x else tensor_of(upload(x)))
    args[is_array] <- Map(with_r_class, helper("lifting.values.broadcast", unname(arrays), call = the$run$call), arrays)
    reading <- args[is_array][[1L]]
  }
  dtype <- Find(function(x) x$is_floating_point(), tensors)$dtype
  release <- function(x, is_scalar, reading = "either") {
    map_values(x, function(value) {
      kept <- attributes_of(value)
      `attr<-`(as_user_tensor(value, is_scalar, dtype, reading), "in_r", as.list(kept[names(kept) != "dim"]))
    })
  }
  lifted <- lapply(map_values(args, as_lifted, is_tensor), function(arg) {
    # The user's function gets tensors, and one of R's own has a rule of its own.
    if (missing(arg) || !is.function(arg) || package_of(original_of(arg)) %in% r_packages) {
      return(rlang::maybe_missing(arg))
    }
    function(...) map_values(call_on(arg, release(given(...), TRUE)), as_lifted, is_tensor)
  })
  release(call_on(rule$f, lifted), is_scalar, reading)
}

# What ifelse() or `na.rm` drops must add no NaN to the gradient. A lifted function's tape sees to that itself.
guard_dropped <- function(name, args) {
  if (is.null(the$run$tape) && (name == "ifelse" || isTRUE(args[["na.rm"]]))) {
    for (x in values_in(args, is_on_device)) {
      helper("tensors.strong_zeros.guard", as_bare_tensor(x), call = the$run$call)
    }
  }
}

as_user_tensor <- function(x, is_scalar = length(x) == 1L, dtype = NULL, reading = "either") {
  is_scalar <- is_scalar && length(x) == 1L && is.null(dim(x))
  helper("lifting.values.release", tensor_of(densified(x)), type_of(x), is_scalar, dtype, reading, call = the$run$call)
}
