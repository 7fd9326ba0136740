# What stands for a package's function in a scope: its rule, or else a copy to R.

# `f` runs when an argument is on the device. Its arguments that `data` does not name are read into R first.
# A `heavy` rule also moves large R matrices to the device, and a `deep` one looks into lists.
# One that `always` runs stands for the function outright.
rule <- function(f, data = names(formals(f)), heavy = FALSE, deep = FALSE, always = FALSE) {
  reads <- lapply(lapply(setdiff(names(formals(f)), c(data, "...")), as.name), function(name) {
    bquote(if (!missing(.(name))) .(name) <- .(read_values)(.(name)))
  })
  if (length(reads)) body(f) <- as.call(c(quote(`{`), reads, list(body(f))))
  list(f = f, heavy = heavy, deep = deep, always = always)
}

rules_for <- function(names, make) lapply(rlang::set_names(names), make)

# Base R's own code, run over the other rules.
borrowed <- function(f) in_scope(f, "lift", "")

not_covered <- function(what = NULL) stop(errorCondition("", what = what, class = "retorch_not_covered"))

r_function <- function(name) get0(name, asNamespace("stats"), "function") %||% getExportedValue("utils", name)

# Lifted values also dispatch to the rules, for the sake of code that is not lifted.
lifted_generics <- c(
  "+", "-", "*", "/", "^", "%%", "%/%", "%*%", "==", "!=", "<", "<=", ">", ">=", "&", "|", "!", "[<-",
  "[[<-", "c", "cbind", "rbind", "rep", "rev", "t", "aperm", "dim<-", "names<-", "dimnames<-", "length<-", "as.list",
  "as.matrix", "as.array", "is.na", "is.nan", "is.finite", "is.infinite", "anyNA", "mean", "sort", "diff", "solve",
  "chol", "determinant", "scale", "split", "crossprod", "tcrossprod", "sum", "prod", "min", "max", "range", "any", "all"
)

# They are made at their first use.
lift_rules <- function() {
  if (is.null(the$rules)) {
    for_all <- c(elementwise_rules(), summary_rules(), algebra_rules(), multivariate_rules())
    for_all <- c(for_all, decomposition_rules(), qr_rules())
    rules <- c(for_all, shape_rules(), type_rules(), applying_rules())
    has_method <- paste0(names(for_all), ".torch.Tensor") %in% names(baseenv()$.__S3MethodsTable__.)
    the$method_rules <- setdiff(c(names(for_all)[!has_method], rules_also_in_methods), released_in_methods)
    the$rule_names <- utils::hashtab("address")
    for (name in names(rules)) the$rule_names[[r_function(name)]] <- name
    the$rules <- rules
    for (name in c(lifted_generics, math_functions)) {
      registerS3method(name, "retorch_lifted", covering(r_function(name), "lift", name, "base"), baseenv())
    }
  }
  the$rules
}

# In methods, tensors keep their own arithmetic and indexing, and `as.numeric()` and `sapply()` give what they always
# do.
rules_also_in_methods <- c(
  "c", "[<-", "[[<-", "matrix", "array", "drop", "diag", "diag<-", "toeplitz", "apply", "sweep", "tapply", "ave",
  "solve"
)
released_in_methods <- c("any", "all", "median", "quantile", "det", "weighted.mean", "mad", "IQR", "xor", "isSymmetric")

covering <- function(f, mode, name, package) {
  known <- the$coverings[[mode]][[f]]
  if (!is.null(known)) {
    return(known)
  }
  lift_rules()
  is_generic_of_r <- isS4(f) && inherits(f, "genericFunction") && f@package %in% r_packages
  name <- if (is_generic_of_r) as.vector(f@generic) else the$rule_names[[f]] %||% own_name(f, name, package)
  is_of_r <- is_generic_of_r || package %in% r_packages
  # Such as the link of a family, of which only the logit is compiled.
  if (is_of_r && name == "FUN") {
    is_logit <- identical(body(f), body(stats::make.link("logit")$linkinv))
    return(in_scope(if (is_logit) `body<-`(f, value = quote(plogis(eta))) else f, mode, ""))
  }
  made <- if (is_of_r) c(control_flow, lookups(mode))[[name]]
  made <- made %||% if (mode == "method") {
    if (is_of_r) in_methods(f, name) else f
  } else if (is_of_r && !is.null(the$rules[[name]])) {
    covered <- with_rule(f, name, the$rules[[name]])
    if (name == "ifelse") lazy_ifelse(covered) else covered
  } else if (is_left_alone(f, name, package)) {
    f
  } else {
    without_rule(f, name, package)
  }
  if (!identical(made, f)) made <- structure(made, original = f, class = c("retorch_covering", "function"))
  if (is.primitive(f) || isNamespace(environment(f)) || isS4(f)) the$coverings[[mode]][[f]] <- made
  made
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
  frame <- environment()
  args <- vector("list", ...length())
  for (i in seq_along(args)) {
    is_missing <- eval(call("missing", as.name(paste0("..", i))), frame)
    args[i] <- list(if (is_missing) rlang::missing_arg() else ...elt(i))
  }
  `names<-`(args, ...names())
}

call_on <- function(f, args) {
  is_code <- vapply(args, function(arg) !missing(arg) && is.language(arg), TRUE)
  args[is_code] <- lapply(args[is_code], enquote)
  do.call(f, args)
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

# A matrix is worth the transfer from about this many elements.
heavy_size <- 10000

is_heavy <- function(x) {
  length(dim(x)) == 2L && prod(dim(x)) >= heavy_size && is_numbers(x) && !isS4(x) && !is.null(the$run)
}

with_rule <- function(f, name, rule) {
  if (rule$always) {
    return(rule$f)
  }
  .is_wanted <- if (rule$deep) function(x) holds(x, is_on_device) else is_on_device
  .needs_rule <- if (rule$heavy) function(x) .is_wanted(x) || is_heavy(x) else .is_wanted
  code <- quote({
    .args <- given(...)
    if (any_is(.args, .needs_rule)) follow_rule(.rule, .args, sys.call(), ...) else ORIGINAL(...)
  })
  named_wrapper(name, f, code, list(.rule = c(rule, list(name = name, original = f)), .needs_rule = .needs_rule))
}

follow_rule <- function(.rule, .args, .call, ...) {
  if (is.null(the$run)) local_run(values_in(.args, is_on_device))
  run <- the$run
  # The outermost call is the user's.
  if (is.null(run$call)) {
    run$call <- if (is.symbol(.call[[1L]]) && endsWith(as.character(.call[[1L]]), "lifted")) {
      `[[<-`(.call, 1L, as.name(.rule$name))
    } else {
      .call
    }
    run$name <- .rule$name
    on.exit(run$call <- run$name <- NULL, add = TRUE, after = FALSE)
  }
  is_moved <- function(x) is_tensor(x) || (.rule$heavy && !is_lifted(x) && is_heavy(x))
  tryCatch(
    if (any_is(.args, is_moved) || (.rule$deep && holds(.args, is_tensor))) {
      moved <- lapply(.args, function(x) if (!missing(x) && is_moved(x)) as_lifted(x) else rlang::maybe_missing(x))
      call_on(.rule$f, if (.rule$deep) map_values(moved, as_lifted, is_tensor) else moved)
    } else {
      .rule$f(...)
    },
    retorch_not_covered = function(condition) through_copy(.rule$original, .args, .rule$name, condition$what)
  )
}
