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

# For code and the names of variables, which have no mark.
as_native <- function(text) if (is_c_locale() && length(text)) `Encoding<-`(text, "unknown") else text

# Refuses what is not text in any encoding that R knows of.
exact_utf8 <- function(text, call) {
  odd <- text[!validUTF8(text)]
  if (length(odd)) {
    is_native <- Encoding(odd) == "unknown" & !is_c_locale() & !l10n_info()[["UTF-8"]]
    odd <- odd[!is_native & Encoding(odd) != "latin1"]
  }
  if (length(odd)) {
    abort_retorch(
      "argument", sprintf("The text %s is not UTF-8.", quoted(iconv(odd[[1L]], "latin1", "ASCII", sub = "byte"))),
      "Name its encoding, as in `iconv(x, \"latin1\", \"UTF-8\")` or `read.csv(fileEncoding = \"latin1\")`.",
      call = call
    )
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
