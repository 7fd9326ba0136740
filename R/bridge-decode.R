# Reads what inst/python/retorch/bridge/wire/results.py wrote. `name` is the method that was called, if any.
decode <- function(reply, call, name = NULL) {
  if (!is.list(reply)) {
    return(reply)
  }
  body <- reply[[2L]]
  switch(reply[[1L]],
    vector = if (reply[[3L]]) I(c(body)) else c(body),
    list = lapply(body, decode, call),
    named = decode_named(body, reply[[3L]], reply[[4L]], call),
    live = as_live(decode(body, call), reply[[3L]]),
    pairs = new_pairs(decode(body, call)),
    r_list = remember_list(decode(body, call), reply[[3L]], call),
    object = adopt(body),
    reference = adopt(unbox(body)),
    module = module_handle(body),
    integer64 = decode_integer64(body, reply[[3L]], call),
    tensors = put_together(body$value, reply[-(1:2)]),
    order = filled_array(body, reply[[3L]], call),
    with_na = replace(decode(body, call), reply[[3L]], NA),
    method = structure(body, class = "retorch_method_found"),
    r_method = structure(list(body$value), class = "retorch_r_method_found"),
    r_value = body$value,
    keep = structure(list(decode(body, call), reply[[3L]]), class = "retorch_to_keep"),
    constant = structure(list(decode(body, call)), class = "retorch_constant_found"),
    warned = {
      for (each in reply[[3L]]) warn_retorch(each[[1L]], each[[2L]], call)
      decode(body, call, name)
    },
    noticed = {
      for (text in reply[[3L]]) inform_retorch(text)
      decode(body, call, name)
    },
    printed = {
      replay_printed(reply[[3L]])
      decode(body, call, name)
    },
    error = abort_python(body, reply[[3L]], reply[[4L]], decode(reply[[5L]], call), call, name),
    condition = resignal(body)
  )
}

filled_array <- function(tensor, shape, call) {
  values <- numeric(prod(shape))
  dim(values) <- shape
  helper("tensors.to_r.fill", tensor, values, call = call)
  values
}

unbox <- function(box) reticulate::py_get_attr(box, "value")

decode_named <- function(values, labels, origin, call) {
  values <- lapply(values, decode, call)
  names(values) <- as.character(labels)
  if (is.null(origin)) {
    return(values)
  }
  origin <- lapply(origin, function(fact) if (reticulate::is_py_object(fact)) unbox(fact) else fact)
  structure(values, python = if (length(origin)) origin, class = c("retorch_list", "list"))
}

# `lone` is the Python int itself, when `bits` is a single number and not an array.
decode_integer64 <- function(bits, lone, call) {
  if (requireNamespace("bit64", quietly = TRUE)) {
    return(structure(if (is.null(lone)) bits else c(bits), class = "integer64"))
  }
  abort_retorch(
    "setup", "The result holds whole numbers past 2^53, which R keeps exactly only with the package bit64.",
    "Run `install.packages(\"bit64\")`.",
    call = call
  )
}

bridged_classes <- c("torch.Tensor", "torch.nn.modules.module.Module", "torch.optim.optimizer.Optimizer")

# Gives a Python object retorch's `$`, and makes calls of it go through the bridge.
adopt <- function(x) {
  if (!reticulate::is_py_object(x) || inherits(x, bridged_classes) || inherits(x, "condition")) {
    return(x)
  }
  if (is.function(x)) {
    x <- `attributes<-`(bridge_function(reference_of(x)), attributes(x))
  }
  oldClass(x) <- c(if (inherits(x, "torch.fx.proxy.Proxy")) "retorch_proxy", "retorch_object", oldClass(x))
  x
}
