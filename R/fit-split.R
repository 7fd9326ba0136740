# Holds rows out for validation, and knows the same rows again when a fit is trained further.

draw_validation <- function(rows, share, seed) {
  if (is.null(rows$numbers)) {
    abort_retorch("argument", "Rows cannot be held out of a DataLoader.", "Give `validation` one of its own.")
  }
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
  draw_validation(rows, share, seed)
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
