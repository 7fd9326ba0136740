# One rank of pt_launch(). It runs the user's script, and leaves an error where the launcher will find it.
local({
  job <- readRDS(Sys.getenv("RETORCH_JOB"))
  rank <- as.integer(Sys.getenv("RANK"))
  mark_ended <- function(...) file.create(file.path(job$folder, paste0("ended-", rank)))
  record <- function(error) {
    failure <- list(rank = rank, time = Sys.time(), message = conditionMessage(error))
    failure$class <- class(error)
    saveRDS(failure, file.path(job$folder, paste0("failure-", failure$rank, ".rds")))
  }
  # A rank that calls pt_fit() would wait for ever for one that has ended without it.
  wait_for_others <- function() {
    mark_ended()
    repeat {
      joined <- dir(job$folder, "^joined-")
      if (paste0("joined-", rank) %in% joined) break
      if (length(joined)) stop("It ended without calling `pt_fit()`, which every rank must call.", call. = FALSE)
      if (length(dir(job$folder, "^ended-")) == as.integer(Sys.getenv("LOCAL_WORLD_SIZE"))) break
      Sys.sleep(0.05)
    }
  }
  # Also for a rank that leaves by quit().
  reg.finalizer(globalenv(), mark_ended, onexit = TRUE)
  withCallingHandlers(
    {
      source(job$script, print.eval = TRUE)
      wait_for_others()
    },
    error = record
  )
  # Python is never shut down under R, and the threads of a live process group would abort the exit.
  if (reticulate::py_available() && isNamespaceLoaded("retorch")) {
    retorch::pt_import("retorch.training.distributed")$leave()
  }
  invisible()
})
