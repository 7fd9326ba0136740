# The doctor's probe. It runs Python inside a fresh R, since R's own libraries are a common cause of failure.
arguments <- commandArgs(trailingOnly = TRUE)
settings <- readRDS(arguments[[1]])
for (library in settings$libraries) {
  loaded <- try(dyn.load(library), silent = TRUE)
  # Two copies of OpenMP clash only once both have started, as R's has in a session that has used it.
  if (grepl("/lib(omp|iomp5)[.-][^/]*$", library)) try(.C(getNativeSymbolInfo("omp_get_max_threads", loaded)), TRUE)
}

# Given a libpython and the code to run, it does without reticulate, which takes longer to start than torch.
if (length(arguments) == 3L) {
  dyn.load(arguments[[2]], local = FALSE)
  .C("Py_Initialize")
  .C("PyRun_SimpleString", c(readBin(arguments[[3]], "raw", 1e5), as.raw(0L)))
  quit(status = 1L)
}

if (!is.null(settings$requirements)) {
  # The doctor downloads nothing, not even uv.
  options(download.file.method = "none")
  Sys.setenv(UV_OFFLINE = "1")
  do.call(reticulate::py_require, settings$requirements)
}
start <- function() reticulate::import("sys", convert = FALSE)
sys <- tryCatch(start(), error = identity)
if (inherits(sys, "error") && isTRUE(settings$pypi_would_do)) {
  Sys.unsetenv("UV_TORCH_BACKEND")
  sys <- tryCatch(start(), error = identity)
}

if (inherits(sys, "error")) {
  record <- list(stage = "done", problem = "no_python", detail = conditionMessage(sys))
  jsonlite::write_json(record, settings$record, auto_unbox = TRUE)
} else if (reticulate::py_version() < "3.8") {
  record <- list(stage = "done", problem = "old_python", detail = format(reticulate::py_version()))
  jsonlite::write_json(record, settings$record, auto_unbox = TRUE)
} else {
  sys$path$insert(0L, settings$helper)
  reticulate::import("retorch.doctor.probe")$main(settings$challenge, settings$record)
}
