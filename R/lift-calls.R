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
borrowed <- function(f) in_scope(f, "")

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
    # Base R's own code is put in its scope here, which no record need see.
    rlang::local_bindings(record = NULL, .env = the)
    rules <- c(
      elementwise_rules(), summary_rules(), algebra_rules(), multivariate_rules(), decomposition_rules(), qr_rules(),
      shape_rules(), type_rules(), applying_rules()
    )
    the$rule_names <- utils::hashtab("address")
    for (name in names(rules)) the$rule_names[[r_function(name)]] <- name
    the$rules <- rules
    for (name in c(lifted_generics, math_functions)) {
      registerS3method(name, "retorch_lifted", with_rule(r_function(name), name, rules[[name]], FALSE), baseenv())
    }
  }
  the$rules
}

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
  # Such as the link of a family, of which only the logit is compiled.
  if (key == "FUN") {
    is_logit <- identical(body(f), body(stats::make.link("logit")$linkinv))
    plain <- if (is_logit) `body<-`(f, value = quote(plogis(eta))) else f
    return(the$entries[[f]] <- list(stand_in = borrowed(plain), name = name, is_pure = TRUE, is_unlisted = FALSE))
  }
  made <- if (is_plain_primitive(f) || key %in% c(pure_passing, impure_passing)) {
    f
  } else if (!is.null(overrides[[key]])) {
    overrides[[key]]
  } else if (key == "Map") {
    borrowed(f)
  } else if (!is.null(the$rules[[key]])) {
    covered <- with_rule(f, key, the$rules[[key]])
    if (key == "ifelse") lazy_ifelse(covered) else covered
  } else if (key %in% c(pure_reading, impure_reading)) {
    reading(f, name)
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
  is_summary <- name %in% c(takes_several, "any", "all")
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
  is_code <- vapply(args, function(arg) !missing(arg) && is.language(arg), TRUE)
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

# A matrix is worth the transfer from about this many elements.
heavy_size <- 10000

is_heavy <- function(x) {
  length(dim(x)) == 2L && prod(dim(x)) >= heavy_size && is_numbers(x) && !isS4(x) && !is.null(the$run)
}

with_rule <- function(f, name, rule, in_scope = TRUE) {
  if (rule$always && is.null(tensor_uses[[name]])) {
    return(rule$f)
  }
  .needs_rule <- function(x) {
    is_on_device(x) || (rule$heavy && is_heavy(x)) || (name %in% c(takes_several, "mean") && are_tensors(x)) ||
      (rule$deep && is.list(x) && (is.object(x) || has_arrays()) && holds(x, has_r_form))
  }
  code <- quote({
    if (.has_method && ...length() && !missing(..1) && inherits(..1, "torch.Tensor")) {
      return(ORIGINAL(...))
    }
    .args <- given(...)
    if (has_user_method(.rule$name, .args, parent.frame())) {
      call_on(ORIGINAL, .args, parent.frame())
    } else if (any_is(.args, .needs_rule)) {
      follow_rule(.rule, .args, sys.call(), parent.frame(), ...)
    } else if (.rule$always) {
      .rule$f(...)
    } else {
      plain_result(ORIGINAL(...))
    }
  })
  has_method <- in_scope && has_tensor_method(name) && !name %in% conversions
  rule <- c(rule, list(name = name, original = f, has_method = has_method))
  named_wrapper(name, f, code, list(.rule = rule, .needs_rule = .needs_rule, .has_method = has_method))
}

# Such a method is found, and is in the scope, only if the generic is called from the user's frame.
has_user_method <- function(name, args, frame) {
  classes <- if (length(args) && is.object(args[[1L]]) && !is_on_device(args[[1L]])) oldClass(args[[1L]])
  length(classes) && any(paste0(name, ".", classes) %in% settings_of(parent.env(scope_around(frame) %||% topenv()))$calls)
}

# As from structure(), which can give any class.
plain_result <- function(x) {
  if (is.object(x) && !is.null(the$record)) note_value(x)
  x
}

takes_several <- c("sum", "prod", "min", "max", "range")

follow_rule <- function(.rule, .args, .call, .frame, ...) {
  # What sapply() gives for tensors is a list.
  if (.rule$name %in% c(takes_several, "mean")) {
    .args <- lapply(.args, function(x) if (are_tensors(x)) do.call(c, unname(x)) else x)
  }
  if (.rule$name %in% c("[<-", "[[<-") && any_is(.args, is_tensor) && !reticulate::is_py_object(.args[[1L]])) {
    inner <- -c(1L, length(.args))
    .args[inner] <- read_subscripts(.args[inner], assignment_call(sub("<-", "", .rule$name)))
  }
  has_tensors <- any_is(.args, function(x) is_tensor(x) || (.rule$deep && is.object(x) && holds(x, is_tensor)))
  if (has_tensors) off_the_tape()
  if (has_tensors && .rule$name %in% conversions && !has_r_class(.args[[1L]])) {
    return(converted(.rule$original, .args, .frame))
  }
  use <- if (has_tensors) tensor_use(.rule, .args) else "array"
  if (use == "reference") {
    return(if (holds(.args)) call_on(.rule$f, .args) else call_on(.rule$original, .args))
  }
  if (has_tensors && use != "code") .args <- as_tensors(.args)
  if (use == "method") {
    return(call_on(.rule$original, .args))
  }
  if (is.null(the$run) || use == "numbers") local_run(values_in(.args, is_on_device))
  run <- the$run
  # The outermost call is the user's.
  if (is.null(run$call)) {
    is_method <- is.symbol(.call[[1L]]) && endsWith(as.character(.call[[1L]]), "lifted")
    run$call <- if (is_method) `[[<-`(.call, 1L, as.name(.rule$name)) else .call
    run$name <- .rule$name
    on.exit(run$call <- run$name <- NULL, add = TRUE, after = FALSE)
  }
  guard_dropped(.rule$name, .args)
  is_moved <- function(x) .rule$heavy && !is_lifted(x) && is_heavy(x)
  tryCatch(
    if (use == "numbers") {
      rule_on_tensors(.rule, .args)
    } else if (any_is(.args, is_moved)) {
      call_on(.rule$f, lapply(.args, function(x) if (!missing(x) && is_moved(x)) as_lifted(x) else rlang::maybe_missing(x)))
    } else {
      plain_result(.rule$f(...))
    },
    retorch_not_covered = function(condition) {
      through_copy(.rule$original, .args, .rule$name, condition$what, is_on_device)
    }
  )
}

# What a rule makes of a tensor among its arguments:
# - "numbers": the rule computes with it, and gives tensors.
# - "method": the tensor's own method does.
# - "reference": it is an object like any other, as in a list.
# - "code": the rule is R code whose own calls decide.
tensor_use <- function(rule, args) {
  use <- tensor_uses[[rule$name]] %||% "numbers"
  if (is.function(use)) use <- use(args)
  has_method <- rule$name %in% c(dispatching, math_functions) || has_tensor_method(rule$name)
  is_first <- rule$name %in% c(dispatching, "%*%", "cbind", "rbind") || is_on_device(args[[1L]])
  if (use == "numbers" && has_method && is_first && !rule$name %in% conversions) "method" else use
}

assigned_in <- function(args) if (is_numbers(args[[1L]]) && !is.list(args[[1L]])) "numbers" else "reference"

tensor_uses <- c(
  rules_for(c(
    "is.double", "is.logical", "is.integer", "is.complex", "is.atomic", "is.vector", "is.object", "is.recursive",
    "typeof", "mode", "storage.mode", "class", "oldClass", "inherits", "attr", "attr<-", "attributes", "attributes<-",
    "structure", "class<-", "oldClass<-", "unclass", "unlist", "simplify2array"
  ), function(name) "reference"),
  rules_for(c("append", "replace"), function(name) "code"),
  rules_for(c("apply", "sweep", "tapply", "ave", "outer"), function(name) "numbers"),
  list(`[<-` = assigned_in, `[[<-` = assigned_in, c = function(args) {
    # `c(NULL, x)` and `c(a = 1, b = x)` are ways to make a list of tensors.
    is_list <- (!is.null(names(args)) || !length(args[[1L]])) && !any_is(args, has_r_form)
    if (is_list || !all(vapply(Filter(Negate(is.null), args), is_numbers, TRUE))) {
      return("reference")
    }
    if (any_is(args, has_r_form)) "numbers" else "code"
  })
)

# An R array on the device that meets a tensor becomes one. The tensor takes the place and the precision of the run.
as_tensors <- function(args) {
  if (!holds(args)) {
    return(args)
  }
  like <- tensor_of(values_in(args)[[1L]])
  map_values(args, is_wanted = is_on_device, function(x) {
    if (is_lifted(x)) for_pytorch(x) else x$to(if (x$is_floating_point()) like else like$device)
  })
}
