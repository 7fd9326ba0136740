# One rank of pt_launch(). It runs the user's script, and leaves an error where the launcher will find it.
local({
  job <- readRDS(Sys.getenv("RETORCH_JOB"))
  rank <- as.integer(Sys.getenv("RANK"))
  record <- function(error) {
    failure <- list(rank = rank, time = Sys.time(), message = conditionMessage(error))
    failure$class <- class(error)
    saveRDS(failure, file.path(job$folder, paste0("failure-", failure$rank, ".rds")))
  }
  confine <- function() {
    helper <- system.file("python", package = "retorch")
    reticulate::import_from_path("retorch.training.distributed.loopback", helper)$confine_stores()
  }
  # The script decides when Python starts, and which.
  is_running <- isNamespaceLoaded("reticulate") && reticulate::py_available()
  if (is_running) confine() else setHook("reticulate.onPyInit", confine)
  withCallingHandlers(source(job$script, print.eval = TRUE), error = record)
  # Python is never shut down under R, and the threads of a live process group would abort the exit.
  if (reticulate::py_available() && isNamespaceLoaded("retorch")) {
    retorch::pt_import("retorch.training.distributed.world")$leave()
  }
  invisible()
})
