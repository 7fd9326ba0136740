# Lints all R code. The tests' helpers are attached first, so that the linter knows the functions that tests call.
library(testthat)
invisible(source_test_helpers("tests/testthat", attach(NULL, name = "test helpers")))
lints <- lintr::lint_dir()
print(lints)
quit(status = length(lints) > 0)
