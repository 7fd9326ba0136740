library(testthat)
library(retorch)

# The tests need PyTorch, and must not download it on a machine that only checks the package.
if (retorch::pt_is_ready()) test_check("retorch", filter = Sys.getenv("RETORCH_TEST_FILTER"))
