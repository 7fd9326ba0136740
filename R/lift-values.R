# A lifted value: a tensor, with the type and the attributes that it would have in R. It is no vector, so that compiled
# code which is handed one fails, and does not read something else in its place.

r_types <- c("logical", "integer", "double", "complex")

blank_object <- asS4(methods::getClass("S4")@prototype, FALSE, FALSE)

# The tensor's shape is `kept$dim`, or else `size`.
new_lifted <- function(tensor, size, type, kept = NULL) {
  `attributes<-`(blank_object, list(tensor = tensor, size = size, type = type, kept = kept, class = "retorch_lifted"))
}

is_lifted <- function(x) inherits(x, "retorch_lifted")
is_tensor <- function(x) inherits(x, "torch.Tensor")
is_on_device <- function(x) inherits(x, c("retorch_lifted", "torch.Tensor"))

tensor_of <- function(x) attr(x, "tensor")
as_bare_tensor <- function(x) if (is_lifted(x)) tensor_of(x) else x
type_of <- function(x) if (is_lifted(x)) attr(x, "type") else typeof(x)
attributes_of <- function(x) if (is_lifted(x)) attr(x, "kept") else attributes(x)
shape_of <- function(kept, size) as.list(as.integer(kept[["dim"]] %||% size))
widest_type <- function(types) r_types[[max(match(types, r_types))]]
with_type <- function(x, type) `attr<-`(x, "type", type)

# `kept` replaces all of them, but for a `dim` that it does not mention.
with_attributes <- function(x, kept) {
  if (!"dim" %in% names(kept)) kept <- c(list(dim = dim(x)), kept)
  kept <- kept[!vapply(kept, is.null, TRUE)]
  if (!is.null(kept[["dim"]])) kept$dim <- as.integer(kept$dim)
  if (!is_lifted(x)) {
    return(`attributes<-`(x, kept))
  }
  if (!identical(shape_of(kept, length(x)), shape_of(attributes_of(x), length(x)))) {
    x <- compute("lifting.arrays.take", list(x), 0L, shape_of(kept, length(x)), type = type_of(x))
  }
  `attr<-`(x, "kept", if (length(kept)) kept)
}

# For a tensor that has the run's dtype and device. `type` is that of its values, unless they are complex.
from_tensor <- function(tensor, type = "double") {
  form <- briefly("lifting.values.form", tensor, list(tensor), NULL)
  shape <- form[-1L]
  kept <- if (length(shape) > 1L) list(dim = shape)
  new_lifted(tensor, as.integer(prod(shape)), if (form[[1L]] == 4L) "complex" else type, kept)
}

# Calls an entry point with the tensors of any lifted values, as one step of the run.
compute <- function(path, ..., type = "double") {
  bare <- function(x) if (is.list(x)) lapply(x, bare) else if (is_lifted(x)) tensor_of(densified(x)) else x
  result <- helper("lifting.tape.step", the$run$tape, path, bare(list(...)), call = the$run$call)
  if (is.list(result)) lapply(result, function(each) if (!is.null(each)) from_tensor(each, type)) else
    from_tensor(result, type)
}

is_numbers <- function(x) {
  is_on_device(x) || is.numeric(x) || is.logical(x) || is.complex(x) || inherits(x, "Matrix") ||
    (is.data.frame(x) && all(vapply(x, is_numbers, TRUE)))
}

# Data that the run has seen before, or the last one, is on the device already.
as_lifted <- function(x) {
  if (is_lifted(x)) {
    return(densified(x))
  }
  run <- the$run
  if (is_tensor(x)) {
    off_the_tape()
    type <- r_types[[briefly("lifting.values.form", x, list(x), NULL)[[1L]]]]
    adopted <- from_tensor(helper("lifting.values.adopt", x, run$like, call = run$call), type)
    return(with_attributes(adopted, attr(x, "in_r")))
  }
  if (!is_numbers(x)) {
    abort_retorch("dtype", sprintf("Numbers are needed here, not %s.", shown_value(x)), call = run$call)
  }
  if (is_lifted_frame(x)) {
    return(in_frame(as.matrix, list(x)))
  }
  if (is.null(run$uploads) || (length(x) < 100L && !is.list(x))) {
    return(upload(x))
  }
  run$uploads[[x]] <- run$uploads[[x]] %||% (if (!may_change_in_place(x)) run$earlier_uploads[[x]]) %||% upload(x)
}

upload <- function(x) {
  require_small(x)
  if (isS4(x) || is.data.frame(x)) x <- as.matrix(x)
  if (inherits(x, "integer64")) x <- as.double(x)
  tensor <- helper("lifting.values.upload", x, the$run$like, call = the$run$call)
  new_lifted(tensor, length(x), typeof(x), attributes(x))
}

# Applies `f` to what `is_wanted` in `x`, through lists and attributes.
map_values <- function(x, f, is_wanted = is_lifted, depth = 0L) {
  if (missing(x) || !holds(x, is_wanted, depth)) {
    return(rlang::maybe_missing(x))
  }
  each <- function(values) lapply(values, map_values, f, is_wanted, depth + 1L)
  if (is_lifted(x)) {
    if (!is.null(attr(x, "kept"))) attr(x, "kept") <- each(attr(x, "kept"))
    return(if (is_wanted(x)) f(x) else x)
  }
  if (is_wanted(x)) {
    return(f(x))
  }
  kept <- attributes(x)
  if (is.data.frame(x)) kept$row.names <- .row_names_info(x, 0L)
  `attributes<-`(if (is.list(x)) each(`attributes<-`(x, NULL)) else x, each(kept))
}

holds <- function(x, is_wanted = is_lifted, depth = 0L) {
  if (missing(x)) {
    return(FALSE)
  }
  if (is_wanted(x)) {
    return(TRUE)
  }
  is_list <- typeof(x) == "list" && !inherits(x, "retorch_module")
  if (is_list) check_depth(depth, the$run$call)
  kept <- if (is_list || is.atomic(x) || is_lifted(x)) attributes_of(x)
  kept[c("names", "dim", "dimnames", "class", "levels", "row.names", "python")] <- NULL
  for (part in c(if (is_list) `attributes<-`(x, NULL), kept)) {
    if (holds(part, is_wanted, depth + 1L)) {
      return(TRUE)
    }
  }
  FALSE
}

values_in <- function(x, is_wanted = is_lifted) {
  found <- list()
  map_values(x, function(value) found[[length(found) + 1L]] <<- value, is_wanted)
  found
}

# R data. The course of the run may now depend on it, so a replay checks it.
read_values <- function(x, reader = the$run$name) {
  map_values(x, is_wanted = is_on_device, function(value) {
    if (!is.null(the$run)) the$run$copies <- union(the$run$copies, reader)
    if (is_lifted(value)) {
      return(as_r_data(value, helper("lifting.tape.read", the$run$tape, tensor_of(value), call = the$run$call)))
    }
    off_the_tape()
    with_attributes(plain_values(value, the$run$call), attr(value, "in_r"))
  })
}

as_r_data <- function(x, values = helper("tensors.to_r.array_or_order", tensor_of(x), call = NULL)) {
  if (is_sparse(x)) {
    return(new_sparse(pattern_of(x), values))
  }
  if (typeof(values) != type_of(x)) storage.mode(values) <- type_of(x)
  `attributes<-`(values, attributes_of(x))
}

needs_gradient <- function(x) {
  tensors <- lapply(values_in(x, is_on_device), as_bare_tensor)
  helper("lifting.values.needs_gradient", the$run$tape, tensors, call = the$run$call)
}

# What PyTorch does with it, the tape does not see.
for_pytorch <- function(x) {
  off_the_tape()
  as_user_tensor(x)
}

# Methods for the rest are registered with the rules.

#' @export
length.retorch_lifted <- function(x) attr(x, "size")
#' @export
dim.retorch_lifted <- function(x) attr(x, "kept")[["dim"]]
#' @export
dimnames.retorch_lifted <- function(x) attr(x, "kept")[["dimnames"]]
#' @export
names.retorch_lifted <- function(x) if (length(dim(x)) == 1L) dimnames(x)[[1L]] else attr(x, "kept")[["names"]]
#' @export
is.matrix.retorch_lifted <- function(x) length(dim(x)) == 2L
#' @export
is.array.retorch_lifted <- function(x) !is.null(dim(x))
#' @export
is.numeric.retorch_lifted <- function(x) type_of(x) %in% c("integer", "double")
#' @export
chooseOpsMethod.retorch_lifted <- function(x, y, mx, my, cl, reverse) TRUE
#' @export
chooseOpsMethod.retorch_results <- chooseOpsMethod.retorch_lifted

#' @export
`$.retorch_lifted` <- function(x, name) do.call(`$`, list(for_pytorch(x), name))

#' @export
print.retorch_lifted <- function(x, ...) {
  print(read_values(x), ...)
  invisible(x)
}

#' @export
format.retorch_lifted <- function(x, ...) format(read_values(x, "format"), ...)
#' @export
str.retorch_lifted <- function(object, ...) utils::str(read_values(object), ...)
#' @export
as.character.retorch_lifted <- function(x, ...) as.character(read_values(x, "as.character"), ...)
#' @export
as.integer.retorch_lifted <- function(x, ...) as.integer(read_values(x))
#' @export
as.logical.retorch_lifted <- function(x, ...) as.logical(read_values(x))
#' @export
xtfrm.retorch_lifted <- function(x) xtfrm(read_values(x))

# Lifted code has rules for these two, so only a function that is not lifted comes here.
#' @export
as.vector.retorch_lifted <- function(x, mode = "any") as.vector(copy_for(function_outside(), x), mode)
#' @export
as.double.retorch_lifted <- function(x, ...) as.vector(x, "double")

#' @exportS3Method vctrs::vec_proxy
vec_proxy.retorch_lifted <- function(x, ...) {
  message <- "A tibble, or another part of the tidyverse, cannot hold numbers that have a gradient."
  abort_retorch("lift", message, "For a copy without it, convert `x$detach()`.", call = NULL)
}
