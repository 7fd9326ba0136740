# The table of rules: what each of R's functions does with values that are on the device.

# `f` runs when an argument is on the device. Its arguments that `data` does not name are read into R first.
# - A `heavy` rule also moves large R matrices to the device, a `deep` one looks into lists, and one that `always` runs
#   does so whatever its arguments are.
# - `tensors` says what it makes of a tensor: "numbers" computes with it and gives tensors, "reference" takes it for an
#   object like any other, and "code" leaves that to the calls within `f`.
# - `reading` is that of a vector tensor which it gives: see inst/python/retorch/tensors/readings.py.
# - `gives_number` makes a result of one element a tensor without dimensions.
# - `wrap` makes the function that the scope calls from the one that follows the rule.
# `tensors` and `reading` may be functions of the list of arguments.
rule <- function(f, data = names(formals(f)), heavy = FALSE, deep = FALSE, always = FALSE, tensors = "numbers",
                 reading = "either", gives_number = FALSE, wrap = identity) {
  reads <- lapply(lapply(setdiff(names(formals(f)), c(data, "...")), as.name), function(name) {
    bquote(if (!missing(.(name))) .(name) <- .(read_values)(.(name)))
  })
  if (length(reads)) body(f) <- as.call(c(quote(`{`), reads, list(body(f))))
  mget(setdiff(names(formals()), "data"))
}

trait_for <- function(trait, args) if (is.function(trait)) trait(args) else trait

rules_for <- function(names, make, ...) lapply(rlang::set_names(names), make, ...)

# Base R's own code, run over the other rules.
borrowed <- function(f) in_scope(f, "")

borrowing <- function(name, ...) rule(borrowed(r_function(name)), ...)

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
    numeric <- c(elementwise_rules(), summary_rules(), algebra_rules(), multivariate_rules(), decomposition_rules())
    rules <- c(numeric, qr_rules(), shape_rules(), type_rules(), applying_rules())
    rules <- c(rules, random_rules(), series_rules(), solver_rules())
    of_arrays <- c(names(numeric), "as.double", "matrix", "t", "cbind", "rbind", "apply", "sweep", "tapply", "ave")
    for (name in of_arrays) rules[[name]]$is_numeric <- TRUE
    the$rule_names <- utils::hashtab("address")
    for (name in names(rules)) the$rule_names[[r_function(name)]] <- name
    # Other packages' functions are known by name alone, so that none is loaded.
    the$rules <- c(rules, list(`Matrix::expm` = rule(lifted_expm)))
    for (name in c(lifted_generics, math_functions)) {
      method <- with_rule(r_function(name), name, rules[[name]], FALSE)
      registerS3method(name, "retorch_lifted", method, baseenv())
      if (name %in% names(numeric)) registerS3method(name, "retorch_results", method, baseenv())
    }
  }
  the$rules
}
