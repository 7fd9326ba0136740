# Runs the R tests against the installed package, and ends with one line of counts.
# An optional argument is a pattern for the test files. TESTTHAT_CPUS sets the number of processes, each of which starts
# Python once and then takes file after file.
workers <- Sys.getenv("TESTTHAT_CPUS", min(length(parallel::mcaffinity()) |> max(2L), 8L))

run <- function(filter, device) {
  callr::r(
    function(filter) {
      results <- as.data.frame(testthat::test_dir(
        "tests/testthat",
        filter = filter, package = "retorch", load_package = "installed", reporter = "check", stop_on_failure = FALSE
      ))
      failed <- results$failed > 0 | results$error | results$warning > 0
      c(passed = sum(!failed & !results$skipped), failed = sum(failed), skipped = sum(!failed & results$skipped))
    },
    list(filter),
    env = c(
      RETORCH_TEST_DEVICE = device, NOT_CRAN = "true", TESTTHAT_PARALLEL = "true", TESTTHAT_CPUS = workers,
      # Threads that wait for each other on shared cores only spin.
      OMP_NUM_THREADS = "1", OPENBLAS_NUM_THREADS = "1"
    ),
    show = TRUE, stderr = "2>&1"
  )
}

filter <- c(commandArgs(trailingOnly = TRUE), "")[[1]]
counts <- run(filter, device = "")

# The simulated device changes PyTorch for good, so the tests that can use it run again in a process of their own.
device_tests <- sub("^test-(.*)[.]R$", "\\1", dir("tests/testthat", "^test-(on|two)-device"))
device_tests <- grep(filter, device_tests, value = TRUE)
can_simulate <- callr::r(function() {
  retorch::pt_device() == "cpu" &&
    "_setup_privateuseone_for_python_backend" %in%
      reticulate::py_list_attributes(reticulate::import("torch.utils.backend_registration"))
})
if (!can_simulate) {
  cat("\nNo simulated device: there is a real one, or this PyTorch is too old for it.\n")
} else if (length(device_tests)) {
  cat("\nOn the simulated device:\n")
  counts <- counts + run(paste0("^(", paste(device_tests, collapse = "|"), ")$"), device = "sim")
}
cat(sprintf("%d passed, %d failed, %d skipped\n", counts[["passed"]], counts[["failed"]], counts[["skipped"]]))
quit(status = counts[["failed"]] > 0)
