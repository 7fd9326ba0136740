# What RStudio asks for, without RStudio. `make test-rstudio` runs the real one.

# The pages that the Viewer is given, in an environment.
local_viewer <- function(env = parent.frame()) {
  shown <- new.env()
  withr::local_options(viewer = function(page) shown$pages <- c(shown$pages, page), .local_envir = env)
  shown
}

fetch_page <- function(address) {
  request <- pt_import("urllib.request")
  without_proxy <- request$build_opener(request$ProxyHandler(reticulate::dict()))
  reticulate::py_call(reticulate::py_get_attr(without_proxy$open(address, timeout = 10), "read"))$decode()
}

test_that("a watch is served while it runs, to those who know its path, and is a file afterwards", {
  # If the server's thread collected what earlier tests have left, it would wait for this one, which waits for it.
  pt_gc()
  shown <- local_viewer()
  pt_watch(interval = 0.02, device = "cpu", live = TRUE, {
    address <- shown$pages[[1]]
    for (i in 1:100) if (nzchar(latest <- fetch_page(paste0(address, "latest")))) break else Sys.sleep(0.1)
    expect_error(fetch_page(sub("[0-9a-f]+/$", "latest", address)), "404", class = "retorch_error")
  })
  expect_match(address, "^http://127.0.0.1:[0-9]+/[0-9a-f]{32}/$")
  expect_match(latest, "<polyline")
  expect_match(toString(readLines(shown$pages[[2]])), "<polyline")
  expect_error(fetch_page(address), class = "retorch_error")
})

test_that("a long fit draws its curve, with names as text, and a quiet one leaves the Viewer alone", {
  shown <- local_viewer()
  train <- function(...) {
    suppressMessages(pt_fit(nn$Linear, flowers(), iris$Species, device = "cpu", lr = 0.2, seed = 1, ...))
  }
  pause <- function(state) Sys.sleep(0.4)
  train(epochs = 5, callbacks = pause, verbose = FALSE)
  expect_null(shown$pages)
  train(epochs = 5, callbacks = pause, validation = 0.2, metrics = list(`<b>size</b>` = \(output, target) output$std()))
  page <- toString(readLines(shown$pages[[2]]))
  expect_match(page, "Trained on cpu.*validation.*&lt;b&gt;size&lt;/b&gt;")
  expect_length(gregexpr("<polyline", page)[[1]], 4)
})

test_that("members complete, without a warning", {
  x <- pt_ones(2, 2, 2)
  expect_no_warning(members <- utils::.DollarNames(x, ""))
  expect_contains(members, c("softmax", "py"))
  expect_contains(utils::.DollarNames(nn, "Lin"), "Linear")
})

test_that("help has the signature and the arguments, also of a function written in C", {
  expect_match(help_handler("completion", "Linear", "retorch::nn")$signature, "^Linear[(]in_features, out_features")
  expect_match(help_handler("completion", "randn", "retorch::torch")$signature, "^randn[(][*]size")
  about <- help_handler("parameter", NULL, "retorch::nn$Linear")
  expect_match(about$arg_descriptions[about$args == "in_features"], "size of each input")
  expect_contains(help_formals_handler.torch.Tensor("sum", pt_ones(1))$formals, c("dim", "keepdim"))
  expect_null(help_handler("completion", "no_such_member", "retorch::torch"))
  expect_null(help_handler("completion", "x", "no_such_variable"))
})

test_that("describing a restored workspace starts no Python", {
  fit <- quiet_fit(nn$Linear, flowers(), iris$Species, epochs = 1)
  saved <- serialize(list(fit = fit, handle = torch, nested = list(x = pt_ones(2), net = nn$Linear(1, 1))), NULL)
  found <- callr::r(args = list(saved), function(saved) {
    library(retorch)
    list(text = utils::capture.output(utils::str(unserialize(saved))), has_started = reticulate::py_available())
  })
  expect_false(found$has_started)
  expect_match(found$text, "[$] x *:.*stale", all = FALSE)
  expect_match(found$text, "[$] net *:.*stale", all = FALSE)
})
