# Holds rows out for validation, and knows the same rows again when a fit is trained further.

draw_validation <- function(rows, share, seed) {
  if (is.null(rows$numbers)) {
    abort_retorch("argument", "Rows cannot be held out of a DataLoader.", "Give `validation` one of its own.")
  }
  if (length(rows$numbers) < 2L) abort_retorch("argument", "One row cannot be split for `validation`.")
  as.integer(training("rows.held_out", length(rows$numbers), share, seed))
}

# It costs a pass over the data. A Cox model needs it for the reference of its predictions.
is_worth_knowing <- function(rows, share, earlier) {
  is_survival <- vapply(rows$blueprint$targets, function(target) isTRUE(target$is_survival), TRUE)
  !is.null(c(share, rows$weights, earlier$seen$digest)) || any(is_survival)
}

# A `digest` by which the same rows are known again in any order, and the `order` in which it took them.
identify_rows <- function(rows) {
  if (!is.null(rows$stream)) {
    return(list(digest = format(rows$total), order = seq_along(rows$numbers)))
  }
  found <- training("rows.fingerprint", unname(c(rows$inputs, rows$outcomes)))
  list(digest = found[[1L]], order = as.integer(found[[2L]]))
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
