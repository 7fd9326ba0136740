# An .rds file has no checksum, so a fit carries one of all that its predictions depend on. The weights have their own.
# It must come out the same in every version of R, locale and form of file, which a hash of serialize() would not.

checked_fields <- function(fit) {
  .subset(fit, c("version", "inputs", "frame", "codings", "targets", "scalings", "outcomes", "recipe"))
}

# A fit of version 1 has other fields, and goes without.
with_checksum <- function(fit) {
  if (!is.null(fit[["version"]])) fit$checksum <- checksum_of(checked_fields(fit))
  fit
}

check_undamaged <- function(fit) {
  if (is.null(.subset2(fit, "checksum"))) {
    return()
  }
  session <- session_of(fit)
  fields <- checked_fields(fit)
  if (!identical(fields, session$checked)) {
    found <- tryCatch(checksum_of(fields), error = function(error) NULL)
    if (!identical(found, .subset2(fit, "checksum"))) abort_damaged_fit("its checksum is wrong")
    session$checked <- fields
  }
}

abort_damaged_fit <- function(reason) {
  abort_retorch("file", sprintf("The fit is damaged: %s.", reason), "Copy or download its file again.")
}

# Level by level, since a long formula is nested too deep for recursion.
checksum_of <- function(x) {
  seen <- utils::hashtab("address")
  bytes <- list()
  level <- list(x)
  while (length(level)) {
    bytes <- c(bytes, lapply(level, own_bytes))
    level <- do.call(c, lapply(level, function(node) unname(c(checked_parts(node, seen), checked_attributes(node)))))
  }
  cli::hash_raw_sha256(do.call(c, bytes))
}

own_bytes <- function(x) {
  values <- if (is.atomic(x)) `attributes<-`(x, NULL)
  content <- switch(typeof(x),
    # saveRDS(ascii = TRUE) keeps no more digits.
    double = sprintf("%.16g", values),
    complex = sprintf("%.16g", c(Re(values), Im(values))),
    character = c(portable_text(values), as.character(which(is.na(values)))),
    symbol = ascii_part(as.character(x)),
    values
  )
  names <- c(names(checked_attributes(x)), if (is_code(x)) names(code_parts(x)))
  labels <- c(typeof(x), length(content), ascii_part(names))
  c(writeBin(labels, raw()), if (length(content)) writeBin(content, raw(), endian = "little", useBytes = TRUE))
}

portable_text <- function(text) {
  is_other <- Encoding(text) == "latin1" | (!validUTF8(text) & isTRUE(l10n_info()[["Latin-1"]]))
  replace(text, is_other, enc2utf8(text[is_other]))
}

# R respells the other letters of a name in a locale that lacks them.
ascii_part <- function(names) gsub("<U[+][0-9A-F]+>|<[0-9a-f]{2}>|[^ -~]", "", as.character(names), useBytes = TRUE)

is_code <- function(x) typeof(x) %in% c("language", "pairlist")

code_parts <- function(code) as.list(`attributes<-`(code, if (is.pairlist(code)) list(names = names(code))))

checked_attributes <- function(x) {
  if (!is.environment(x) && !reticulate::is_py_object(x)) {
    kept <- attributes(x)
    kept[!names(kept) %in% c("srcref", "srcfile", "wholeSrcref", if (is_code(x)) "names")]
  }
}

# Of the environments, only the fit's own copies count. The others may change.
checked_parts <- function(x, seen) {
  if (reticulate::is_py_object(x)) {
    return(list())
  }
  if (is.environment(x) && !is.null(attr(x, "retorch_constants")) && is.null(utils::gethash(seen, x))) {
    utils::sethash(seen, x, TRUE)
    return(c(mget(attr(x, "retorch_constants"), x), list(parent.env(x))))
  }
  switch(typeof(x),
    list = lapply(seq_along(unclass(x)), function(i) .subset2(x, i)),
    language = ,
    pairlist = code_parts(x),
    closure = list(formals(x), body(x), environment(x)),
    list()
  )
}
