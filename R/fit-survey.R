# The first pass over data in chunks. It picks a few rows that show all that a frame has to learn: the first ones, and
# the first of each level.

most_surveyed_rows <- function() 20000L

most_chunk_levels <- c(indicators = 5000, embedded = 1e6)

same_chunks_hint <- "The data is read more than once, so it has to give the same chunks each time."

# `given`, whose `data` are now those few rows. `count` is the number of all that are complete, among `total`.
surveyed <- function(given, earlier, verbose) {
  if (isTRUE(given$reuses_weights) || !(is.null(given$weights) || rlang::is_string(given$weights))) {
    abort_argument("weights", "the name of a column, for data in chunks", hints = "Compute it in the chunks.")
  }
  attr(given$source, "is_shown") <- verbose && !isTRUE(getOption("knitr.in.progress"))
  weights <- read_weights(given$weights, given$data)$column
  frame <- frame_for(given, weights, earlier)$frame
  wanted <- unique(c(frame$predictors, frame$response_columns, weights))
  variables <- formula_variables(frame)
  picker <- new_row_picker(names(variables), is_embedded = !is.null(frame$mlp))
  count <- 0
  given$total <- each_piece(given$source, wanted, "data", function(data, before) {
    columns <- pick_columns(data, wanted, "data", frame$types)
    values <- term_values(Filter(is.call, variables), columns, frame)
    places <- which(!lacks_a_value(frame, variables, c(columns, values), weights, nrow(data)))
    complete <- function(parts) if (length(places) < nrow(data)) lapply(parts, some_rows, places) else parts
    if (length(places)) picker$add(complete(columns), complete(values), before + places, most_surveyed_rows() - count)
    count <<- count + length(places)
  })
  if (!given$total) abort_retorch("argument", "`data` gave no rows when it was read again.", same_chunks_hint)
  if (!count) abort_retorch("missing_value", "Every row of `data` has NA.", "Leave out the columns that are empty.")
  given[c("data", "count", "weights")] <- list(picker$rows(), count, weights)
  given
}

# The names and calls that the formula's terms, offsets and outcomes are made of.
formula_variables <- function(frame) {
  plain <- lapply(frame$labels[frame$is_plain], as.name)
  variables <- c(plain, term_code(frame), listed_code(frame$offset), listed_code(frame$response))
  stats::setNames(variables, vapply(variables, label_of, ""))
}

# Some of them make levels. One that needs its columns coded first is left out.
term_values <- function(calls, columns, frame) {
  values <- lapply(calls, tried, columns, environment(frame$home %||% frame$terms %||% frame$response))
  if (any(vapply(c(values, columns), inherits, TRUE, "Surv"))) {
    message <- "Survival times cannot be given in chunks, since a Cox model compares each row with all the others."
    abort_retorch("argument", message, "Read the columns that you need into a data frame.")
  }
  Filter(function(value) is.atomic(value) && NROW(value) == NROW(columns[[1L]]), values)
}

# Whether each row has an NA that frame_rows() will drop it for. `values` has the columns, and the terms by their code.
lacks_a_value <- function(frame, variables, values, weights, count) {
  is_lacking <- has_missing(values[c(frame$response_columns, weights)], count)
  for (name in if (is.null(frame$mlp)) names(variables)) {
    has_gap <- has_missing(columns_in(variables[[name]], values), count)
    # A function such as is.na() makes a value of it.
    if (any(has_gap) && !is.null(values[[name]])) has_gap <- has_gap & has_missing(values[name], count)
    is_lacking <- is_lacking | has_gap
  }
  is_lacking
}

# `variables` names what reaches the model as it is. add() keeps the first `room` rows, and any that shows a new thing.
new_row_picker <- function(variables, is_embedded) {
  kept <- examples <- declared <- longest <- present <- list()
  closed <- character()
  new_levels <- function(values, name) {
    places <- which(!duplicated(values))
    places <- places[!as.character(values[places]) %in% present[[name]]]
    present[[name]] <<- c(present[[name]], as.character(values[places]))
    if (is_past_limit(present[[name]], name, name %in% variables, is_embedded)) closed <<- c(closed, name)
    # joined_column() needs every level, and the longest list of them.
    is_declared <- all(levels(values) %in% declared[[name]]) && nlevels(values) <= max(longest[[name]], 0L)
    if (!is_declared) {
      declared[[name]] <<- union(declared[[name]], levels(values))
      longest[[name]] <<- max(longest[[name]], nlevels(values))
    }
    c(places, if (!is_declared) 1L)
  }
  new_example <- function(column, name, numbers) {
    place <- if (anyNA(column)) match(FALSE, has_missing(list(column), length(numbers))) else 1L
    if (is.na(place)) {
      return(NULL)
    }
    if (!is.null(examples[[name]])) {
      return(check_same_kind(examples[[name]], column, name, numbers[[place]]))
    }
    examples[[name]] <<- some_rows(column, place)
    place
  }
  add <- function(columns, terms, numbers, room) {
    values <- c(columns, terms)
    labels <- Filter(function(x) is.factor(x) || is_text_part(x), values[!names(values) %in% closed])
    shown <- c(Map(new_example, columns, names(columns), list(numbers)), Map(new_levels, labels, names(labels)))
    places <- sort(unique(c(seq_len(max(min(room, length(numbers)), 0)), unlist(shown))))
    if (length(places)) kept[[length(kept) + 1L]] <<- lapply(columns, some_rows, places)
  }
  rows <- function() {
    joined <- function(name) joined_column(lapply(kept, `[[`, name), examples[[name]], name)
    columns <- lapply(rlang::set_names(names(kept[[1L]])), joined)
    as_frame(columns, NROW(columns[[1L]]))
  }
  list(add = add, rows = rows)
}

# Times in text, and text that only a function reads, may have any number of values.
is_past_limit <- function(values, name, is_level, is_embedded) {
  if (length(values) > min(most_chunk_levels) && (!is_level || is_iso_mostly(values[1:100]))) {
    return(TRUE)
  }
  most <- most_chunk_levels[[1L + is_embedded]]
  if (length(values) > most) {
    hints <- c("If it is an identifier, leave it out. `pt_mlp()` takes up to a million levels.", embedding_hint)
    abort_column(name, paste("has over", count_of(most, "different value")), hints)
  }
  FALSE
}

# A file that is read on its own may have its columns guessed otherwise than the rest.
check_same_kind <- function(first, column, name, number) {
  kind <- function(x) {
    what <- if (is.factor(x) || is.character(x)) "text" else if (is_r_numbers(x)) "numbers" else class(x)[[1L]]
    if (NCOL(x) > 1L) paste(NCOL(x), "columns of", what) else what
  }
  if (kind(first) != kind(column)) {
    problem <- sprintf("holds %s at first, and %s from row %.0f on", kind(first), kind(column), number)
    abort_column(name, problem, "Read every chunk with the same types, as by `colClasses`.")
  }
}

# A chunk of nothing but NA may have been read as any type, so it takes that of `example`.
joined_column <- function(pieces, example, name) {
  is_empty <- vapply(pieces, function(piece) !is.factor(piece) && all(is.na(piece)), TRUE)
  if (!is.null(example)) {
    pieces[is_empty] <- lapply(pieces[is_empty], function(piece) some_rows(example, rep(NA_integer_, NROW(piece))))
  }
  joined <- do.call(rbind, lapply(pieces, function(piece) as_frame(list(column = piece), NROW(piece))))$column
  if (!is.factor(joined)) {
    return(joined)
  }
  # rbind() drops a factor's own contrasts and I(), and puts levels in the order in which they come.
  factors <- Filter(is.factor, pieces)
  whole <- Find(function(piece) nlevels(piece) == nlevels(joined), factors)
  if (!is.null(whole)) {
    return(`attributes<-`(match(joined, levels(whole)), attributes(unname(whole))))
  }
  if (any(vapply(factors, is.ordered, TRUE))) {
    hint <- "Give it the same `levels` in every chunk."
    abort_column(name, "is an ordered factor, and no chunk shows the order of all its levels", hint)
  }
  sorted <- levels(joined)[order(utils::type.convert(levels(joined), as.is = TRUE))]
  is_sorted <- vapply(factors, function(piece) !is.unsorted(match(levels(piece), sorted)), TRUE)
  if (all(is_sorted)) factor(joined, sorted) else joined
}

# What poly() and its kin have learnt from the few `rows` is not what all the rows would teach them.
refuse_learnt_terms <- function(frame, rows) {
  written <- c(term_code(frame), listed_code(frame$offset), lapply(frame$outcomes, as_outcome_code, rows))
  learnt <- c(variable_code(frame$terms, "predvars"), variable_code(frame$offset, "predvars"))
  learnt <- c(learnt, listed_code(frame$response))
  few <- lapply(rows, some_rows, c(1L, 1L))
  uses <- function(code) sum(all.names(code) %in% names(rows))
  for (i in which(vapply(written, label_of, "") != vapply(learnt, label_of, ""))) {
    # A summary such as `mean(x)` has given way to its value. A spline with all its knots is only written otherwise.
    has_summary <- uses(learnt[[i]]) < uses(written[[i]])
    values <- lapply(c(written[[i]], learnt[[i]]), tried, few, environment(frame$terms %||% frame$response))
    if (has_summary || is.null(values[[1L]]) || !isTRUE(all.equal(as.vector(values[[1L]]), as.vector(values[[2L]])))) {
      message <- sprintf("`%s` learns from all the rows at once, and they come in chunks.", label_of(written[[i]]))
      hint <- "Give its constants yourself, as in `poly(x, 2, raw = TRUE)` or `ns(x, knots = , Boundary.knots = )`."
      abort_retorch("argument", message, hint)
    }
  }
}

as_outcome_code <- function(label, rows) if (label %in% names(rows)) as.name(label) else str2lang(label)
