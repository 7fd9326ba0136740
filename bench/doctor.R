# The time of a report against that of `import torch`, each in a fresh process.
python <- reticulate::py_exe()
timed_import <- "import time; start = time.perf_counter(); import torch; print(time.perf_counter() - start)"
runs <- replicate(5, c(
  import = as.double(processx::run(python, c("-c", timed_import))$stdout),
  doctor = callr::r(function() {
    library(retorch)
    seconds <- system.time(report <- pt_doctor())[["elapsed"]]
    stopifnot(report$healthy)
    seconds
  })
))
seconds <- apply(runs, 1, stats::median)
cat(sprintf(
  "import torch %.2f s, pt_doctor() %.2f s, ratio %.2f\n", seconds[[1]], seconds[[2]], seconds[[2]] / seconds[[1]]
))
