# Runs cases from python/conformance.py. The outcome is "same", "error" or "wrong".
run_cases <- function(cases) {
  rows <- lapply(cases, function(case) {
    scope <- list2env(list(object = case$object), parent = asNamespace("retorch"))
    case$reseed()
    result <- tryCatch(suppressWarnings(eval(str2expression(case$code), scope)), error = identity)
    failed <- inherits(result, "error")
    outcome <- if (failed) "error" else if (case$agrees(result)) "same" else "wrong"
    c(name = case$name, outcome = outcome, code = case$code, message = if (failed) conditionMessage(result) else "")
  })
  do.call(rbind, rows)
}

# `per_form` is how many samples to draw for each operator and dtype; 0 takes them all.
operator_conformance <- function(indices, per_form) {
  conformance <- test_module("conformance")
  as.data.frame(do.call(rbind, lapply(indices, function(i) run_cases(conformance$operator_cases(i - 1, per_form)))))
}

layer_conformance <- function(per_form) {
  conformance <- test_module("conformance")
  results <- lapply(conformance$layer_names(), function(name) run_cases(conformance$layer_cases(name, per_form)))
  as.data.frame(do.call(rbind, results))
}
