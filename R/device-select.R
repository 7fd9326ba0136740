#' Find a device
#'
#' `pt_device()` gives the best device, or checks one that you name. `pt_devices()` lists them all, and
#' `pt_cuda_available()` says whether a CUDA or ROCm card can run a kernel.
#'
#' Devices are plain strings, so they can be saved and sent to workers. Every `device` argument, under `$` too,
#' takes these, in any letter case:
#'
#' * `"cpu"`, `"cuda"`, `"cuda:1"`, `"mps"`, or any other name that PyTorch knows.
#' * `"auto"`: the usable CUDA or ROCm card with most free memory, else MPS or XPU, else the CPU. The card is chosen
#'   once for each R process, so that a model and its data get the same one. If a GPU is there but broken, a warning
#'   says so.
#' * `"gpu"`: the same, but an error in place of the CPU.
#' * A whole number, for that CUDA card, counted from 0.
#' * A `torch$device`.
#'
#' A GPU that you ask for by name is never swapped for the CPU: you get a [retorch_error] that says why it is missing.
#'
#' @param device A device, or `NULL` for the current default.
#' @return `pt_device()`: a string such as `"cuda:0"`, `"mps"` or `"cpu"`.
#'
#' `pt_devices()`: a data frame with a row for each device, GPUs first, and the columns `device`, `type`, `name`,
#' `capability`, `total_bytes`, `free_bytes` and `float64`, which says whether the device has doubles.
#' What is not known is `NA`.
#'
#' `pt_cuda_available()`: `TRUE` or `FALSE`.
#' @examplesIf pt_is_ready()
#' pt_device()
#' pt_devices()
#' pt_cuda_available()
#' @export
pt_device <- function(device = "auto") helper("devices.selection.device_label", device)

#' @rdname pt_device
#' @export
pt_devices <- function() as_table(helper("devices.inventory.table", call = sys.call()))

# Python sends what it does not know as NaN or as empty text.
as_table <- function(columns) {
  as.data.frame(lapply(columns, function(column) replace(as.vector(column), column %in% c("", NaN), NA)))
}

#' @rdname pt_device
#' @export
pt_cuda_available <- function() helper("devices.selection.cuda_available")

#' Set the default device
#'
#' New tensors and layers land on the default device, unless a `device` argument says otherwise. It starts as the
#' CPU. `pt_set_device()` changes it for good, `pt_with_device()` while `code` runs, and `pt_local_device()` until
#' the calling function ends.
#'
#' @param device A device: see [pt_device()].
#' @param code Code to run.
#' @param .local_envir The frame whose end restores the default.
#' @return `pt_with_device()`: the value of `code`. The others: the default before the change, invisibly.
#' @examplesIf pt_is_ready()
#' pt_with_device("auto", pt_device_of(nn$Linear(2, 2)))
#'
#' noise <- function(n) {
#'   pt_local_device("auto")
#'   pt_randn(n)
#' }
#' noise(2)
#'
#' before <- pt_set_device("auto")
#' pt_zeros(2)
#' pt_set_device(before)
#' @export
pt_set_device <- function(device = "auto") invisible(helper("devices.selection.set_default", device))

#' @rdname pt_set_device
#' @export
pt_with_device <- function(device, code) {
  call <- sys.call()
  # These two may take long, and so have to stay open to Ctrl-C.
  force(device)
  if (is.null(the$dispatch)) start_bridge(call)
  with_cleanup(before <- helper("devices.selection.set_default", device, call = call), code, pt_set_device(before))
}

#' @rdname pt_set_device
#' @export
pt_local_device <- function(device = "auto", .local_envir = parent.frame()) {
  before <- helper("devices.selection.set_default", device)
  withr::defer(pt_set_device(before), envir = .local_envir)
  invisible(before)
}

#' Wait for a GPU
#'
#' A GPU works in the background, so a call returns before its result exists. Wait for it before you read a clock.
#'
#' @param device A device, or `NULL` for every GPU in use.
#' @return `NULL`, invisibly.
#' @examplesIf pt_is_ready()
#' x <- pt_randn(500, 500, device = "auto")
#' system.time({
#'   x %*% x
#'   pt_synchronize()
#' })
#' @export
pt_synchronize <- function(device = NULL) helper("devices.selection.synchronize", device)

# In Python, comparing a device or a dtype with its name is quietly False.
#' @export
`==.torch.device` <- function(e1, e2) helper("devices.names.same", e1, e2, call = generic_call("=="))
#' @export
`!=.torch.device` <- function(e1, e2) !helper("devices.names.same", e1, e2, call = generic_call("!="))
#' @export
`==.torch.dtype` <- function(e1, e2) helper("tensors.dtypes.same", e1, e2, call = generic_call("=="))
#' @export
`!=.torch.dtype` <- function(e1, e2) !helper("tensors.dtypes.same", e1, e2, call = generic_call("!="))
