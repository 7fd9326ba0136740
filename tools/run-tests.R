# Runs the R tests against the installed package, with a line for each file as it ends, and one line of counts.
# An optional argument is a pattern for the test files. TESTTHAT_CPUS sets the number of processes, each of which starts
# Python once and then takes file after file.
workers <- Sys.getenv("TESTTHAT_CPUS", min(length(parallel::mcaffinity()) |> max(2L), 8L))

run_files <- function(filter) {
  # So that a run which is cut short has still said what it found.
  now <- new.env()
  by_file <- R6::R6Class(inherit = testthat::Reporter, public = list(
    capabilities = list(parallel_support = TRUE, parallel_updates = FALSE),
    start_file = function(filename) list2env(list(file = filename, verdict = "ok"), now),
    add_result = function(context, test, result) {
      if (inherits(result, c("expectation_failure", "expectation_error", "expectation_warning"))) {
        now$verdict <- "FAILS"
        cat(now$file, ": ", test, "\n  ", substr(conditionMessage(result), 1, 500), "\n", sep = "")
      }
    },
    end_file = function() cat(format(now$verdict, width = 6), now$file, "\n", sep = "")
  ))
  reporter <- testthat::MultiReporter$new(list(by_file$new(), testthat::CheckReporter$new()))
  results <- as.data.frame(testthat::test_dir(
    "tests/testthat",
    filter = filter, package = "retorch", load_package = "installed", reporter = reporter, stop_on_failure = FALSE
  ))
  failed <- results$failed > 0 | results$error | results$warning > 0
  c(passed = sum(!failed & !results$skipped), failed = sum(failed), skipped = sum(!failed & results$skipped))
}

run <- function(filter, device) {
  variables <- c(
    RETORCH_TEST_DEVICE = device, NOT_CRAN = "true", TESTTHAT_PARALLEL = "true", TESTTHAT_CPUS = workers,
    # Threads that wait for each other on shared cores only spin.
    OMP_NUM_THREADS = "1", OPENBLAS_NUM_THREADS = "1",
    # PyTorch's own fallback would hide each missing kernel.
    if (nzchar(device)) c(PYTORCH_ENABLE_MPS_FALLBACK = "0")
  )
  callr::r(run_files, list(filter), env = variables, show = TRUE, stderr = "2>&1")
}

filter <- c(commandArgs(trailingOnly = TRUE), "")[[1]]
counts <- run(filter, device = "")

# The simulated device changes PyTorch for good, so the tests that can use it run again in processes of their own.
on_sim <- grep(filter, sub("^test-(.*)[.]R$", "\\1", dir("tests/testthat", "^test-(on|two)-device")), value = TRUE)
# Memory is freed alike under both sets of rules.
simulations <- list(sim = on_sim, apple = grep("freeing|memory", on_sim, value = TRUE, invert = TRUE))
can_simulate <- length(on_sim) && callr::r(function() {
  library(retorch)
  source("tests/testthat/helper-device.R", local = TRUE)
  can_simulate()
})
if (length(on_sim) && !can_simulate) {
  cat("\nNo simulated device: there is a real one, or this Python cannot have one.\n")
}
for (device in names(Filter(length, simulations[can_simulate]))) {
  cat("\nOn the simulated device", if (device == "apple") ", with Apple's rules", ":\n", sep = "")
  counts <- counts + run(paste0("^(", paste(simulations[[device]], collapse = "|"), ")$"), device)
}
cat(sprintf("%d passed, %d failed, %d skipped\n", counts[["passed"]], counts[["failed"]], counts[["skipped"]]))
quit(status = counts[["failed"]] > 0)
