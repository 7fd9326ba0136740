# Checks pt_fit()'s settings, and writes the records that inst/python/retorch/training/config.py defines.

checked_settings <- function(settings) {
  for (name in c("epochs", "batch_size", "accumulate")) check_count(settings[[name]], name = name)
  for (name in c("shuffle", "verbose", "compile")) check_flag(settings[[name]], name)
  for (name in c("lr", "clip")) if (!is.null(settings[[name]])) check_positive(settings[[name]], Inf, name)
  if (!is.null(settings$patience)) check_count(settings$patience, name = "patience")
  if (!is.null(settings$standardise) && !rlang::is_bool(settings$standardise)) {
    if (!rlang::is_string(settings$standardise, c("predictors", "outcome"))) {
      abort_argument("standardise", "TRUE, FALSE, \"predictors\" or \"outcome\"", settings$standardise)
    }
  }
  loss <- checked_loss(settings$loss %||% if (!is.null(settings$quantiles)) "quantile")
  settings[c("callbacks", "loss", "metrics", "precision", "class_weights", "quantiles", "monitor")] <- list(
    checked_callbacks(settings$callbacks), loss, named_metrics(settings$metrics), precision_name(settings$precision),
    checked_class_weights(settings$class_weights), checked_quantiles(settings$quantiles, loss),
    checked_monitor(settings$monitor)
  )
  settings
}

checked_loss <- function(loss) {
  if (is.character(loss) && rlang::is_named(loss)) loss <- as.list(loss)
  if (is_collection(loss)) {
    if (!rlang::is_named(loss)) abort_argument("loss", "one loss, or a list of them that is named by outcome")
    return(lapply(loss, checked_loss))
  }
  if (inherits(loss, "retorch_module_class")) loss() else loss
}

checked_quantiles <- function(quantiles, loss) {
  if (is.null(quantiles)) {
    return(NULL)
  }
  if (!is.numeric(quantiles) || !length(quantiles) || !isTRUE(all(quantiles > 0 & quantiles < 1))) {
    abort_argument("quantiles", "numbers between 0 and 1", quantiles)
  }
  if (!"quantile" %in% tolower(Filter(is.character, as.list(c(loss))))) {
    abort_argument("loss", "\"quantile\", or left out, when `quantiles` is given")
  }
  sort(unique(as.double(quantiles)))
}

# The `column`, and its `mode` if that is given.
checked_monitor <- function(monitor) {
  if (is.null(monitor)) {
    return(NULL)
  }
  check_text(monitor)
  if (is.null(names(monitor))) {
    return(list(column = monitor))
  }
  check_choice(unname(monitor), c("min", "max"), "monitor")
  list(column = names(monitor), mode = unname(monitor))
}

named_metrics <- function(metrics) {
  metrics <- if (is.function(metrics)) list(metric = metrics) else as.list(metrics)
  labels <- rlang::names2(metrics)
  is_own_name <- labels == "" & vapply(metrics, rlang::is_string, TRUE)
  stats::setNames(metrics, replace(labels, is_own_name, unlist(metrics[is_own_name])))
}

precision_name <- function(precision) {
  if (is.null(precision)) {
    return(NULL)
  }
  known <- c("float32", "float64", "bfloat16", "float16", "mixed")
  known <- c(rlang::set_names(known), fp32 = "float32", double = "float64", bf16 = "bfloat16", fp16 = "float16")
  name <- sub("^torch[.]", "", tolower(as.character(precision)))
  if (!rlang::is_string(name, names(known))) check_choice(name, known[1:5], "precision")
  known[[name]]
}

what_to_standardise <- function(standardise) {
  c(predictors = standardise %in% c(TRUE, "predictors"), outcome = standardise %in% c(TRUE, "outcome"))
}

config_record <- function(settings, drawn_seed, reporter) {
  losses <- if (is.list(settings$loss)) settings$loss else list(settings$loss)
  own <- Filter(is_r_method, losses)
  takes_weights <- vapply(own, function(loss) "weights" %in% names(formals(loss)), TRUE)
  as_given <- c("loss", "optimizer", "lr", "epochs", "batch_size", "accumulate", "shuffle", "patience", "metrics")
  digests <- loss_digests(settings$loss)
  scheduler <- scheduler_record(settings$scheduler)
  c(settings[c(as_given, "clip", "precision", "device", "compile", "quantiles")], digests, scheduler, list(
    left_out = I(settings$left_out),
    seed = settings$seed %||% drawn_seed, is_seeded = !is.null(settings$seed),
    takes_weights = I(rlang::names2(own)[takes_weights]), class_weights = as.list(settings$class_weights),
    standardise = if (!is.null(settings$standardise)) as.character(settings$standardise),
    monitor = settings$monitor$column, monitor_mode = settings$monitor$mode,
    checkpoint = checkpoint_folder(settings$checkpoint), r_random_state = r_random_state, inform = inform_retorch,
    after_epoch = reporter$after_epoch, after_batch = reporter$after_batch, progress = reporter$progress,
    page = reporter$page
  ))
}

# A record from Python as a plain list, whose vectors are plain too.
as_record <- function(x) {
  if (is_collection(x)) lapply(plain_list(x), as_record) else if (inherits(x, "AsIs")) unclass(x) else x
}

checkpoint_folder <- function(checkpoint) {
  if (!is.null(checkpoint)) {
    check_text(checkpoint)
    dir.create(checkpoint, recursive = TRUE, showWarnings = FALSE)
    dirname(writable_file(file.path(checkpoint, "checkpoint.pt"), user_call(), is_only_maybe_written = TRUE))
  }
}

# R's own random numbers, which a module or a data set written in R may draw. As text, since they may hold an NA.
r_random_state <- function(state = NULL) {
  if (!is.null(state) && nzchar(state)) put_back_seed(scan(text = state, what = 0L, quiet = TRUE))
  paste(sprintf("%d", get0(".Random.seed", globalenv())), collapse = " ")
}
