# A cache without a record, in which each reference carries a bundle (see revive()). Such a chunk runs again, unless
# knitr has loaded it before retorch was there to object.

bundle_mark <- ".retorch_random_state"

adopt_bundles <- function() {
  envir <- knitr::knit_global()
  if (!exists(bundle_mark, envir, inherits = FALSE)) {
    return()
  }
  random_state <- envir[[bundle_mark]]
  rlang::env_unbind(envir, bundle_mark)
  # This may start Python, and so come here again.
  revive(references_of(mget(check_bundles(envir), envir)))
  helper("caching.context.restore", random_state, call = NULL)
}

# A bundle has no changes to earlier objects, so a chunk that could reach one without storing it is refused.
# Gives the names of the variables that the chunks so far have stored.
check_bundles <- function(envir) {
  chunks <- knitr::knit_code$get()
  # In inline code, the place in the document is not known.
  current <- if (!is.null(block_frame())) knitr::opts_current$get("label")
  earlier <- names(chunks)[cumsum(names(chunks) %in% current) == 0L]
  files <- NULL
  loaded <- character()
  for (label in earlier) {
    path <- attr(chunks[[label]], "chunk_opts")$cache.path %||% knitr::opts_chunk$get("cache.path")
    file <- in_output_folder(normalizePath(earlier_cache_file(list(cache.path = path, label = label))))
    stored <- if (length(file) == 1L) names(cached_variables(file))
    if (!bundle_mark %in% stored) next
    files <- c(files, file)
    survey <- new_survey(envir)
    survey$names <- paste(1L, setdiff(names(envir), setdiff(loaded, stored)))
    follow_code(survey, as_function(code_of(list(code = chunks[[label]]))))
    if (length(survey$references)) {
      unlink(cache_parts(files))
      abort_stale_cache(label)
    }
    loaded <- union(loaded, intersect(stored, names(envir)))
  }
  loaded
}

# A chunk's code runs in the folder of the document, and the cache's path starts from another.
in_output_folder <- function(code) withr::with_dir(knitr::opts_knit$get("output.dir") %||% ".", code)
