# Each program in programs/ is written twice, line for line, and leaves its numbers in `result`.
all_programs <- identical(Sys.getenv("RETORCH_ALL_PROGRAMS"), "true")
quick <- c(
  "vae", "gan", "packed-lstm", "gpt", "reinforce", "maximum-likelihood", "per-sample-gradients", "checkpointing",
  "optimizer", "distribution"
)
slow <- c("transfer-learning", "fine-tuning")

# One Python runs them all, since starting it takes longer than the programs do.
python_results <- local({
  results <- NULL
  function() {
    if (is.null(results)) {
      pt_device("cpu")
      file <- withr::local_tempfile()
      arguments <- c(test_path("programs", "run.py"), file, quick, if (all_programs) slow)
      threads <- c("current", OMP_NUM_THREADS = torch$get_num_threads())
      processx::run(pt_import("sys")$executable, arguments, env = threads, timeout = 600)
      results <<- jsonlite::read_json(file, simplifyVector = TRUE)
    }
    results
  }
})

# Gives the program's variables.
run_in_r <- function(name) {
  pt_local_device("cpu")
  variables <- new.env(parent = globalenv())
  expect_no_warning(sys.source(test_path("programs", paste0(name, ".R")), variables))
  variables
}

# The shape, and the values in PyTorch's order.
numbers_of <- function(x) {
  if (inherits(x, "torch.Tensor")) {
    list(shape = as.integer(x$shape), values = as.numeric(x$flatten()))
  } else {
    list(shape = if (length(x) == 1) integer() else length(x), values = x)
  }
}

expect_same_result <- function(name) {
  python <- python_results()[[name]]
  if (!is.null(python$error)) stop(python$error)
  result <- run_in_r(name)$result
  expect_gte(length(result), 4)
  expect_named(result, names(python$result))
  for (part in names(result)) {
    actual <- numbers_of(result[[part]])
    expected <- python$result[[part]]
    expect_true(length(actual$values) > 0 && all(is.finite(actual$values)) && any(actual$values != 0), label = part)
    expect_identical(actual$shape, as.integer(expected$shape), label = paste("The shape of", part))
    # Element by element, since a mean difference would hide one wrong number among many.
    difference <- abs(actual$values - expected$values) / pmax(abs(expected$values), 0.1)
    expect_lt(max(difference), 1e-5, label = paste("The largest difference in", part))
  }
}

test_that("every program is there in both languages, and has a test", {
  files <- c(outer(c(quick, slow), c(".R", ".py"), paste0), "run.py")
  expect_setequal(dir(test_path("programs"), "[.](R|py)$"), files)
})

for (name in c(quick, slow)) {
  test_that(paste("the program", name, "gives Python's numbers"), {
    skip_if(name %in% slow && !all_programs, "`make test-programs` runs this")
    expect_same_result(name)
  })
}

test_that("maximum likelihood with a Hessian agrees with glm()", {
  program <- run_in_r("maximum-likelihood")
  data <- data.frame(y = as.numeric(program$y), as.matrix(program$x)[, -1], exposure = as.numeric(program$exposure))
  fit <- glm(y ~ X1 + X2 + offset(log(exposure)), poisson, data, control = list(epsilon = 1e-14))
  result <- program$result
  expect_equal(as.numeric(result$estimate), unname(coef(fit)), tolerance = 1e-6)
  expect_equal(as.matrix(result$covariance), unname(vcov(fit)), tolerance = 1e-6)
  expect_equal(as.numeric(result$p_values), unname(coef(summary(fit))[, 4]), tolerance = 1e-4)
  expect_equal(result$aic, AIC(fit), tolerance = 1e-10)
})
