# Text on its way to Python or into a file. In the C locale, as under cron and in containers, R takes the bytes of text
# that it has read for ASCII, and enc2utf8() would spell the others as "<c3>". There they are taken for UTF-8.

is_c_locale <- function() Sys.getlocale("LC_CTYPE") %in% c("C", "POSIX")

is_unmarked_utf8 <- function(text) {
  if (!is_c_locale()) {
    return(logical(length(text)))
  }
  Encoding(text) == "unknown" & grepl("[^\001-\177]", text, useBytes = TRUE) & validUTF8(text)
}

as_utf8 <- function(text) {
  is_due <- is_unmarked_utf8(text)
  if (any(is_due)) Encoding(text[is_due]) <- "UTF-8"
  enc2utf8(text)
}

with_utf8_names <- function(x) if (is.null(names(x))) x else `names<-`(x, as_utf8(names(x)))

is_marked <- function(text) Encoding(text) %in% c("UTF-8", "latin1")

# In the C locale, marked text equals nothing that R has read, and is written as "<U+00F6>". This takes the marks off
# the text in `x`, which may be a list or code, and off that in its attributes.
as_native <- function(x) {
  if (!is_c_locale() || !typeof(x) %in% c("character", "integer", "double", "logical", "list", "language")) {
    return(x)
  }
  kept <- attributes(x)
  if (is.character(x)) {
    is_due <- is_marked(x)
    x <- as.vector(unclass(x))
    if (any(is_due)) x[is_due] <- `Encoding<-`(enc2utf8(x[is_due]), "unknown")
  } else if (is.recursive(x)) {
    x <- unclass(x)
    for (i in which(vapply(as.list(x), typeof, "") %in% c("character", "integer", "list", "language"))) {
      x[[i]] <- as_native(x[[i]])
    }
  }
  if (is.character(x) && !is.null(kept$dim)) dim(x) <- kept$dim
  for (name in setdiff(names(kept), c("row.names", "dim"))) attr(x, name) <- as_native(kept[[name]])
  x
}

# The C locale can neither parse nor deparse a name or a marked string with an accent.
in_utf8 <- function(code) {
  if (is_c_locale()) {
    withr::defer(Sys.setlocale("LC_CTYPE", "C"))
    Find(function(name) nzchar(suppressWarnings(Sys.setlocale("LC_CTYPE", name))), c("C.UTF-8", "en_US.UTF-8"))
  }
  code
}

# Whether each is not text in any encoding that R knows of.
is_invalid_text <- function(text) {
  is_odd <- !validUTF8(text)
  if (any(is_odd)) {
    marks <- Encoding(text[is_odd])
    is_odd[is_odd] <- marks != "latin1" & (marks != "unknown" | is_c_locale() | l10n_info()[["UTF-8"]])
  }
  is_odd
}

shown_bytes <- function(text) quoted(iconv(text[[1L]], "latin1", "ASCII", sub = "byte"))

encoding_hint <- "Name its encoding, as in `iconv(x, \"latin1\", \"UTF-8\")` or `read.csv(fileEncoding = \"latin1\")`."

exact_utf8 <- function(text, call) {
  odd <- text[is_invalid_text(text)]
  if (length(odd)) {
    abort_retorch("argument", sprintf("The text %s is not UTF-8.", shown_bytes(odd)), encoding_hint, call = call)
  }
  as_utf8(text)
}

# `text`, with those of `known` that have the same letters. Only in the C locale does R tell them apart by their mark.
spelled_as <- function(text, known) {
  if (is_c_locale() && length(known)) {
    places <- match(as_utf8(text), as_utf8(known))
    text[!is.na(places)] <- known[places[!is.na(places)]]
  }
  text
}

# Python takes the encoding of file names from the locale, once, as it starts. R's own locale is left as it was.
with_utf8_for_python <- function(code) {
  if (is_c_locale() && .Platform$OS.type == "unix" && !reticulate::py_available()) {
    withr::local_envvar(LC_ALL = NA, LC_CTYPE = "C.UTF-8")
    withr::defer(Sys.setlocale("LC_CTYPE", "C"))
  }
  code
}
