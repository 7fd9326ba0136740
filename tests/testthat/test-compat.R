# The private parts in R/compat.R: each is as expected, and its loss is told once.

expect_loss <- function(code, feature) {
  rlang::local_bindings(lost = NULL, .env = the)
  code <- rlang::enquo(code)
  testthat::expect_message(rlang::eval_tidy(code), feature, class = "retorch_message")
  testthat::expect_no_message(rlang::eval_tidy(code))
}

test_that("reticulate's references are laid out as expected", {
  x <- pt_ones(1)
  expect_true(has_known_references(reticulate::import_builtins()$len))
  stale <- unserialize(serialize(x, NULL))
  expect_identical(c(take_shortcut(x, 1), take_shortcut(x, stale), is_live_now(stale)), c(TRUE, FALSE, FALSE))
  layer <- nn$ReLU()
  memo <- new_memo(layer)
  expect_identical(list(memo_of(layer), memo_of(unserialize(serialize(layer, NULL)))), list(memo, NULL))
  expect_true(is_stale_error(tryCatch(reticulate::py_get_attr(stale, "ndim"), error = identity)))
  copy_pointer(x, stale)
  expect_identical(as.vector(stale), 1)
  expect_loss(has_known_references(structure(identity, py_object = new.env())), "quickest calls")
})

test_that("reticulate marks a Python that it has provided, and lets threads be held", {
  expect_match(deparse(asNamespace("reticulate")$python_config_ephemeral_uv_venv), "ephemeral <- TRUE", all = FALSE)
  pt_device()
  allow_threads <- thread_switch()
  before <- allow_threads(FALSE)
  expect_identical(c(before, allow_threads(before)), c(TRUE, FALSE))
  expect_loss(private_function("reticulate", "gone", safe_forks), "no `gone\\(\\)`.*forks")
})

test_that("parallel's fork is wrapped once", {
  skip_on_os("windows")
  pt_device()
  guard_forks()
  expect_identical(environment(attr(asNamespace("parallel")$mcfork, "original")), asNamespace("parallel"))
})

test_that("knitr's frames are found, and a report is knitted without them", {
  skip_if_not_installed("knitr")
  seen <- new.env()
  code <- "found <- list(retorch:::chunk_frame(), names(retorch:::block_frame()))"
  knitr::knit(text = c("```{r}", code, "```"), envir = seen, quiet = TRUE)
  expect_type(seen$found[[1]], "environment")
  expect_contains(seen$found[[2]], c("block", "params"))

  find <- private_function
  local_mocked_bindings(private_function = function(package, name, feature) find(package, "gone", feature))
  report <- c("```{r, device = 'meta'}", "pt_device_of(pt_ones(1))", "```")
  expect_loss(seen$text <- knitr::knit(text = report, quiet = TRUE), "chunk option `device`")
  expect_identical(pt_device_of(pt_ones(1)), "cpu")
})

test_that("RStudio's pane is told of stale tensors, or its loss is told", {
  withr::local_environment(
    list(.rs.reticulate.describeObject = function(name, parent) "its own", .rs.scalar = identity),
    name = "tools:rstudio"
  )
  tools <- as.environment("tools:rstudio")
  spare_environment_pane()
  workspace <- list2env(list(live = pt_ones(1), stale = unserialize(serialize(pt_ones(1), NULL))))
  expect_identical(tools$.rs.reticulate.describeObject("live", workspace), "its own")
  expect_identical(tools$.rs.reticulate.describeObject("stale", workspace)$value, stale_label)
  tools$.rs.reticulate.describeObject <- function(object) NULL
  expect_loss(spare_environment_pane(), "Environment pane")
})

test_that("what Python has to tell comes as a message", {
  notices <- pt_import("retorch.notices")
  expect_message(notices$say_once("Something is lost."), "Something is lost.", class = "retorch_message")
  expect_no_message(notices$say_once("Something is lost."))
})
