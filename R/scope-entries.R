# What stands for a package's function in a scope: itself, its rule, or a wrapper that copies its arguments to R.

# These dispatch on each of their arguments, so the scope leaves them to R.
dispatching <- c(
  "+", "-", "*", "/", "^", "%%", "%/%", "==", "!=", "<", "<=", ">", ">=", "&", "|", "!", "is.na", "is.nan", "is.finite",
  "is.infinite", "anyNA"
)

is_plain_primitive <- function(f) {
  is.primitive(f) && (name <- rlang::prim_name(f)) %in% c(pure_passing, dispatching, math_functions) &&
    !name %in% c("log", "round", "signif")
}

# The `stand_in` for a package's function, its `name`, and whether it `is_pure` or `is_unlisted`.
entry_for <- function(f, name = NULL, package = package_of(f)) {
  known <- the$entries[[f]]
  if (!is.null(known)) {
    return(known)
  }
  lift_rules()
  is_generic_of_r <- isS4(f) && inherits(f, "genericFunction") && f@package %in% r_packages
  name <- if (is_generic_of_r) as.vector(f@generic) else the$rule_names[[f]] %||% own_name(f, name, package)
  key <- if (is_generic_of_r || package %in% r_packages) name else paste0(package, "::", name)
  # It is R's own code, over Matrix's determinant().
  if (key == "Matrix::det") key <- name
  # Such as the link of a family.
  if (key == "FUN") {
    return(the$entries[[f]] <- list(stand_in = borrowed(f), name = name, is_pure = TRUE, is_unlisted = FALSE))
  }
  made <- if (is_plain_primitive(f) || key %in% c(pure_passing, impure_passing)) {
    f
  } else if (!is.null(overrides[[key]])) {
    overrides[[key]]
  } else if (key %in% c("Map", "power", "data.matrix")) {
    borrowed(f)
  } else if (key %in% c("subset", "transform", "within", "by")) {
    over_frames(key)
  } else if (!is.null(the$rules[[key]])) {
    the$rules[[key]]$wrap(with_rule(f, key, the$rules[[key]]))
  } else if (key %in% c(pure_reading, impure_reading)) {
    reading(f, name)
  } else if (!is.null(moving <- matrix_rule(key, f))) {
    with_rule(f, name, moving)
  }
  is_unlisted <- is.null(made)
  made <- made %||% if (is.primitive(f) && !name %in% c("seq.int", ".Call", ".External")) f else unlisted(f, name)
  if (!identical(made, f)) made <- structure(made, original = f, class = c("retorch_covering", "function"))
  is_impure <- key %in% c(impure_passing, impure_reading, impure_overrides, impure_rules) || has_own_methods(f)
  entry <- list(stand_in = made, name = name, is_pure = !is_unlisted && !is_impure, is_unlisted = is_unlisted)
  if (is.primitive(f) || isNamespace(environment(f))) the$entries[[f]] <- entry
  entry
}

# Whether it is an S4 generic with a method of the user's.
has_own_methods <- function(f) {
  inherits(f, "genericFunction") && !all(nzchar(vapply(methods::findMethods(f), package_of, "")))
}

has_tensor_method <- function(name) {
  if (endsWith(name, "crossprod") && !is.primitive(crossprod)) {
    return(FALSE)
  }
  is_summary <- name %in% c(group_summaries, "any", "all")
  paste0(if (is_summary) "Summary" else if (name %in% math_functions) "Math" else name, ".torch.Tensor") %in%
    c(names(baseenv()$.__S3MethodsTable__.), names(topenv()))
}

own_name <- function(f, name, package) {
  if (is.primitive(f)) {
    return(rlang::prim_name(f))
  }
  home <- environment(f)
  is_it <- function(name) identical(get0(name, home, inherits = FALSE), f)
  if ((!is.null(name) && is_it(name)) || !isNamespace(home)) name %||% "FUN" else Find(is_it, names(home)) %||% "FUN"
}

# The arguments, with a gap for each that is missing.
given <- function(...) {
  args <- vector("list", ...length())
  for (i in seq_along(args)) {
    is_missing <- if (i == 1L) missing(..1) else if (i == 2L) missing(..2) else
      eval(call("missing", as.name(paste0("..", i))))
    args[i] <- list(if (is_missing) rlang::missing_arg() else ...elt(i))
  }
  `names<-`(args, ...names())
}

call_on <- function(f, args, frame = environment()) {
  is_code <- vapply(args, function(arg) is.language(arg) && !identical(arg, rlang::missing_arg()), TRUE)
  args[is_code] <- lapply(args[is_code], enquote)
  do.call(f, args, envir = frame)
}

any_is <- function(args, test) {
  for (i in seq_along(args)) {
    if (!identical(args[[i]], rlang::missing_arg()) && test(args[[i]])) {
      return(TRUE)
    }
  }
  FALSE
}

# A function of `...` with the body `code`, in which `original` is called by its own name for the sake of messages.
named_wrapper <- function(name, original, code, values) {
  frame <- list2env(values, parent = topenv())
  is_plain <- identical(make.names(name), name) && !is.primitive(original) && !name %in% all.names(code)
  assign(label <- if (is_plain) name else ".original", original, frame)
  as.function(list(... = rlang::missing_arg(), do.call(substitute, list(code, list(ORIGINAL = as.name(label))))), frame)
}
