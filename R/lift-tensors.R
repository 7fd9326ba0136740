# A rule that is given tensors gives tensors.

gives_one_number <- c("sum", "prod", "min", "max", "mean", "var", "sd", "cov", "cor", "norm")

rule_on_tensors <- function(rule, args) {
  tensors <- values_in(args, is_tensor)
  is_scalar <- rule$name %in% gives_one_number || all(vapply(tensors, function(x) is.null(dim(x)), TRUE))
  if (isTRUE(rule$is_elementwise)) {
    is_array <- vapply(args, function(x) !missing(x) && (is_tensor(x) || (is.array(x) && is_numbers(x))), TRUE)
    arrays <- lapply(args[is_array], function(x) if (is_tensor(x)) x else tensor_of(upload(x)))
    args[is_array] <- helper("lifting.values.broadcast", unname(arrays), call = the$run$call)
  }
  dtype <- Find(function(x) x$is_floating_point(), tensors)$dtype
  release <- function(x, is_scalar) {
    map_values(x, function(value) {
      kept <- attributes_of(value)
      `attr<-`(as_user_tensor(value, is_scalar, dtype), "in_r", as.list(kept[names(kept) != "dim"]))
    })
  }
  lifted <- lapply(map_values(args, as_lifted, is_tensor), function(arg) {
    # The user's function gets tensors, and one of R's own has a rule of its own.
    if (missing(arg) || !is.function(arg) || package_of(original_of(arg)) %in% r_packages) {
      return(rlang::maybe_missing(arg))
    }
    function(...) map_values(call_on(arg, release(given(...), TRUE)), as_lifted, is_tensor)
  })
  release(call_on(rule$f, lifted), is_scalar)
}

as_user_tensor <- function(x, is_scalar = length(x) == 1L, dtype = NULL) {
  is_scalar <- is_scalar && length(x) == 1L && is.null(dim(x))
  helper("lifting.values.release", tensor_of(x), type_of(x), is_scalar, dtype, call = the$run$call)
}
