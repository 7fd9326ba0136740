# The levels of a data set that a function gives batch by batch.

# A function that gives the parts of some of the `count` rows, coded in the same way whichever rows those are.
batch_reader <- function(batch, count) {
  # A promise would keep the frame that the data set is made in.
  list(batch, count)
  first <- NULL
  function(rows) {
    parts <- split_parts(list(batch(rows)))
    if (is.null(first)) {
      known <- Map(coding_of, parts, rlang::names2(parts))
      places <- which(vapply(parts, is_text_part, TRUE))
      if (length(places)) known[places] <- Map(`[[<-`, known[places], "levels", text_levels(batch, count, places))
      first <<- known
    }
    if (length(parts) != length(first)) abort_retorch("argument", "The number of parts differs between batches.")
    if (rlang::is_named(first) && !anyDuplicated(names(first)) && setequal(names(parts), names(first))) {
      parts <- parts[names(first)]
    }
    labels <- ifelse(nzchar(rlang::names2(parts)), names(parts), paste("part", seq_along(parts)))
    Map(like_first_batch, parts, first, labels)
  }
}

# For each of the parts at `places`.
text_levels <- function(batch, count, places) {
  withr::local_preserve_seed()
  values <- vector("list", length(places))
  for (start in seq(1L, count, 256L)) {
    parts <- split_parts(list(batch(start:min(start + 255L, count))))[places]
    values <- Map(function(seen, part) union(seen, as.character(plain_column(part))), values, parts)
  }
  lapply(values, function(text) levels(as_factor(text)))
}

like_first_batch <- function(part, coding, name) {
  if (is_text_part(part)) {
    distinct <- distinct_values(plain_column(part))
    codes <- match_levels(distinct$values, coding$levels, name)
    if (!anyNA(codes)) part <- typed_factor(codes[distinct$rows], coding)
  }
  # Each worker of a DataLoader has its own first batch, so one that lacks a level cannot be let pass.
  if (is_text_part(part) || !identical(as.character(attr(part, "levels", TRUE)), coding$levels)) {
    hint <- "Give it as text, or give `factor()` the same `levels` in every batch."
    abort_retorch("argument", sprintf("The levels of `%s` differ between batches.", name), hint, column = name)
  }
  if (is.matrix(part) || is.data.frame(part)) like_columns(part, coding$columns, name) else part
}

# `rows` has a `stream`. If that is from pt_dataset(), its inputs get the codes that their levels have in `codings`.
with_stream_levels <- function(rows, codings) {
  if (!inherits(rows$stream, "retorch.training.data.datasets.FromR") || length(rows$codings) != length(codings)) {
    return(rows)
  }
  all <- record_names(fit_helper("training.data.rows.unpack", rows$stream)$codings)
  places <- if (length(all) > length(codings)) seq_along(all)[-outcome_place(all)] else seq_along(all)
  order <- unlist(in_order(stats::setNames(as.list(seq_along(places)), all[places]), record_names(codings)))
  rows$codings <- rows$codings[order]
  for (i in seq_along(codings)) {
    own <- as.character(unlist(rows$codings[[i]]$levels))
    wanted <- as.character(unlist(codings[[i]]$levels))
    if (!length(own) || !length(wanted) || identical(own, wanted)) next
    name <- if (nzchar(codings[[i]]$name)) codings[[i]]$name else "x"
    codes <- match_levels(own, wanted, name)
    if (anyNA(codes)) abort_unseen(name, own[is.na(codes)], wanted, "Leave those rows out of the data set.")
    rows$stream <- fit_helper("training.data.datasets.recoded", rows$stream, places[[order[[i]]]] - 1L, I(codes - 1L))
    rows$codings[[i]]$levels <- codings[[i]]$levels
  }
  rows
}
