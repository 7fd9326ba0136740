# Calls every sample of PyTorch's op_db and module_db from R, and compares the results with Python's.
# Writes what did not agree to build/conformance.csv.
library(retorch)
invisible(testthat::source_test_helpers("tests/testthat", globalenv()))

conformance <- test_module("conformance")
results <- list(
  operators = operator_conformance(seq_len(conformance$operator_count()), per_form = 0),
  layers = layer_conformance(per_form = 0)
)
everything <- do.call(rbind, results)
write.csv(everything[everything$outcome != "same", ], "build/conformance.csv", row.names = FALSE)

cat("PyTorch", torch$`__version__`, "\n")
passed <- vapply(names(results), function(family) {
  outcome <- results[[family]]$outcome
  cat(sprintf(
    "%s: %d calls of %d names, %.2f%% the same, %d errors, %d wrong\n", family, length(outcome),
    length(unique(results[[family]]$name)), 100 * mean(outcome == "same"), sum(outcome == "error"),
    sum(outcome == "wrong")
  ))
  all(outcome == "same")
}, TRUE)
untried <- setdiff(conformance$layer_names(), results$layers$name)
if (length(untried)) cat("Layers without a sample:", untried, "\n")
quit(status = !all(passed) || length(untried) > 0)
