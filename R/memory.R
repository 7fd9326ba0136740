#' Memory on each device
#'
#' `pt_memory()` says how much memory tensors take. `pt_gc()` frees those that nothing refers to any more, and hands a
#' GPU's cached blocks back to its driver. You rarely need it, except to make room for another program.
#'
#' @section When retorch collects:
#' R sees a tensor as a few bytes, so retorch watches the bytes itself and runs R's collector when they have grown:
#'
#' * on the CPU, by 350 MiB or by half, whichever is more, but by no more than half of the free memory;
#' * on a GPU, by a quarter of the room that was left, or a twentieth once it has run out of memory.
#'
#' When an allocation fails, retorch collects, empties the cache and tries once more, if the call has no side effects.
#' A module, `backward()`, an optimizer's step or an in-place method is never run twice: you get a
#' `retorch_error_out_of_memory`, with the garbage already collected. On a device from another package that cannot say
#' how full it is, each operator inside such a call is retried instead.
#'
#' @section R functions that PyTorch holds:
#' A hook, a method of a [pt_module()] and the `batch` of a [pt_dataset()] keep the variables that their code names for
#' as long as the module or data set lives. The other variables of the function in which they were written are freed
#' once that function has returned, so a tuning loop may define them freely.
#'
#' A hook, or a function in a field, may name `self` or its own model, also within a list or a local environment. The
#' model is freed all the same. It is not freed if the way back to it leads through one of these:
#'
#' * a method of its class, or a compiled or lifted function, that names the model's variable;
#' * an R6 object, a formula, or an argument that has not been evaluated, such as `...`;
#' * a function that looks up variables with `get()`, `eval()` or `environment()`.
#'
#' In those cases use `self` or the hook's first argument, or call `$remove()` on the hook's handle when you are done.
#'
#' An environment from `new.env()` that only such a function holds may be replaced by a copy, which runs its finalizer.
#' If it has one, make it with `parent = emptyenv()`.
#'
#' @section Open files:
#' The workers of a `DataLoader` keep files open. A whole pass of [pt_batches()] closes them as it ends. Those of any
#' other pass that you have dropped are closed before a loader next starts workers.
#'
#' @section Forks:
#' In a child of `parallel::mclapply()`, PyTorch runs on the CPU with one thread, seeded from that child's R stream.
#' A GPU that the parent has used gives a `retorch_error_forked`, and `"auto"` is the CPU. Return `as.array(x)`, since a
#' tensor would be stale.
#'
#' On a machine with a GPU, once the parent has taken a gradient, a child takes its own through PyTorch's compiled
#' autograd, which needs a few seconds to start. The transforms of `torch$func` are then a `retorch_error_forked`, and
#' so is a gradient within another's backward pass, as [pt_grad()] takes when it meets `NaN`.
#'
#' So that a fork is safe while a thread of Python's runs, retorch wraps the function of parallel that forks, once
#' Python has started. Packages that fork by other means should not do so inside [pt_watch()] or a fit's callback.
#'
#' @param device A device, or `NULL` for the CPU and every GPU in use.
#' @return `pt_memory()`: a data frame with a row for each device and the columns `device`, `allocated_bytes` (held by
#'   tensors), `cached_bytes` (kept by PyTorch for reuse), `free_bytes` and `total_bytes`. What is not known is `NA`.
#'   On the CPU, `allocated_bytes` leaves out what only an autograd graph holds.
#'
#' `pt_gc()`: the bytes of tensors that were freed, named by device.
#' @examplesIf pt_is_ready()
#' x <- pt_ones(1000, 1000)
#' pt_memory()
#' rm(x)
#' pt_gc()
#' @export
pt_memory <- function(device = NULL) as_table(helper("memory.report.table", device, call = sys.call()))

#' @rdname pt_memory
#' @export
pt_gc <- function() unlist(helper("memory.report.collect", call = sys.call()))
