# A recipe as the data of a fit. It learns from the training rows alone, and what it makes of the data goes the way
# of any data frame.

is_recipe <- function(x) inherits(x, "recipe")

given_recipe <- function(recipe, y, data, earlier) {
  if (isTRUE(earlier$is_fit)) {
    hint <- "A fit keeps its own preprocessing. Train it further with `pt_fit(fit, data = )`, or start a new fit."
    abort_argument("x", "the data, and not a recipe", hints = hint)
  }
  if (!is.null(y) && !is.null(data)) abort_argument("y", "left out, since the recipe names the outcome")
  data <- data %||% y
  hint <- if (is_in_chunks(data)) "For chunks, give a formula and a function that bakes each with a prepped recipe."
  if (!is.data.frame(data)) abort_argument("data", "a data frame", data, as.character(hint))
  new_given("recipe", recipe = recipe, data = data)
}

# The split comes first, so rows are known by the data as it was given. The steps still run on all the rows together,
# since a lag or a window reads its neighbours.
#' @export
fit_data.retorch_given_recipe <- function(given, earlier, session) {
  recipe <- loaded_recipe(given$recipe)
  data <- recipe_columns(recipe, given$data, "data", has_outcome = TRUE)
  weights <- read_weights(given$weights, given$data)
  rows <- with_weights(list(numbers = seq_len(nrow(data)), total = nrow(data)), weights$values)
  rows$weights_column <- weights$column
  if (!rows$total) abort_retorch("argument", "`data` has no rows.")
  rows$blueprint$targets <- lapply(data, function(column) list(is_survival = inherits(column, "Surv")))
  split <- split_of(rows, given, earlier, session, raw_keys(data[setdiff(names(data), weights$column)]), "given")
  training <- if (is.null(split$places)) rows$numbers else rows$numbers[split$trained]
  if (!is_prepped(recipe)) {
    recipe <- within_recipe(prepped_on(recipe, data, training), "data")
  } else if (length(split$places) && length(recipe$steps) && !isTRUE(earlier$is_fit) && session$is_main) {
    inform_retorch("The recipe is prepped, so it may have seen the validation rows. To avoid that, give it unprepped.")
  }
  if (!isTRUE(earlier$is_fit)) recipe <- kept_recipe(recipe)
  roles <- recipe_roles(recipe, weights$column)
  baked <- function(numbers, use) {
    made <- only_rows(run_steps(recipe, data, use, "data", numbers), numbers)
    list(data = as_frame(pick_columns(made$data, unlist(roles), "data"), nrow(made$data)), from = made$from)
  }
  parts <- c(list(baked(training, "training")), if (length(split$places)) list(baked(split$places, "validation")))
  from <- unlist(lapply(parts, `[[`, "from"))
  if (anyNA(from) && !is.null(split$weights)) {
    abort_retorch("argument", "The recipe makes new rows, which have no weight.", "Leave out that step or the weights.")
  }
  outcome <- code_sum(lapply(roles$outcomes, as.name))
  plain <- list(
    formula = if (!isTRUE(earlier$is_fit)) rlang::new_formula(outcome, quote(.), baseenv()),
    data = do.call(rbind, lapply(parts, `[[`, "data")), weights = split$weights[from], mlp = given$mlp
  )
  rows <- training_rows(plain, earlier)
  rows$blueprint$recipe <- recipe
  rows$weights_column <- weights$column
  split$weights <- rows$weights
  if (length(split$places)) {
    split$places <- which(rows$numbers > length(parts[[1L]]$from))
    split$trained <- -split$places
    if (length(split$places) %in% c(0L, length(rows$numbers))) abort_empty_side()
  }
  dropped <- rows$total - length(rows$numbers)
  rows[c("numbers", "total")] <- list(from[rows$numbers], nrow(data))
  prepared_data(rows, split, given, session, dropped)
}

is_prepped <- function(recipe) !is.null(recipe$last_term_info) && recipes::fully_trained(recipe)

# In a new process nothing has loaded the methods of the steps.
loaded_recipe <- function(recipe) {
  for (package in c("recipes", attr(recipe, "packages"))) check_installed(package, "apply the recipe")
  recipe
}

recipe_roles <- function(recipe, weights_column = NULL) {
  having <- function(role) unique(recipe$term_info$variable[recipe$term_info$role %in% role])
  roles <- list(outcomes = having("outcome"), predictors = setdiff(having("predictor"), weights_column))
  if (!length(roles$predictors)) abort_argument("x", "a recipe with a predictor, as in `recipe(y ~ ., data)`")
  roles
}

# The columns that the recipe was written for, as the tibble that its steps expect.
recipe_columns <- function(recipe, data, label, has_outcome) {
  info <- recipe$var_info
  needed <- info$variable[info$role %in% c("predictor", if (has_outcome) "outcome")]
  absent <- setdiff(needed, names(data))
  if (length(absent)) pick_columns(data, absent, label)
  columns <- as_frame(.subset(data, intersect(info$variable, names(data))), nrow(data))
  as_tidy_table(with_recipe_levels(columns, recipe), nrow(data))
}

within_recipe <- function(code, label) within_formula(code, sprintf("The recipe cannot be applied to `%s`.", label))

# As frame_rows(), with the numbers that the rows have in `data`.
recipe_rows <- function(recipe, frame, data, label, given = list(), unseen = "error") {
  use <- if (label == "new_data") "prediction" else "validation"
  columns <- recipe_columns(loaded_recipe(recipe), data, label, has_outcome = use != "prediction")
  if (!nrow(data) && use == "prediction") {
    return(no_rows(list(total = 0L), frame))
  }
  made <- run_steps(recipe, columns, use, label)
  if (!all(frame$predictors %in% names(made$data))) recipe_columns(recipe, data, label, has_outcome = TRUE)
  if (use == "validation" || !is.null(frame$mlp)) check_past(recipe, columns, made, frame$predictors, label)
  given$weights <- given$weights[made$from]
  rows <- frame_rows(frame, made$data, label, given, unseen)
  rows[c("numbers", "total")] <- list(made$from[rows$numbers], nrow(data))
  rows
}

# pt_mlp() would take a lag that reaches before the first row for a missing value.
check_past <- function(recipe, data, made, predictors, label) {
  lags <- lacking_past(recipe, data, made, intersect(predictors, names(made$data)))
  if (length(lags) && label == "validation") {
    text <- "The first rows of `validation` have no past for %s. Give all the rows, and the held-out ones by number."
    inform_retorch(sprintf(text, quoted(lags, "`")))
  } else if (length(empty <- Filter(function(name) all(is.na(made$data[[name]])), lags))) {
    message <- sprintf("No row of `%s` has enough rows before it for %s.", label, quoted(empty, "`"))
    abort_retorch("argument", message, "Give the earlier rows too.", column = empty)
  }
}

# Without the training data, and without the frames in which the steps were written.
kept_recipe <- function(recipe) {
  columns <- unique(c(recipe$var_info$variable, recipe$last_term_info$variable))
  detached <- function(x) {
    if (inherits(x, "formula")) {
      environment(x) <- self_contained(list(`attributes<-`(x, NULL)), columns, environment(x))
    } else if (typeof(x) == "closure" && !isNamespace(environment(x))) {
      x <- do.call(unflatten, flatten(x, user_call()))
    } else if (typeof(x) == "list" && !is.data.frame(x)) {
      x <- `attributes<-`(lapply(unclass(x), detached), attributes(x))
    }
    x
  }
  recipe[c("steps", "template", "retained")] <- list(detached(recipe$steps), recipe$template[0L, ], FALSE)
  structure(recipe, packages = recipes::required_pkgs(recipe))
}

# As row_keys(), for columns of any kind. A label counts by its text, since its code depends on the other rows.
raw_keys <- function(data) {
  numbered <- function(column) {
    values <- unclass(plain_column(column))
    if (!is.factor(column) && (is.numeric(values) || is.logical(values))) {
      return(matrix(as.double(values), nrow(data)))
    }
    text <- as_utf8(if (is.null(dim(column))) as.character(column) else apply(column, 1L, toString))
    labels <- unique(text)
    strtoi(substr(vapply(lapply(labels, charToRaw), rlang::hash, ""), 1L, 6L), 16L)[match(text, labels)] + 0
  }
  row_keys(list(inputs = list(do.call(cbind, unname(lapply(data, numbered))))))
}
