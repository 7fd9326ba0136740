#' Write a module in R
#'
#' `pt_module()` makes a real subclass of `nn.Module`, PyTorch's class for networks and layers, whose methods are R
#' functions. Call the result to get a module. It is [pt_class()] with that parent, and takes the same special methods
#' and properties.
#'
#' As in R6, methods see `self`, and `super` for the parent's methods. `initialize` and your other methods get their R
#' arguments as they are. Calling the module runs `forward`, whose R arrays become tensors on the module's device.
#'
#' | Assigned to `self$name` | Becomes |
#' |---|---|
#' | A layer, or `nn$Parameter(x)` | Registered, as in PyTorch, so it is trained, moved and saved with the module |
#' | A list that holds layers or parameters | Registered, and still an R list when you read it |
#' | A tensor | A plain attribute. To make it move and be saved, use `self$register_buffer("name", x)`. |
#' | Any other R value | Kept as it is |
#'
#' With `inherit = torch$autograd$Function`, the class is a custom autograd function, whose derivative you write
#' yourself. Give it `forward` for the value and `backward` for the derivative, which share the first argument `ctx`,
#' and call `$apply()`. Backward runs on R's own thread, so neither these nor hooks deadlock.
#'
#' @param name The name of the class.
#' @param initialize The constructor. Without it, the parent's is used.
#' @param forward What the module computes.
#' @param ... More methods, and the defaults of fields, all named.
#' @param inherit The parent class: another result of `pt_module()`, a Python class such as `nn$Linear`, or a list of
#'   several.
#' @return The class. Defining it starts no Python, so it can stand at the top level of a package.
#' @examplesIf pt_is_ready()
#' Net <- pt_module(
#'   "Net",
#'   initialize = function(sizes) {
#'     self$layers <- Map(nn$Linear, head(sizes, -1), sizes[-1])
#'   },
#'   forward = function(x) {
#'     for (layer in head(self$layers, -1)) x <- layer(x)$relu()
#'     self$layers[[length(self$layers)]](x)
#'   }
#' )
#' net <- Net(c(4, 16, 3))
#' net(as.matrix(iris[1:2, 1:4]))
#'
#' Square <- pt_module(
#'   "Square",
#'   inherit = torch$autograd$Function,
#'   forward = function(ctx, x) {
#'     ctx$save_for_backward(x)
#'     x^2
#'   },
#'   backward = function(ctx, grad) 2 * ctx$saved_tensors[[1]] * grad
#' )
#' x <- pt_tensor(3, requires_grad = TRUE)
#' Square$apply(x)$backward()
#' x$grad
#' @export
pt_module <- function(name = "Module", initialize = NULL, forward = NULL, ..., inherit = NULL) {
  refuse_partial_names(sys.call(), c("name", "initialize", "forward"))
  check_text(name)
  for (method in list(initialize, forward)) {
    if (!is.null(method) && !is.function(method)) abort_argument("initialize` and `forward", "functions", method)
  }
  members <- c(Filter(Negate(is.null), list(initialize = initialize, forward = forward)), list2(...))
  new_class(name, members, inherit, sys.call())
}
