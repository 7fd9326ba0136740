# The vectors of a flattened value. A short one stands in the JSON text. The bytes of the others go into blocks, which
# Python holds and writes as they are, so that saving takes little more memory than the data.

longest_inline <- 32L
# A long vector is taken in slices of so many elements, and a block is closed at so many bytes.
slice_length <- 2^17
block_size <- 2^19

flatten_vector <- function(x, state) {
  count <- length(unclass(x))
  slice <- function(start) `attributes<-`(.subset(x, start:min(count, start + slice_length - 1)), NULL)
  if (count <= longest_inline) {
    return(inline_vector(`attributes<-`(x, NULL), state$call))
  }
  store <- if (is.character(x)) store_text else store_numbers
  list(slices = lapply(seq(1, count, slice_length), function(start) store(slice(start), state)))
}

# The C locale gets text without marks, like that which R reads there. `marked` keeps those that it had in that locale.
inline_vector <- function(x, call) {
  if (!is.character(x)) {
    return(list(value = jsonlite::base64_enc(writeBin(x, raw(), endian = "little"))))
  }
  marked <- if (is_c_locale()) which(is_marked(x))
  c(list(value = I(exact_utf8(x, call))), if (length(marked)) list(marked = I(marked)))
}

store_numbers <- function(x, state) store_bytes(writeBin(x, raw(), endian = "little"), state)

# Each distinct text is stored once, as R holds it.
store_text <- function(text, state) {
  marked <- if (is_c_locale()) which(is_marked(text))
  text <- exact_utf8(text, state$call)
  distinct <- unique(text[!is.na(text)])
  list(
    distinct = store_bytes(writeBin(distinct, raw(), useBytes = TRUE), state),
    codes = store_numbers(match(text, distinct), state), marked = if (length(marked)) store_numbers(marked, state)
  )
}

# Gives their place: the number of the block among the objects, the bytes before them, and their length.
store_bytes <- function(bytes, state) {
  if (is.null(state$block)) {
    state$objects <- c(state$objects, list(NULL))
    state$block <- list(number = length(state$objects), size = 0L)
  }
  place <- c(state$block$number, state$block$size, length(bytes))
  state$block$parts <- c(state$block$parts, list(bytes))
  state$block$size <- state$block$size + length(bytes)
  if (state$block$size >= block_size) {
    close_block(state)
    # R would let the copies pile up to several times the size of the data.
    gc(full = FALSE)
  }
  place
}

close_block <- function(state) {
  if (!is.null(state$block)) {
    if (is.null(the$dispatch)) start_bridge(state$call)
    parts <- state$block$parts
    state$objects[[state$block$number]] <- r_to_py(if (length(parts) > 1L) do.call(c, parts) else parts[[1L]])
    state$block <- NULL
  }
}

unflatten_vector <- function(node, state) {
  if (is.null(node$slices)) {
    if (node$type != "character") {
      return(numbers_in(jsonlite::base64_dec(node[["value"]]), node$type))
    }
    return(with_marks(vapply(node[["value"]], function(text) text %||% NA_character_, ""), unlist(node$marked)))
  }
  read <- function(slice) {
    if (node$type == "character") stored_text(slice, state) else numbers_in(stored_bytes(slice, state), node$type)
  }
  slices <- lapply(node$slices, read)
  if (length(slices) > 1L) do.call(c, slices) else slices[[1L]]
}

numbers_in <- function(bytes, type) {
  sizes <- c(raw = 1L, logical = 4L, integer = 4L, double = 8L, complex = 16L)
  readBin(bytes, type, length(bytes) %/% sizes[[type]], endian = "little")
}

with_marks <- function(text, marked) if (is_c_locale()) replace(as_native(text), marked, text[marked]) else text

stored_text <- function(slice, state) {
  integers <- function(place) if (!is.null(place)) numbers_in(stored_bytes(place, state), "integer")
  codes <- integers(slice$codes)
  distinct <- readBin(stored_bytes(slice$distinct, state), "character", max(0L, codes, na.rm = TRUE))
  with_marks(`Encoding<-`(distinct, "UTF-8")[codes], integers(slice$marked))
}

# Blocks are fetched from Python one at a time, since the vectors come in the order in which they were stored.
stored_bytes <- function(place, state) {
  if (!identical(state$fetched, place[[1L]])) {
    if (!is.null(state$fetched)) gc(full = FALSE)
    block <- state$objects[[place[[1L]]]]
    state$bytes <- if (is.raw(block)) block else reticulate::py_to_r(block)
    state$fetched <- place[[1L]]
  }
  bytes <- state$bytes
  stopifnot(place[[2L]] + place[[3L]] <= length(bytes))
  if (place[[3L]] == length(bytes)) bytes else bytes[seq.int(place[[2L]] + 1, length.out = place[[3L]])]
}
