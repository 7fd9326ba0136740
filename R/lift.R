#' Run plain R code on a device, and take its derivatives
#'
#' DOCS
#' @export
pt_lift <- function(f, device = NULL, dtype = "float64") lifted_function(f, 0L, device, if (!missing(dtype)) dtype)

#' @rdname pt_lift
#' @export
pt_grad <- function(f, device = NULL, dtype = "float64") lifted_function(f, 1L, device, if (!missing(dtype)) dtype)

#' @rdname pt_lift
#' @export
pt_hessian <- function(f, device = NULL, dtype = "float64") lifted_function(f, 2L, device, if (!missing(dtype)) dtype)

lifted_function <- function(f, order, device, dtype) {
  if (missing(f) || !(is.primitive(f) || is_r_method(f))) abort_argument("f", "an R function", if (!missing(f)) f)
  if (!is.null(dtype)) {
    dtype <- sub("^torch[.]", "", as.character(dtype))
    check_choice(dtype, c("float64", "float32"))
  }
  if (!is.null(device)) device <- pt_device(device)
  if (inherits(f, "retorch_lifted_function") && environment(f)$.state$order == 0L) {
    inner <- environment(f)$.state
    return(lifted_function(inner$f, order, device %||% inner$device, dtype %||% inner$dtype))
  }
  fields <- list(
    f = f, order = order, device = device, dtype = dtype, home = setdiff(package_of(f), r_packages), misses = 0L,
    is_careful = FALSE, has_warned = FALSE
  )
  frame <- list2env(list(.state = list2env(fields, parent = emptyenv()), .run = run_with_arguments), parent = baseenv())
  arguments <- formals(args(f) %||% function(...) NULL)
  structure(as.function(c(arguments, list(quote(.run(.state)))), frame), class = c("retorch_lifted_function", "function"))
}

# Hands on the arguments that its caller was given. The function works out its own defaults.
run_with_arguments <- function(state) {
  frame <- parent.frame()
  args <- list()
  for (name in names(formals(sys.function(sys.parent())))) {
    if (name == "...") {
      args <- c(args, eval(quote(list(...)), frame))
    } else if (!eval(call("missing", as.name(name)), frame)) {
      args[name] <- list(frame[[name]])
    }
  }
  run_lifted(state, args, sys.call(sys.parent()))
}

#' @export
print.retorch_lifted_function <- function(x, ...) {
  state <- environment(x)$.state
  what <- c("lifted function", "gradient", "Hessian")[[state$order + 1L]]
  cat("<", what, if (!is.null(state$device)) paste(" on", state$device), ">\n", sep = "")
  print(state$f)
  invisible(x)
}
