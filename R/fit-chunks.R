# A fit of data that is larger than memory. The rows that R/fit-survey.R has picked go the way of any data frame. Each
# chunk is then coded by that frame, into the temporary files of a Spool.

given_chunks <- function(formula, x) {
  source <- as_source(x, "data")
  new_given("chunks", formula = formula, source = source, data = first_chunk(source, "data"), total = Inf)
}

#' @export
fit_data.retorch_given_chunks <- function(given, earlier, session) {
  withCallingHandlers(spooled_data(given, earlier, session), retorch_error_argument = function(error) {
    if (isTRUE(error$is_unapplied)) {
      hint <- "A term sees one chunk at a time, so give `factor()` all its `levels`, in the order that you want."
      abort_retorch("argument", "The formula cannot be applied to a chunk.", c(error$body[[1L]], hint))
    }
  })
}

spooled_data <- function(given, earlier, session) {
  rows <- training_rows(given, earlier)
  blueprint <- rows$blueprint
  if (!blueprint$is_kept[["inputs"]] && given$count > nrow(given$data)) refuse_learnt_terms(blueprint$frame, given$data)
  split <- chunk_split(given, earlier, session)
  sides <- spooled_sides(given, blueprint, split, session)
  held <- sides$validation %||% validation_rows(given$validation, blueprint, given$weights, session)
  blueprint <- with_training_levels(blueprint, sides)
  blueprint$frame$count <- NULL
  # The few rows stay, to show the columns.
  rows[c("spool", "count", "total", "numbers", "weights")] <- list(sides$training, sides$count, given$total, NULL, NULL)
  seen <- list(share = split$share, draw = split$draw, choice = split$choice, weights = NULL)
  is_as_before <- identical(split$draw, earlier$seen$draw) && identical(split$choice$held, earlier$seen$choice$held)
  list(
    training = rows, validation = held, blueprint = blueprint, seen = c(seen, list(weights_column = given$weights)),
    is_same = FALSE, is_leaking = !is.null(earlier) && !is.null(split) && !is_as_before,
    dropped = sides$dropped + dropped_rows(held), origin = given[intersect(c("call", "formula"), names(given))]
  )
}

# The second pass. `count` is the number of training rows that have weight, and `factors` has their levels.
spooled_sides <- function(given, blueprint, split, session) {
  training <- new_spool(session, given$count, is_mixed = session$is_shuffled)
  validation <- if (!is.null(split)) list(spool = new_spool(session))
  factors <- list()
  counts <- c(training = 0, validation = 0, weighted = 0)
  unseen <- if (blueprint$is_kept[["inputs"]]) "drop" else "error"
  total <- each_coded_piece(given$source, blueprint, "data", given$weights, unseen, function(piece) {
    is_held <- if (is.null(split)) FALSE else split$is_held(piece$numbers)
    if (any(is_held)) {
      add_to_spool(validation$spool, take_rows(piece, which(is_held)))
      piece <- take_rows(piece, which(!is_held))
    }
    add_to_spool(training, piece)
    counted <- if (is.null(piece$weights)) rep(TRUE, length(piece$numbers)) else piece$weights > 0
    for (name in names(piece$factors)) factors[[name]] <<- unique(c(piece$factors[[name]][counted], factors[[name]]))
    counts <<- counts + c(length(piece$numbers), sum(is_held), sum(counted))
  })
  kept <- counts[["training"]] + counts[["validation"]]
  if (total != given$total || kept > given$count) {
    abort_retorch("argument", "`data` gave other rows when it was read again.", same_chunks_hint)
  }
  if (any(counts[c("training", if (!is.null(split)) "validation")] == 0)) abort_empty_side()
  list(
    training = training, validation = validation, count = counts[["weighted"]], dropped = total - kept,
    factors = factors
  )
}

# `is_held()` is asked of all the complete rows in turn. Up to a block's worth, they are split as a data frame's are.
chunk_split <- function(given, earlier, session) {
  validation <- if (identical(given$validation, 0)) earlier_choice(earlier$seen, given$total) else given$validation
  if (is_row_choice(validation)) {
    if (!is.null(validation$trained)) abort_argument("validation", "a share, row numbers or more data, for chunks")
    check_row_choice(validation, given$total)
    choice <- row_choice(validation$held, total = given$total)
    return(list(is_held = function(numbers) numbers %in% choice$held, share = 0, choice = choice))
  }
  if (!is.numeric(validation)) {
    return(NULL)
  }
  draw <- c(count = given$count, share = validation, seed = session$seed)
  # The same rows stay on their side when a fit is trained further.
  if (identical(draw[1:2], earlier$seen$draw[1:2])) draw <- earlier$seen$draw
  marks <- logical()
  drawn <- 0
  is_held <- function(numbers) {
    while (length(marks) < length(numbers)) {
      size <- min(max(given$count - drawn, length(numbers) - length(marks)), 2^20)
      places <- fit_helper("training.data.rows.held_out", size, validation, draw[["seed"]] + drawn / 2^20)
      marks <<- c(marks, replace(logical(size), places, TRUE))
      drawn <<- drawn + size
    }
    on.exit(marks <<- marks[-seq_along(numbers)])
    marks[seq_along(numbers)]
  }
  list(is_held = is_held, share = validation, draw = draw)
}

# Calls `f` on the rows of each piece that has complete ones, and gives the number of all rows.
each_coded_piece <- function(source, blueprint, label, weights, unseen, f) {
  frame <- c(blueprint$frame, is_chunk = TRUE)
  columns <- unique(c(frame$predictors, frame$response_columns, weights))
  code <- function(data, before) {
    given <- list(weights = if (!is.null(weights)) checked_weights(data[[weights]]), is_chunk = TRUE)
    rows <- frame_rows(frame, data, label, given, unseen)
    rows$numbers <- before + rows$numbers
    if (length(rows$numbers)) f(like_training(rows, blueprint$targets))
  }
  each_piece(source, columns, label, code, width = max(frame$width, length(columns)))
}

new_spool <- function(session, count = 0, is_mixed = FALSE) {
  fit_helper("training.data.rows.new_spool", session$scope, tempdir(), count, if (is_mixed) session$seed)
}

add_to_spool <- function(spool, rows) {
  if (length(rows$numbers)) {
    fit_helper("training.data.rows.add_to_spool", spool, unname(rows$inputs), rows$outcomes, rows$weights, rows$offset)
  }
}

# Validation data in chunks.
spooled_rows <- function(x, blueprint, weights_column, session) {
  if (!has_own_outcome(blueprint$frame) || !is.null(blueprint$recipe) || has_survival(blueprint)) {
    abort_argument("validation", "data in memory, unless the fit has a formula and is no Cox model")
  }
  source <- as_source(x, "validation")
  is_weighted <- !is.null(validation_weights(first_chunk(source, "validation"), weights_column))
  rows <- list(spool = new_spool(session), count = 0)
  add <- function(piece) {
    add_to_spool(rows$spool, piece)
    rows$count <<- rows$count + length(piece$numbers)
  }
  total <- each_coded_piece(source, blueprint, "validation", if (is_weighted) weights_column, "error", add)
  if (!rows$count) abort_retorch("missing_value", "Every row of `validation` has NA.")
  c(rows, total = total)
}

# `predicted` is given the fit and each data frame, and its results are joined by row.
predicted_chunks <- function(fit, x, predicted) {
  if (is.null(fit$frame) || isTRUE(fit$mixes_rows)) abort_argument("new_data", "in the form of the training data")
  source <- as_source(x, "new_data")
  columns <- fit$frame$predictors
  if (!is.null(fit$recipe)) {
    first <- first_chunk(source, "new_data")
    check_row_wise(fit$recipe, first)
    columns <- intersect(fit$recipe$var_info$variable, names(first))
  }
  lenient <- fit
  lenient$frame$is_chunk <- TRUE
  results <- list()
  refusal <- NULL
  # That none of a column's values is known is an error only if it is so in every piece.
  add <- function(data, before) {
    strict <- if (!before || !is.null(refusal)) tryCatch(predicted(fit, data), retorch_error_argument = identity)
    refusal <<- if (inherits(strict, "error")) strict
    results[[length(results) + 1L]] <<- (if (is.null(refusal)) strict) %||% predicted(lenient, data)
  }
  each_piece(source, columns, "new_data", add, width = max(fit$frame$width, length(columns)))
  if (!length(results)) add(as_frame(rlang::rep_named(columns, list(logical())), 0L), 0)
  if (!is.null(refusal)) stop(refusal)
  joined_rows(results)
}

joined_rows <- function(pieces) {
  first <- pieces[[1L]]
  if (is.list(first)) {
    return(stats::setNames(lapply(seq_along(first), function(i) joined_rows(lapply(pieces, `[[`, i))), names(first)))
  }
  if (length(dim(first)) < 2L) {
    return(do.call(c, pieces))
  }
  rows <- do.call(rbind, lapply(pieces, function(piece) matrix(piece, nrow(piece))))
  array(rows, c(nrow(rows), dim(first)[-1L]), if (!is.null(dimnames(first))) c(list(NULL), dimnames(first)[-1L]))
}
