# Holds rows out for validation, and knows the same rows again when a fit is trained further.

# A share, a choice of rows, more data, or NULL.
checked_validation <- function(validation, given) {
  if (inherits(validation, c("rset", "rsplit", "three_way_split"))) {
    return(from_rsample(validation, given))
  }
  if (!is.atomic(validation) || is.null(validation)) {
    return(validation)
  }
  if (is.numeric(validation) && length(validation) == 1L) {
    hint <- "For the last rows, give their numbers, as in `validation = 81:100`."
    is_share <- isTRUE(validation >= 0 & validation < 1)
    if (!is_share) abort_argument("validation", "a share below 1, several row numbers, or more data", validation, hint)
    return(if (validation > 0) as.double(validation))
  }
  if (is.logical(validation) && length(validation) > 1L && !anyNA(validation)) {
    return(row_choice(which(validation), total = length(validation)))
  }
  if (!rlang::is_integerish(validation, finite = TRUE) || is.factor(validation) || NCOL(validation) > 1L ||
        any(validation < 1)) {
    abort_argument("validation", "a share below 1, row numbers from 1, or more data", validation)
  }
  row_choice(as.vector(validation))
}

# The numbers of the rows that are `held` out, and of those that are `trained` on if they are not all the others.
row_choice <- function(held, trained = NULL, total = NULL) {
  structure(list(held = held, trained = trained, total = total), class = "retorch_row_choice")
}

is_row_choice <- function(x) inherits(x, "retorch_row_choice")

# The data may be all that was split, or the split's training rows alone.
from_rsample <- function(split, given) {
  check_installed("rsample", "read a split")
  if (inherits(split, "rset")) {
    hint <- "Give one of its `$splits`, or use tune's `fit_resamples()`."
    if (nrow(split) != 1L) abort_argument("validation", "one split, and not several", hints = hint)
    split <- split$splits[[1L]]
  }
  is_three_way <- inherits(split, "three_way_split")
  trained <- if (is_three_way) split$train_id else split$in_id
  held <- if (is_three_way) split$val_id else rsample::complement(split)
  is_training_part <- is.data.frame(given$data) && nrow(given$data) == length(trained) &&
    !identical(as.list(given$data), as.list(split$data)) &&
    (length(trained) != nrow(split$data) || identical(as.list(given$data), as.list(split$data[trained, ])))
  if (is_training_part && is.null(given$source)) split$data[held, ] else row_choice(held, trained, nrow(split$data))
}

check_row_choice <- function(choice, total) {
  if (!is.null(choice$total) && choice$total != total) {
    message <- sprintf("`validation` is for %s, but the data has %.0f.", count_of(choice$total, "row"), total)
    abort_retorch("shape", message, "Give the data that it was made from.")
  }
  if (any(choice$held > total)) {
    message <- sprintf("`validation` names row %.0f, but the data has %s.", max(choice$held), count_of(total, "row"))
    abort_retorch("argument", message, argument = "validation")
  }
}

# Rows in chunks are known only by their numbers, which hold for data of the same length.
earlier_choice <- function(seen, total) {
  if (isTRUE(seen$choice$total == total)) {
    return(seen$choice)
  }
  inform_retorch("The fit's `validation` rows are not known in this data, so none are held out unless you give them.")
  NULL
}

abort_empty_side <- function() {
  message <- "No complete row is left on one side of the split for `validation`."
  abort_retorch("argument", message, argument = "validation")
}

# The `places` of the rows to hold out and of those to be `trained` on, the `weights` of all, and how they relate to the
# earlier fit's. `keys` is a promise, and can be matched only with keys that are `keyed_by` the same.
split_of <- function(rows, given, earlier, session, keys, keyed_by = NULL) {
  choice <- if (is_row_choice(given$validation)) given$validation
  if (identical(given$validation, 0) && is.null(earlier$seen$keys)) choice <- earlier_choice(earlier$seen, rows$total)
  # Rows that were chosen stay held out in further training, and no share of new rows joins them.
  share <- if (is.numeric(given$validation)) given$validation else if (!is.null(choice)) 0
  if (!is.null(share) && is.null(rows$numbers)) {
    abort_retorch("argument", "Rows cannot be held out of a DataLoader.", "Give `validation` one of its own.")
  }
  if (!is.null(earlier$seen$keys) && !identical(keyed_by, earlier$seen$keyed_by)) earlier$seen$keys <- NULL
  keys <- if (is_worth_knowing(rows, share, earlier)) keys
  before <- match(keys, earlier$seen$keys)
  weights <- if (isTRUE(given$reuses_weights)) earlier_weights(earlier$seen, before) else rows[["weights"]]
  if (is.null(choice)) {
    places <- if (!is.null(share)) validation_places(rows, share, session$seed, before, earlier$seen)
  } else {
    check_row_choice(choice, rows$total)
    places <- which(rows$numbers %in% choice$held)
  }
  trained <- if (is.null(choice$trained)) -as.integer(places) else stats::na.omit(match(choice$trained, rows$numbers))
  if (!is.null(choice) && !(length(places) && length(rows$numbers[trained]))) abort_empty_side()
  # What a later fit needs in order to treat the same rows in the same way.
  seen <- list(
    keys = keys, share = share, held = places, weights_column = rows$weights_column,
    weights = if (is.null(rows$weights_column)) weights, keyed_by = keyed_by,
    choice = if (!is.null(places) && share == 0) row_choice(choice$held %||% rows$numbers[places], total = rows$total)
  )
  list(
    places = places, trained = trained, weights = weights, seen = seen,
    is_same = length(keys) > 0L && length(keys) == length(earlier$seen$keys) && !anyNA(before),
    is_leaking = !is.null(earlier) && !is.null(places) &&
      (is.null(earlier$seen$keys) || !all(before[places] %in% c(NA, earlier$seen$held)))
  )
}

draw_validation <- function(rows, share, seed) {
  if (length(rows$numbers) < 2L) abort_retorch("argument", "One row cannot be split for `validation`.")
  as.integer(fit_helper("training.data.rows.held_out", length(rows$numbers), share, seed))
}

# It costs a pass over the data. A Cox model needs it for the reference of its predictions.
is_worth_knowing <- function(rows, share, earlier) {
  !is.null(c(share, rows$weights)) || !is.null(earlier$seen$keys) || has_survival(rows$blueprint)
}

has_survival <- function(blueprint) any(vapply(blueprint$targets, function(target) isTRUE(target$is_survival), TRUE))

# A number for each row. Those of a data set that is not in memory are known only by their place and their count.
row_keys <- function(rows) {
  if (is.null(rows$stream)) {
    as.vector(fit_helper("training.data.rows.fingerprints", unname(c(rows$inputs, rows$outcomes))))
  } else if (!is.null(rows$numbers)) {
    rows$numbers + 2^26 * rows$total
  }
}

# Rows that the earlier fit had stay on their side, or it would be validated on what it was trained on.
# `before` is the place of each row in that fit's data, or NA.
validation_places <- function(rows, share, seed, before, seen) {
  is_new <- is.na(before)
  if (identical(share, seen$share) && !all(is_new)) {
    added <- round(sum(is_new) * share)
    drawn <- if (added %in% c(0, sum(is_new))) {
      seq_len(added)
    } else {
      fit_helper("training.data.rows.held_out", sum(is_new), share, seed)
    }
    places <- sort(c(which(before %in% seen$held), which(is_new)[drawn]))
    if (length(places) %in% seq_len(length(before) - 1L)) {
      return(places)
    }
  }
  if (share > 0) draw_validation(rows, share, seed)
}

# Notes the levels that the split, or weights of 0, left without training rows.
with_training_levels <- function(blueprint, rows) {
  counts <- if (is.null(rows$weights)) TRUE else rows$weights > 0
  if (is.null(blueprint$frame)) {
    for (i in which(vapply(rows$inputs, is.factor, TRUE))) {
      coding <- blueprint$codings[[i]]
      absent <- with_untrained(coding["levels"], rows$inputs[[i]][counts])$untrained
      if (blueprint$is_kept[["inputs"]]) absent <- intersect(coding$untrained, absent)
      blueprint$codings[[i]]$untrained <- absent
    }
  } else if (!blueprint$is_kept[["inputs"]]) {
    for (part in c("types", "term_types")) {
      names <- intersect(names(blueprint$frame[[part]]), names(rows$factors))
      columns <- lapply(rows$factors[names], `[`, counts)
      if (length(names)) blueprint$frame[[part]][names] <- Map(with_untrained, blueprint$frame[[part]][names], columns)
    }
  }
  blueprint
}
