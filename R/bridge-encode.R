# Prepares an R value for inst/python/retorch/bridge/wire/packets.py. reticulate's own conversion would turn NA into a
# number, a factor into text and a long vector into a slow Python list.

deepest_list <- 64L
# The names of a longer vector stay behind. Python needs them only for the weights of classes.
most_names <- 25000L

# `depth` counts the lists around a list.
check_depth <- function(depth, call) {
  if (depth >= deepest_list) {
    abort_retorch("argument", sprintf("Lists may be nested at most %d deep.", deepest_list), call = call)
  }
}

encode <- function(x, call, depth = 0L) {
  if (is.null(attributes(x))) {
    if (is.null(x) || (is.atomic(x) && length(x) == 1L && !is.raw(x) && (is.double(x) || !is.na(x)))) {
      return(if (is.character(x) && any(charToRaw(x) > 127)) exact_utf8(x, call) else x)
    }
    if (is.double(x)) {
      dim(x) <- length(x)
      return(list(kind = "vector", type = "double", values = x, is_array = FALSE, as_is = FALSE, has_names = FALSE))
    }
    if (typeof(x) == "list" && depth < deepest_list) {
      for (i in seq_along(x)) {
        if (!any(oldClass(x[[i]]) == "torch.Tensor")) x[i] <- list(encode(x[[i]], call, depth + 1L))
      }
      return(x)
    }
  } else if (inherits(x, "python.builtin.object")) {
    is_container <- inherits(x, c("python.builtin.dict", "python.builtin.list"))
    return(if (is_container) list(kind = "object", value = x) else x)
  }
  if (is.atomic(x)) {
    encode_atomic(x, call)
  } else if (is.function(x)) {
    encode_function(x, call)
  } else if (inherits(x, "retorch_module")) {
    list(kind = "module", name = attr(x, "module"))
  } else if (is_lifted(x)) {
    helper("tensors.r_arrays.send", for_pytorch(x), call = call)
  } else if (inherits(x, "retorch_results")) {
    helper("tensors.r_arrays.send", unname(plain_list(x)), call = call)
    encode_list(x, call, depth)
  } else if (inherits(x, "retorch_batch")) {
    encode(batch_value(x), call, depth)
  } else if (is.list(x) && !inherits(x, "POSIXlt")) {
    encode_list(x, call, depth)
  } else if (isS4(x) && inherits(x, "Matrix")) {
    encode_matrix(x, call)
  } else {
    encode_other(x)
  }
}

encode_atomic <- function(x, call) {
  if (is.character(x)) {
    return(encode_text(x, call))
  }
  if (is.factor(x)) {
    return(encode_vector(x, "factor"))
  }
  if (inherits(x, "integer64")) {
    return(encode_vector(x, "integer64"))
  }
  if (typeof(x) %in% c("double", "integer") && !is.numeric(x)) {
    return(encode_other(x))
  }
  encode_vector(x, typeof(x))
}

encode_vector <- function(x, type) {
  shape <- attr(x, "dim")
  as_is <- inherits(x, "AsIs")
  has_names <- !is.null(attr(x, "names")) || !is.null(attr(x, "dimnames"))
  labels <- if (has_names && length(shape) < 2L && length(x) <= most_names) as_utf8(as.character(names(x)))
  # A class may call other values missing, as haven's does the codes of SPSS.
  is_missing <- if (is.object(x) && !identical(oldClass(x), "AsIs") && type %in% c("double", "integer")) is.na(x)
  if (is.object(x) || is.null(shape)) attributes(x) <- list(dim = shape %||% length(x))
  if (any(is_missing)) x[is_missing & !is.na(x)] <- NA
  # NumPy's bool cannot show an NA, but R's integer NA survives the trip.
  if (type == "logical" && anyNA(x)) storage.mode(x) <- "integer"
  list(
    kind = "vector", type = type, values = x, is_array = !is.null(shape), as_is = as_is, has_names = has_names,
    names = if (length(labels) && all(validUTF8(labels) & !is.na(labels))) as.list(labels)
  )
}

encode_text <- function(x, call) {
  if (anyNA(x)) {
    abort_retorch(
      "missing_value", sprintf("The text has a missing value at position %d.", which(is.na(x))[[1]]),
      "Python has no NA. Remove it, or use NULL for None.",
      call = call, position = which(is.na(x))[[1]]
    )
  }
  text <- exact_utf8(as.character(x), call)
  if (length(text) == 1L && !inherits(x, "AsIs")) {
    return(text)
  }
  list(kind = "other", description = "text", value = if (is.matrix(x)) `dim<-`(text, dim(x)) else as.list(text))
}

encode_list <- function(x, call, depth) {
  check_depth(depth, call)
  if (is.data.frame(x)) {
    return(encode_frame(x, call, depth))
  }
  if (inherits(x, c("retorch_live", "retorch_pairs"))) {
    link <- live_link(x)
    value <- encode_list(unlinked(x, links_elements = FALSE), call, depth)
    return(if (is.null(link)) value else list(kind = "live", link = link, value = value))
  }
  values <- lapply(unname(unclass(x)), encode, call, depth + 1L)
  origin <- attr(x, "python")
  if (is.null(names(x))) {
    return(values)
  }
  list(kind = "named", names = as.list(exact_utf8(names(x), call)), values = values, origin = origin)
}

encode_frame <- function(x, call, depth) {
  encode_column <- function(column) {
    if (is.character(column)) list(kind = "other", description = "text", value = NULL) else encode(column, call, depth)
  }
  list(
    kind = "frame", names = as.list(as_utf8(names(x))), columns = lapply(unname(as.list(x)), encode_column),
    rows = nrow(x), as_pandas = function() r_to_py(x)
  )
}

encode_matrix <- function(x, call) {
  if (!inherits(x, "sparseMatrix")) {
    return(encode(as.matrix(x), call))
  }
  # A symmetric or unit-triangular matrix stores only a part of its entries.
  triplets <- Matrix::mat2triplet(methods::as(methods::as(x, "generalMatrix"), "CsparseMatrix"))
  entries <- triplets$x %||% rep(TRUE, length(triplets$i))
  list(
    kind = "sparse", rows = encode(I(triplets$i)), columns = encode(I(triplets$j)), entries = encode(I(entries)),
    shape = as.list(dim(x))
  )
}

encode_other <- function(x) {
  list(kind = "other", description = sprintf("of class %s", class(x)[[1]]), value = x)
}

encode_boxed <- function(box) encode(box$value, NULL)
