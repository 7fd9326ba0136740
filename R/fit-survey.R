# The first pass over data in chunks. It picks a few rows that show all that a frame has to learn.

# Bases such as that of poly() are learnt from this many rows, and the first row of each level.
most_surveyed_rows <- function() 20000L

most_chunk_levels <- c(indicators = 5000, embedded = 1e6)

# `given`, whose `data` are now those few rows. `count` is the number of all that are complete, among `total`.
surveyed <- function(given, earlier, verbose) {
  attr(given$source, "is_shown") <- verbose && !isTRUE(getOption("knitr.in.progress"))
  if (isTRUE(given$reuses_weights) || !(is.null(given$weights) || rlang::is_string(given$weights))) {
    abort_argument("weights", "the name of a column, for data in chunks", hints = "Compute it in the chunks.")
  }
  weights <- read_weights(given$weights, given$data)$column
  frame <- frame_for(given, weights, earlier)$frame
  columns <- unique(c(frame$predictors, frame$response_columns, weights))
  needed <- if (is.null(frame$mlp)) columns else c(frame$response_columns, weights)
  picker <- new_row_picker(frame)
  count <- 0
  given$total <- each_piece(given$source, columns, "data", function(data, before) {
    values <- pick_columns(data, columns, "data")
    places <- which(!has_missing(values[needed], nrow(data)))
    count <<- count + length(places)
    if (length(places) < nrow(data)) values <- lapply(values, some_rows, places)
    if (length(places)) picker$add(values, before + places)
  })
  if (!given$total) abort_retorch("argument", "`data` gave no rows when it was read again.", same_chunks_hint)
  if (!count) abort_retorch("missing_value", "Every row of `data` has NA.", "Leave out the columns that are empty.")
  given[c("data", "count", "weights")] <- list(picker$rows(), count, weights)
  given
}

same_chunks_hint <- "The data is read more than once, so the function has to give the same chunk for the same number."

# Keeps the first row of each level, and a sample of the others that does not depend on how the rows are cut.
new_row_picker <- function(frame) {
  kept <- known <- first <- list()
  limit <- 1
  variables <- formula_variables(frame)
  home <- environment(frame$home %||% frame$terms %||% frame$response)
  is_new_in <- function(values, name) {
    distinct <- unique(c(levels(values), as.character(unique(values))))
    added <- setdiff(distinct, c(known$declared[[name]], NA))
    known$declared[[name]] <<- c(known$declared[[name]], added)
    if (is_past_limit(known$declared[[name]], name, name %in% names(variables), !is.null(frame$mlp))) {
      known$is_closed[[name]] <<- TRUE
    }
    places <- which(!duplicated(values))
    places <- places[!as.character(values[places]) %in% known$present[[name]]]
    known$present[[name]] <<- c(known$present[[name]], as.character(values[places]))
    c(places, if (length(added)) 1L)
  }
  add <- function(columns, numbers) {
    shown <- list()
    for (name in names(columns)) {
      place <- if (!anyNA(columns[[name]])) 1L else match(FALSE, has_missing(columns[name], length(numbers)))
      if (is.na(place)) next
      value <- some_rows(columns[[name]], place)
      if (is.null(first[[name]])) shown[[name]] <- place
      first[[name]] <<- check_same_kind(first[[name]] %||% value, value, name, numbers[[place]])
    }
    values <- c(columns, term_values(Filter(is.call, variables), columns, home))
    labels <- Filter(function(x) is.factor(x) || (is.character(x) && !is.array(x)), values)
    labels <- labels[!names(labels) %in% names(known$is_closed)]
    # Multiples of the golden ratio are spread evenly, and fall in with no period of the data.
    keys <- (numbers * 0.6180339887498949) %% 1
    keys[unlist(c(shown, Map(is_new_in, labels, names(labels))))] <- -1
    places <- which(keys < limit)
    kept[[length(kept) + 1L]] <<- list(keys = keys[places], columns = lapply(columns, some_rows, places))
    if (sum(vapply(kept, function(each) sum(each$keys >= 0), 0)) > 2 * most_surveyed_rows()) thin_out()
  }
  thin_out <- function() {
    keys <- unlist(lapply(kept, `[[`, "keys"))
    limit <<- min(limit, sort(keys[keys >= 0])[most_surveyed_rows() + 1L], na.rm = TRUE)
    places <- which(keys < limit)
    joined <- function(name) some_rows(joined_column(lapply(kept, function(x) x$columns[[name]]), first[[name]]), places)
    kept <<- list(list(keys = keys[places], columns = lapply(rlang::set_names(names(kept[[1L]]$columns)), joined)))
  }
  list(add = add, rows = function() {
    thin_out()
    as_frame(kept[[1L]]$columns, length(kept[[1L]]$keys))
  })
}

# The names and calls that the formula's terms and outcomes are made of.
formula_variables <- function(frame) {
  labels <- frame$labels[!frame$is_plain]
  terms <- if (is.null(frame$width) && length(labels)) stats::terms(stats::reformulate(labels)) else frame$terms
  plain <- lapply(frame$labels[frame$is_plain], as.name)
  variables <- c(plain, as.list(attr(terms, "variables"))[-1L], as.list(frame$response[[2L]])[-1L])
  stats::setNames(variables, vapply(variables, label_of, ""))
}

# Some of them make levels. One that needs its columns coded first is passed over.
term_values <- function(calls, columns, home) {
  value_of <- function(call) tryCatch(suppressWarnings(eval(call, columns, home)), error = function(error) NULL)
  values <- lapply(calls, value_of)
  if (any(vapply(values, inherits, TRUE, "Surv"), vapply(columns, inherits, TRUE, "Surv"))) {
    message <- "Survival times cannot be given in chunks, since a Cox model compares each row with all the others."
    abort_retorch("argument", message, "Read the columns that you need into a data frame.")
  }
  values
}

# Times in text, and text that only a function reads, may have any number of values.
is_past_limit <- function(values, name, is_level, is_embedded) {
  most <- most_chunk_levels[[1L + is_embedded]]
  if (length(values) > min(most_chunk_levels) && (!is_level || is_iso_mostly(values[1:100]))) {
    return(TRUE)
  }
  if (length(values) > most) {
    hint <- "If it is an identifier, leave it out. `pt_mlp()` takes up to a million levels, and free text needs embeddings."
    abort_column(name, paste("has over", count_of(most, "different value")), hint)
  }
  FALSE
}

# A file that is read on its own may have its columns guessed otherwise than the rest.
check_same_kind <- function(first, value, name, number) {
  kind <- function(x) {
    if (is.factor(x) || is.character(x)) "text" else if (is_r_numbers(x)) "numbers" else paste("the class", class(x)[[1L]])
  }
  if (kind(first) != kind(value) || NCOL(first) != NCOL(value)) {
    problem <- sprintf("holds %s at first, and %s from row %.0f on", kind(first), kind(value), number)
    abort_column(name, problem, "Read every chunk with the same types, as by `colClasses`.")
  }
  first
}

# A chunk of nothing but NA may have been read as any type, so it takes that of `example`.
joined_column <- function(pieces, example) {
  is_empty <- vapply(pieces, function(piece) !is.factor(piece) && all(is.na(piece)), TRUE)
  if (!is.null(example)) {
    pieces[is_empty] <- lapply(pieces[is_empty], function(piece) some_rows(example, rep(NA_integer_, NROW(piece))))
  }
  do.call(rbind, lapply(pieces, function(piece) as_frame(list(column = piece), NROW(piece))))$column
}
