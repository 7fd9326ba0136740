#' Move to a device
#'
#' `pt_to()` moves or converts a tensor, a module, a fit, an optimizer's state, R data, or a list of any of these.
#' `pt_device_of()` says where they are.
#'
#' As in PyTorch, a module or an optimizer is changed in place and a tensor is not, so always keep the result. Move a
#' model before you make its optimizer, or move both.
#'
#' In a list, vectors, arrays and numeric data frames become tensors, while single numbers, text and anything else
#' stay as they are. A float `dtype` there leaves integer and logical tensors alone, so a batch keeps its labels.
#' Lists may be nested 64 deep.
#'
#' @param x What to move or to look at.
#' @param device A device: see [pt_device()]. With `NULL`, tensors stay where they are.
#' @param dtype A dtype, as a name such as `"float64"` or as `torch$float64`. `NULL` keeps it.
#' @return `pt_to()`: `x` on the device. `pt_device_of()`: the distinct devices of the tensors in `x`, or `"cpu"` if
#'   it has none.
#' @examplesIf pt_is_ready()
#' net <- pt_to(nn$Linear(4, 3), "auto")
#' batch <- pt_to(list(x = as.matrix(iris[1:4]), y = iris$Species), "auto")
#' pt_device_of(batch)
#' nn$functional$cross_entropy(net(batch$x), batch$y)
#' @export
pt_to <- function(x, device = NULL, dtype = NULL) {
  call <- sys.call()
  if (inherits(x, "retorch_batch")) x <- batch_value(x)
  if (inherits(x, "retorch_fit")) {
    x$model <- pt_to(x$model, device, dtype)
    x$device <- pt_device_of(x$model)[[1L]]
    return(x)
  }
  if (!is_collection(x)) {
    return(helper("tensors.transfer.move", x, device, dtype, call = call))
  }
  if (!is.null(device)) device <- helper("devices.selection.device_label", device, call = call)
  move_collection(x, device, dtype, call)
}

#' @rdname pt_to
#' @export
pt_device_of <- function(x) helper("tensors.transfer.devices_of", python_parts(x, sys.call()), call = sys.call())

python_parts <- function(x, call, depth = 0L) {
  if (inherits(x, "retorch_fit")) x <- fit_model(x)
  if (inherits(x, "retorch_batch")) x <- batch_value(x)
  if (!is_collection(x)) {
    return(if (reticulate::is_py_object(x)) x)
  }
  check_depth(depth, call)
  lapply(unname(unclass(x)), python_parts, call, depth + 1L)
}

is_collection <- function(x) is.list(x) && !inherits(x, c("data.frame", "POSIXlt", "retorch_module"))

# R walks the list, so that what is not moved comes back untouched.
move_collection <- function(x, device, dtype, call, depth = 0L) {
  check_depth(depth, call)
  x <- unlinked(x)
  # The groups of an optimizer's state dict are settings, not data.
  is_setting <- if (setequal(names(x), c("state", "param_groups"))) names(x) == "param_groups" else FALSE
  for (i in which(rep_len(!is_setting, length(x)))) {
    part <- x[[i]]
    if (inherits(part, c("retorch_fit", "retorch_batch"))) {
      x[[i]] <- pt_to(part, device, dtype)
    } else if (is_collection(part)) {
      x[[i]] <- move_collection(part, device, dtype, call, depth + 1L)
    } else if (is_movable(part)) {
      x[[i]] <- helper("tensors.transfer.move_part", part, device, dtype, call = call)
    }
  }
  x
}

is_movable <- function(x) {
  if (is.data.frame(x)) {
    return(all(vapply(x, function(column) is.numeric(column) || is.logical(column), TRUE)))
  }
  is_data <- is.numeric(x) || is.logical(x) || is.complex(x) || is.raw(x) || is.factor(x)
  reticulate::is_py_object(x) || inherits(x, "Matrix") || (is_data && (is.array(x) || length(x) != 1L))
}
