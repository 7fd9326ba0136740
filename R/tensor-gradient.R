# No gradient flows through a copy in R. So a tensor that needs gradients is copied only where the user's own code
# converts it, or for what is listed here.

# These give text, pictures, positions or comparisons. A method counts as its generic.
showing_packages <- c("graphics", "grid", "lattice", "ggplot2", "knitr", "cli", "glue", "testthat", "waldo")
showing_functions <- c(
  "print", "format", "formatC", "prettyNum", "paste", "paste0", "sprintf", "toString", "str", "summary", "message",
  "warning", "stop", "write.table", "setTxtProgressBar", "plot", "lines", "points", "heatmap", "qqnorm", "qqplot",
  "qqline", "biplot", "pretty", "all.equal", "order", "rank", "table", "factor", "cut", "findInterval", "max.col",
  "duplicated", "is.unsorted"
)

# These convert, or call the function that they are given, on behalf of their caller.
relaying_packages <- c("methods", "purrr", "tibble")
relaying_functions <- c(
  "lapply", "sapply", "vapply", "mapply", "Map", "rapply", "eapply", "Reduce", "Filter", "do.call", "eval",
  "as.vector", "as.array", "as.matrix", "as.single", "as.table", "as.data.frame", "data.frame", "data.matrix",
  "data.table", "as.data.table"
)

# `frame` is that of the tensor's method.
refuse_cut_gradient <- function(x, frame) {
  copier <- copying_function(frame)
  if (!is.null(copier) && needs_gradient(x)) abort_cut_gradient(copier$name, copier$call)
}

# The outermost function between `frame` and the user's code that computes with the copy, if one does.
copying_function <- function(frame) {
  parents <- sys.parents()
  name <- call <- NULL
  while (parents[[frame]] > 0L && parents[[frame]] < frame) {
    frame <- parents[[frame]]
    home <- topenv(sys.frame(frame), NULL)
    if (is_users_code(home)) break
    call <- sys.call(frame)
    package <- environmentName(home)
    called <- sys.frame(frame)$.Generic %||% own_name(sys.function(frame), deparse(call[[1L]])[[1L]], package)
    if (package %in% showing_packages || called %in% showing_functions) {
      return(NULL)
    }
    if (!package %in% relaying_packages && !called %in% relaying_functions) name <- called
  }
  if (!is.null(name)) list(name = name, call = call)
}

# A package that is part of R or has come from a repository knows no tensor, unless it builds on Python.
is_users_code <- function(home) {
  if (!isNamespace(home)) {
    return(TRUE)
  }
  named <- packages_named_by(environmentName(home), home)
  !named$is_published || any(c("retorch", "reticulate") %in% named$imported) || "retorch" %in% named$suggested
}

abort_cut_gradient <- function(name, call) {
  cure <- if (name == "as.list") {
    "To keep the gradient, apply over `x$unbind()`, or run the code with `pt_lift()`."
  } else if (name %in% c("%*%", "crossprod", "tcrossprod")) {
    "To keep the gradient, make the Matrix a tensor too: `pt_tensor(m, like = x)`."
  } else if (name %in% names(lift_rules())) {
    "To keep the gradient, run the code with `pt_lift()`, or in a module's method."
  } else {
    "`?pt_lift` lists the functions that can keep it."
  }
  abort_retorch(
    "gradient", sprintf("`%s()` would copy a tensor to R, and no gradient would flow through its result.", name),
    c(cure, "If a copy is meant, pass `as.array(x)` or `x$detach()`."),
    call = call, function_name = name
  )
}

# S4 dispatch comes first, and the methods of Matrix fail on a tensor.
hook_into_matrix <- function(...) {
  where <- new.env(parent = asNamespace("Matrix"))
  methods::setPackageName("retorch", where)
  methods::setOldClass(c("torch.nn.parameter.Parameter", "torch.Tensor"), where = where)
  methods::setOldClass("retorch_lifted", where = where)
  on_both_sides <- function(generic, class, method) {
    for (sides in list(c("Matrix", class), c(class, "Matrix"))) methods::setMethod(generic, sides, method, where)
  }
  dense <- function(x) if (isS4(x)) as.matrix(x) else x
  s3_method <- function(class) utils::getS3method(parent.frame()$.Generic, class)
  on_both_sides("Ops", "torch.Tensor", function(e1, e2) s3_method("torch.Tensor")(dense(e1), dense(e2)))
  on_both_sides("Ops", "retorch_lifted", function(e1, e2) s3_method("retorch_lifted")(e1, e2))
  on_both_sides("%*%", "retorch_lifted", function(x, y) s3_method("retorch_lifted")(x, y))
}
