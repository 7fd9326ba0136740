# Dates, times and durations. Whatever form new data has them in, they become what they were in training.

# A time has the `zone` in which to read a clock. NA means that training had clock times and no zone.
time_type <- function(column) {
  if (inherits(column, "Date")) {
    list(kind = "date")
  } else if (inherits(column, "difftime")) {
    list(kind = "duration", units = units(column))
  } else {
    list(kind = "time", zone = c(attr(column, "tzone"), "")[[1L]])
  }
}

iso_pattern <- paste0(
  "^([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})",
  "(?:[T ]([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.][0-9]+)?))? ?(Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?)?)?$"
)

without_spaces <- function(text) gsub("^\\s+|\\s+$", "", text, useBytes = TRUE)

# A blank is what read.csv() makes of a missing date.
are_iso <- function(values) {
  values <- without_spaces(values)
  grepl(iso_pattern, values[nzchar(values)], perl = TRUE, useBytes = TRUE)
}

is_iso_mostly <- function(values) isTRUE(mean(are_iso(values)) > 0.5)

is_iso_throughout <- function(values) all(are_iso(values))

iso_type <- function(values, name) {
  read <- read_iso(values, name)
  zone <- if (all(is.na(read$offset))) NA else "UTC"
  if (any(read$has_time)) list(kind = "time", zone = zone) else list(kind = "date")
}

# For each of `text`: the `clock` in seconds as though it were UTC, and the `offset` from UTC if it states one.
read_iso <- function(text, name) {
  distinct <- unique(text)
  values <- without_spaces(replace(distinct, is.na(distinct), ""))
  is_iso <- grepl(iso_pattern, values, perl = TRUE, useBytes = TRUE)
  field <- function(form) replace(rep("", length(values)), is_iso, sub(iso_pattern, form, values[is_iso], perl = TRUE))
  number <- function(digits) ifelse(nzchar(digits), as.double(digits), 0)
  time <- lapply(c("\\4", "\\5", "\\6"), function(form) number(field(form)))
  day <- as.double(as.Date(field("\\1-\\2-\\3"), "%Y-%m-%d"))
  clock <- 86400 * day + 3600 * time[[1L]] + 60 * time[[2L]] + time[[3L]]
  is_bad <- nzchar(values) & (is.na(clock) | time[[1L]] > 24 | time[[2L]] > 59 | time[[3L]] > 61)
  if (any(is_bad)) {
    hint <- "Write dates as 2020-01-31 or 2020-01-31 13:45:00, or convert the column. Make a missing one NA."
    abort_column(name, sprintf("holds dates, but %s is not one in ISO form", quoted(distinct[is_bad][[1L]])), hint)
  }
  zone <- field("\\7")
  digits <- gsub("[^0-9]", "", zone)
  offset <- 3600 * number(substr(digits, 1, 2)) + 60 * number(substr(digits, 3, 4))
  offset <- ifelse(startsWith(zone, "-"), -offset, offset)
  read <- list(clock = clock, offset = replace(offset, !nzchar(zone), NA), has_time = nzchar(field("\\4")))
  lapply(read, `[`, match(text, distinct))
}

code_times <- function(column, type, name) {
  is_text <- is.character(column) || is.factor(column)
  if (type$kind == "duration" && inherits(column, "difftime")) {
    return(.difftime(as.double(.difftime(as.vector(unclass(column)), units(column)), units = type$units), type$units))
  }
  if (type$kind == "duration" || !(is_text || inherits(column, c("Date", "POSIXct")))) {
    wanted <- if (type$kind == "duration") "`as.difftime()`" else "`as.Date()` or `as.POSIXct()`"
    problem <- sprintf("held a %s in training, and is now of class %s", type$kind, class(column)[[1L]])
    abort_column(name, problem, sprintf("Convert it with %s.", wanted))
  }
  if (inherits(column, "Date") && type$kind == "date") {
    return(.Date(as.double(unclass(column))))
  }
  read <- if (is_text) read_iso(as.character(column), name)
  if (type$kind == "time" && !is.na(type$zone)) {
    return(.POSIXct(instant_of(column, read, type$zone), type$zone))
  }
  clock <- read$clock %||% clock_of(column)
  in_utc <- if (is_text) clock - replace(read$offset, is.na(read$offset), 0) else clock
  if (type$kind == "date") {
    is_other_day <- in_utc %/% 86400 != clock %/% 86400
    warn_of_offset(column, name, is_other_day, "held dates in training, so %s is the day as written, not that in UTC")
    .Date(clock %/% 86400)
  } else {
    warn_of_offset(column, name, in_utc != clock, "had no time zone in training, so it is compared with %s as UTC")
    .POSIXct(in_utc, "UTC")
  }
}

warn_of_offset <- function(column, name, is_affected, effect) {
  if (any(is_affected, na.rm = TRUE)) {
    effect <- sprintf(effect, quoted(as.character(column[which(is_affected)[[1L]]])))
    warn_retorch(sprintf("Column `%s` %s. For another zone, use `as.POSIXct(tz = )`.", name, effect), "time_zone")
  }
}

clock_of <- function(column) {
  if (inherits(column, "Date")) {
    return(86400 * as.double(unclass(column)))
  }
  parts <- as.POSIXlt(column)
  86400 * as.double(as.Date(parts)) + 3600 * parts$hour + 60 * parts$min + parts$sec
}

instant_of <- function(column, read, zone) {
  if (inherits(column, "POSIXct")) {
    return(as.double(column))
  }
  clock <- read$clock %||% clock_of(column)
  form <- "%Y-%m-%d %H:%M:%S"
  in_zone <- as.double(as.POSIXct(format(.POSIXct(floor(clock), "UTC"), form), zone, format = form)) + clock %% 1
  if (is.null(read)) in_zone else ifelse(is.na(read$offset), in_zone, clock - read$offset)
}
