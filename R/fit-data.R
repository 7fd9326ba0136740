# The data of pt_fit() as data sets. `frame` is what predict() needs to treat a data frame the same way.
fit_data <- function(x, y, data, validation, is_double, call) {
  is_share <- is.numeric(validation) && length(validation) == 1L
  if (is_share && !isTRUE(validation >= 0 && validation < 1)) abort_argument("validation", "a share below 1", call)
  share <- if (is_share && validation > 0) as.double(validation)
  more <- if (!is_share) validation
  if (inherits(x, "formula") && is.null(data)) {
    return(frame_data(x, y, more, share, call))
  }
  if (!is.null(data) && (!inherits(x, "formula") || !is.null(y))) {
    abort_argument("data", "given with a formula alone", call)
  }
  if (inherits(x, "formula")) {
    return(frame_data(x, data, more, share, call))
  }
  if (is.data.frame(x) && !is.null(y)) {
    joined <- with_outcome(x, y, call)
    if (!is.null(more)) more <- with_outcome(validation_pair(more, call)[[1L]], more[[2L]], call)$data
    return(frame_data(joined$formula, joined$data, more, share, call))
  }
  training <- pair_data(x, y, is_double, call)
  if (!is.null(more) && !is_dataset(more)) {
    more <- pair_data(
      validation_pair(more, call)[[1L]], like_outcome(more[[2L]], training$levels, call), is_double, call
    )$data
  }
  list(training = training$data, validation = share %||% more, dropped = training$dropped)
}

validation_pair <- function(validation, call) {
  if (!is_collection(validation) || length(validation) != 2L) {
    abort_argument("validation", "a share, `list(x, y)`, a data set or a DataLoader", call)
  }
  validation
}

pair_data <- function(x, y, is_double, call) {
  if (is_dataset(x)) {
    if (!is.null(y)) abort_argument("y", "left out, since the data set holds the outcome", call)
    return(list(data = x, dropped = 0L))
  }
  if (is.data.frame(y) && length(y) == 1L) y <- y[[1L]]
  if (is.character(y)) y <- as_factor(y)
  if (is.logical(y) && !is.array(y)) y <- factor(y, c(FALSE, TRUE))
  parts <- c(if (is_collection(x)) plain_list(x) else list(x), if (!is.null(y)) list(y = y))
  # Python drops the rows with NA in doubles. It cannot hold the others.
  gaps <- Filter(function(part) is.atomic(part) && !is.double(part) && anyNA(part), parts)
  is_kept <- TRUE
  if (length(gaps) && length(unique(vapply(parts, NROW, 0))) == 1L) {
    is_kept <- Reduce(`&`, lapply(gaps, function(part) rowSums(matrix(is.na(part), NROW(part))) == 0))
    parts <- lapply(parts, some_rows, which(is_kept))
  }
  list(
    data = array_dataset(parts, is_double, call), dropped = sum(!is_kept), is_kept = is_kept, levels = attr(y, "levels")
  )
}

some_rows <- function(x, rows) {
  if (length(dim(x)) < 2L) x[rows] else do.call(`[`, c(list(x, rows), rep(TRUE, length(dim(x)) - 1L), drop = FALSE))
}

# Coded as the training outcome is.
like_outcome <- function(y, levels, call) {
  if (is.null(levels) || reticulate::is_py_object(y)) y else with_levels(y, levels, "y", call)
}

with_outcome <- function(x, y, call) {
  y <- plain_values(y, call)
  if (NROW(y) != NROW(x)) {
    abort_retorch("shape", sprintf("`y` has %d rows, but `x` has %d.", NROW(y), NROW(x)), call = call)
  }
  outcomes <- as.list(as.data.frame(y))
  names(outcomes) <- paste0(".y", seq_along(outcomes))
  list(
    formula = stats::reformulate(".", str2lang(paste(names(outcomes), collapse = "+"))),
    data = list2DF(c(as.list(as.data.frame(x)), outcomes))
  )
}

frame_data <- function(formula, data, more, share, call) {
  check_installed("hardhat", "train on a data frame", call)
  if (!is.data.frame(data)) abort_argument("data", "a data frame", call)
  if (!is.null(more) && !is.data.frame(more)) abort_argument("validation", "a share or a data frame", call)
  molded <- mold_frame(formula, data, call)
  as_dataset <- function(rows) array_dataset(list(rows$predictors, y = rows$outcome), TRUE, call)
  held_out <- if (!is.null(more)) forge_frame(molded$frame, more, call, outcomes = TRUE)
  list(
    training = as_dataset(molded), validation = if (is.null(more)) share else as_dataset(held_out),
    dropped = sum(!molded$is_complete, !(held_out$is_complete %||% TRUE)), frame = molded$frame
  )
}
