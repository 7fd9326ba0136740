#' Send tensors and modules to another R process
#'
#' A tensor or a module lives in Python, and R holds only a pointer to it, which means nothing in another process.
#' `pt_pack()` gives a copy of `x` that carries its data with it, for future, callr, parallel and targets. There is
#' nothing to unpack: the receiver uses the copy as it would use `x`.
#'
#' The copy becomes an ordinary tensor or module when retorch first uses it, which includes printing it. So call
#' `pt_pack()` just where the value leaves: on an argument of the worker, on its result, or on the value of a target.
#' Plain reticulate can use the copy only after retorch has.
#'
#' What you pack together stays linked, so put a model and its optimizer in one list. A tensor keeps its dtype,
#' `requires_grad` and gradient, but not the calculation that led to it, and a view no longer shares its memory with
#' another tensor. It arrives on the device that it left, or on the CPU if the receiver has no such device.
#'
#' A fit from [pt_fit()] needs no packing. To keep anything for long, or to give it to someone else, use [pt_save()],
#' since unpacking can run any code.
#'
#' @section mirai:
#' With mirai you need not call `pt_pack()`. Tensors, modules, optimizers and classes such as `nn$Linear` go to its
#' workers and come back by themselves, under the rules above. For that, retorch must be loaded before you call
#' `mirai::daemons()`, and the daemons must have a dispatcher, as they do by default.
#'
#' @param x A tensor, a module, an optimizer or a class, or any R value that holds some, such as a list or a function.
#' @return A copy of `x`. A Python object that cannot be copied, such as a generator, is left behind with a warning.
#' @examples
#' \dontrun{
#' net <- nn$Linear(4, 3)
#' callr::r(function(net) as.array(net$weight), list(pt_pack(net)))
#'
#' # In _targets.R:
#' list(
#'   targets::tar_target(x, pt_pack(pt_randn(100, 4))),
#'   targets::tar_target(means, as.array(x$mean(dim = 0)))
#' )
#' }
#' @export
pt_pack <- function(x) {
  if (missing(x)) abort_argument("x", "the value to pack")
  call <- sys.call()
  message <- new_message()
  arrival <- new_arrival()
  send <- function(reference) {
    if (!reticulate::is_py_object(reference)) {
      return(NULL)
    }
    part <- message_part(message, reference)
    # Shortcuts and traces only make calls quicker, and retorch goes on without them.
    if (isTRUE(part$is_lost) && !any(grepl("^retorch[.](bridge|graphs)[.]", oldClass(reference)))) {
      text <- "A Python object of class %s cannot be copied, so it is left behind."
      warn_retorch(sprintf(text, setdiff(oldClass(reference), "retorch_object")[[1L]]), "pack", call)
    }
    receive_part(arrival, part)
    as.character(part$number)
  }
  if (reticulate::is_py_object(x)) check_alive(x, call)
  bytes <- serialize(x, NULL, xdr = FALSE, refhook = send)
  unserialize(bytes, refhook = function(number) arrival$references[[as.integer(number)]])
}

new_message <- function() list2env(list(numbers = utils::hashtab("address")), parent = emptyenv())

# R offers a reference each time that it meets it, and a module's wrapper holds its own several times. The first part
# has the reference and its bytes, and the later ones only its number.
message_part <- function(message, reference) {
  number <- utils::gethash(message$numbers, reference)
  if (!is.null(number)) {
    return(list(number = number))
  }
  revive(list(reference))
  bytes <- if (is_live_reference(reference)) {
    message$python <- message$python %||% helper("storage.sending.Message", call = NULL)
    helper("storage.sending.pack", message$python, list(reference), flatten_for_python, call = NULL)
  }
  number <- utils::numhash(message$numbers) + 1L
  utils::sethash(message$numbers, reference, number)
  list(number = number, reference = reference, bytes = bytes, is_lost = is.null(bytes) && is_live_reference(reference))
}

# Reading the namespace back loads it, with its methods.
new_arrival <- function() {
  bundle <- list2env(list(bytes = list(), namespace = topenv()), parent = emptyenv())
  list2env(list(bundle = bundle, references = list()), parent = emptyenv())
}

# The reference stays stale until its first use, like one from knitr's cache. So receiving starts no Python, takes no
# room on a GPU, and cannot fail where nobody would see the error.
receive_part <- function(arrival, part) {
  if (!is.null(part$reference)) {
    reference <- unserialize(serialize(part$reference, NULL))
    if (!is.null(part$bytes)) {
      bundle <- arrival$bundle
      bundle$bytes[[length(bundle$bytes) + 1L]] <- part$bytes
      assign("cached", list(bundle = bundle, place = length(bundle$bytes)), reference)
    }
    arrival$references[[part$number]] <- reference
  }
  arrival$references[[part$number]]
}

# Not every Python object, since other packages may want to send their own.
sent_classes <- c(
  "torch.Tensor", "torch.nn.modules.module.Module", "torch.optim.optimizer.Optimizer", "retorch_object",
  "python.builtin.type", "python.builtin.function", "python.builtin.builtin_function_or_method"
)

hook_into_mirai <- function(...) {
  if (!"register_serial" %in% getNamespaceExports("mirai")) {
    return()
  }
  send <- function(x) {
    if (isNamespaceLoaded("retorch")) asNamespace("retorch")$send_by_mirai(x) else serialize(list(reference = x), NULL)
  }
  receive <- function(bytes) {
    part <- unserialize(bytes)
    if (!is.null(part$number) && requireNamespace("retorch", quietly = TRUE)) {
      return(asNamespace("retorch")$receive_by_mirai(part, sys.frame(sys.nframe() - 1L)))
    }
    if (is.null(part$reference)) new.env() else part$reference
  }
  # Every daemon is sent these two, and should not load retorch unless it is sent a tensor too.
  environment(send) <- environment(receive) <- baseenv()
  mirai::register_serial(sent_classes, rep(list(send), length(sent_classes)), rep(list(receive), length(sent_classes)))
}

# An error here would end a daemon, so what cannot be packed goes as a stale reference, which fails when it is used.
send_by_mirai <- function(reference) {
  frame <- message_frame()
  part <- if (!is.null(frame)) {
    if (is.null(the$leaving) || !identical(rlang::wref_key(the$leaving), frame)) {
      the$leaving <- rlang::new_weakref(frame, new_message())
    }
    tryCatch(message_part(wref_value(the$leaving), reference), error = function(error) NULL)
  }
  serialize(part %||% list(reference = reference), NULL)
}

# A message is read in one go, and `frame` is that of the function which reads it.
receive_by_mirai <- function(part, frame) {
  if (part$number == 1L && !is.null(part$reference)) the$arriving <- rlang::new_weakref(frame, new_arrival())
  receive_part(wref_value(the$arriving), part)
}
