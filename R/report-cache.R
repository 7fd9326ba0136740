# One rule decides whether a chunk that uses Python is taken from knitr's cache: all that it reads must be as it was
# when it ran. Then what it changed is changed again. Otherwise, and where either cannot be told, it runs.
#
# Both are in a record, which is added to the file that knitr has written. Loading that file loads retorch too, even if
# `library()` was in a cached chunk.

record_name <- ".retorch_record"
record_version <- 1L

# An option hook, which runs before knitr looks for the cache.
cache_hook <- function(options) {
  adopt_bundles()
  if (!isTRUE(options$cache > 0) || isFALSE(options$eval) || !tolower(options$engine) %in% c("r", "python")) {
    return(options)
  }
  frame <- if (isTRUE(the$knows_references) || is.null(the$dispatch)) block_frame()
  if (tolower(options$engine) == "python" || is.null(frame)) {
    say_uncached(options, if (is.null(frame)) "retorch cannot follow it" else "knitr keeps no variables of Python's")
    options$cache.rebuild <- TRUE
    return(options)
  }
  chunk <- begin_chunk(options)
  file <- earlier_cache_file(options)
  record <- if (length(file) == 1L) cached_variables(file)[[record_name]]
  replay <- if (!isTRUE(options$cache.rebuild)) replay_of(chunk, record, file)
  if (is.null(replay)) options$cache.rebuild <- TRUE
  after_block(frame, function() {
    options <- cached_options(frame)
    is_served <- !is.null(replay) && basename(cache_file(options)) %in% basename(file)
    rlang::env_unbind(chunk$envir, record_name)
    if (is_served) replay() else write_record(chunk, options)
    FALSE
  })
  options
}

# For a cached chunk during which retorch is loaded, by the chunk's code or by its record.
join_cached_chunk <- function() {
  frame <- block_frame()
  options <- if (!is.null(frame)) cached_options(frame)
  if (is.null(options) || options$engine != "R") {
    return()
  }
  envir <- knitr::knit_global()
  seed <- globalenv()$.Random.seed
  was_running <- reticulate::py_available()
  assigned <- xfun::find_locals(options$code)
  # What these were before the chunk is not known any more.
  overwritten <- intersect(intersect(assigned, names(envir)), names_read(as_function(code_of(options)))$variables)
  begin <- function() `[[<-`(begin_chunk(options, assigned), "r_seed", seed)
  chunk <- if (!is.null(chunk_frame()) && !was_running) begin()
  after_block(frame, function() {
    record <- envir[[record_name]]
    rlang::env_unbind(envir, record_name)
    if (is.null(record)) {
      is_known <- !is.null(chunk) && !length(overwritten)
      write_record(if (is_known) chunk else list(problem = "it loads retorch, and may change what it reads"), options)
      return(FALSE)
    }
    replay <- replay_of(begin(), record, cache_file(options))
    if (!is.null(replay)) {
      replay()
      return(FALSE)
    }
    unlink(cache_parts(cache_file(options)))
    if (length(record$overwritten)) abort_stale_cache(options$label)
    rlang::env_unbind(envir, intersect(assigned, names(envir)))
    set_r_seed(seed)
    TRUE
  })
}

code_of <- function(options) parse(text = options$code, keep.source = FALSE)

# `problem` is an error that came up in the survey.
begin_chunk <- function(options, left_out = NULL) {
  chunk <- list(envir = knitr::knit_global(), label = options$label, r_seed = globalenv()$.Random.seed)
  tryCatch(
    {
      chunk$survey <- survey_inputs(code_of(options), chunk$envir, left_out)
      chunk$code <- rlang::hash(code_of(options))
      chunk$context <- if (!is.null(the$dispatch)) python_context()
      chunk
    },
    error = function(error) c(chunk, problem = reason_of(error))
  )
}

reason_of <- function(error) error[["reason"]] %||% sprintf("it cannot be stored (%s)", conditionMessage(error))

python_context <- function() {
  list(
    settings = helper("caching.context.settings", call = NULL), seed = helper("caching.context.seed", call = NULL),
    streams = unlist(helper("caching.context.streams", call = NULL))
  )
}

# A function that does what the chunk did, or NULL if the chunk has to run.
replay_of <- function(chunk, record, file) {
  if (!is.null(chunk$problem) || (!is.null(record) && !identical(record$version, record_version))) {
    return(NULL)
  }
  # A chunk of plain R is left to knitr.
  if (is.null(record$changes)) {
    is_plain <- if (is.null(record)) !chunk$survey$uses_python else !length(chunk$survey$references)
    return(if (is_plain) function() NULL)
  }
  if (!identical(record$code, chunk$code) || !identical(record$digest, chunk$survey$digest)) {
    return(NULL)
  }
  context <- python_context()
  if (!identical(record$context$settings, context$settings) || !draws_the_same(record, chunk, context)) {
    return(NULL)
  }
  path <- normalizePath(file)
  change <- tryCatch(unpack_changes(chunk$survey, record$changes, path), error = function(error) NULL)
  if (!is.null(change)) {
    function() {
      change()
      helper("caching.context.restore", record$random_state, call = NULL)
      # knitr has put back the state of the first knit.
      if (!record$draws_in_r) set_r_seed(chunk$r_seed)
    }
  }
}

# Only the streams that the chunk draws from count, and only if they have a seed.
draws_the_same <- function(record, chunk, context) {
  if (record$is_self_seeded) {
    return(TRUE)
  }
  others <- knitr::knit_code$get()
  # R does not tell whether its stream was seeded, and neither do Python and NumPy.
  may_be_seeded <- any(grepl("seed|source", unlist(others[names(others) != chunk$label]), ignore.case = TRUE))
  is_seeded <- !is.null(c(record$context$seed, context$seed))
  drawn <- if (is_seeded) record$drawn else if (may_be_seeded) intersect(record$drawn, c("python", "numpy"))
  before <- function(context, first) {
    streams <- context$streams[drawn]
    if (!is_seeded) streams[streams == first[drawn]] <- "as at the start"
    unname(streams)
  }
  identical(record$context$seed, context$seed) &&
    identical(before(record$context, record$first_streams), before(context, the$first_context$streams)) &&
    (!record$draws_in_r || !(may_be_seeded || is_seeded) || identical(record$r_seed, chunk$r_seed))
}

starts_with_seed <- function(options) {
  draws_nothing <- function(code) rlang::is_call(code, c("library", "cat")) && !any(vapply(code, is.call, TRUE))
  first <- Find(Negate(draws_nothing), code_of(options))
  rlang::is_call(first, "pt_seed") && !any(vapply(first[-1L], is.call, TRUE))
}

set_r_seed <- function(seed) {
  rlang::env_bind(globalenv(), .Random.seed = seed %||% rlang::zap())
}

write_record <- function(chunk, options) {
  file <- cache_file(options)
  is_written <- FALSE
  on.exit(if (!is_written) unlink(cache_parts(file)))
  record <- chunk$problem %||% tryCatch(new_record(chunk, options, file), error = reason_of)
  if (is.character(record)) {
    return(say_uncached(options, record))
  }
  stored <- new.env(parent = emptyenv())
  load(file, stored)
  stored[[record_name]] <- c(record, list(version = record_version, namespace = topenv()))
  draft <- withr::local_tempfile(tmpdir = dirname(file))
  save(list = names(stored), envir = stored, file = draft, compress = FALSE)
  is_written <- file.rename(draft, file)
}

new_record <- function(chunk, options, file) {
  survey <- chunk$survey
  assigned <- options$cache.vars %||% xfun::find_locals(options$code)
  variables <- changed_variables(survey, assigned, options)
  before <- chunk$context %||% the$first_context
  after <- if (!is.null(the$dispatch)) python_context()
  if (identical(before, after) && !length(survey$references) && (is.null(after) || !survey$uses_python)) {
    return(list())
  }
  after <- after %||% python_context()
  before <- before %||% after
  if (!identical(before$settings, after$settings)) refuse_cache("it changes a setting of PyTorch's")
  # To set a seed may leave a stream as it was, by chance.
  is_set <- "pt_seed" %in% survey$seeds | ("manual_seed" %in% survey$seeds & names(after$streams) == "cpu")
  drawn <- names(after$streams)[is_set | !after$streams %in% before$streams]
  draws_in_r <- any(c("pt_seed", "set.seed") %in% survey$seeds) || !identical(chunk$r_seed, globalenv()$.Random.seed)
  list(
    code = chunk$code, digest = survey$digest, context = before, first_streams = the$first_context$streams,
    r_seed = chunk$r_seed, drawn = drawn, draws_in_r = draws_in_r, is_self_seeded = starts_with_seed(options),
    overwritten = intersect(paste(1L, setdiff(assigned, survey$left_out)), survey$names),
    random_state = helper("caching.context.pack", as.list(drawn), call = NULL),
    changes = pack_changes(survey, variables, file)
  )
}

say_uncached <- function(options, reason) {
  inform_retorch(sprintf("The chunk `%s` runs at every knit, since %s.", options$label, reason))
}

abort_stale_cache <- function(labels) {
  message <- sprintf("The cache of the chunk `%s` may be out of date, and has been removed.", labels[[1L]])
  abort_retorch("stale", message, "Knit the document again.", call = NULL)
}
