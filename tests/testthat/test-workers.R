# In retorch's namespace, or the class would take the tests' own variables along.
scaled_linear <- local(envir = new.env(parent = asNamespace("retorch")), pt_module(
  "Scaled",
  initialize = function(n, k, by = 2) {
    self$layer <- nn$Linear(n, k)
    self$by <- c(by = by)
  },
  forward = function(x) self$layer(x) * self$by[["by"]]
))

test_that("a packed tensor keeps its values, dtype and gradient, as they were when it was packed", {
  x <- pt_tensor(c(1, 2, 3), dtype = "float64", requires_grad = TRUE)
  sum(x^2)$backward()
  packed <- pt_pack(list(x = x, label = factor("a")))
  with(torch$no_grad(), x$zero_())
  arrived <- through_bytes(packed)
  expect_equal(as.vector(arrived$x), c(1, 2, 3))
  expect_equal(as.vector(arrived$x$grad), c(2, 4, 6))
  expect_identical(dtype_of(arrived$x), "float64")
  expect_identical(arrived$label, factor("a"))
  expect_error(through_bytes(x) + 1, "pt_pack(x)", fixed = TRUE, class = "retorch_error_stale")
})

test_that("modules, classes and functions that hold them can be packed, and packed again", {
  pt_seed(1)
  net <- scaled_linear(2, 1, by = 3)
  x <- pt_ones(1, 2)
  expected <- as.array(net(x))
  sent <- list(net = net, class = nn$Linear, tanh = torch$tanh)
  sent$f <- local(function(x) net(x), list2env(list(net = net), parent = globalenv()))
  expect_no_warning(arrived <- through_bytes(pt_pack(through_bytes(pt_pack(sent)))))
  expect_equal(as.array(arrived$net(x)), expected)
  expect_equal(as.array(arrived$tanh(x)), tanh(matrix(1, 1, 2)), tolerance = 1e-6)
  expect_equal(dim(arrived$class(5, 3)$weight), c(3, 5))
  arrived$net$by <- c(by = 6)
  expect_equal(as.array(arrived$f(x)), 2 * expected)
  expect_equal(as.array(net(x)), expected)
})

test_that("a packed optimizer still trains its model", {
  pt_seed(1)
  net <- nn$Linear(2, 1)
  before <- as.array(net$weight)
  arrived <- through_bytes(pt_pack(list(optimizer = torch$optim$SGD(net$parameters(), lr = 1), net = net)))
  sum(arrived$net(pt_ones(1, 2)))$backward()
  arrived$optimizer$step()
  expect_equal(as.array(arrived$net$weight), before - 1, tolerance = 1e-6)
})

test_that("a fit keeps its own weights when its module was trained again before it was sent", {
  fit <- pt_fit(nn$Linear, mpg ~ wt, mtcars, lr = 0.1, seed = 1, verbose = FALSE)
  expected <- predict(fit, mtcars)
  pt_fit(fit$model, mpg ~ wt, mtcars, lr = 0.1, seed = 1, verbose = FALSE)
  expect_equal(predict(through_bytes(pt_pack(fit)), mtcars), expected)
})

test_that("pt_pack() says what it cannot pack", {
  generator <- python_module("def count():", "    yield 1")$count
  held <- reticulate::py_call(generator)
  expect_warning(packed <- pt_pack(list(held, pt_ones(2))), "generator", class = "retorch_warning_pack")
  expect_equal(as.vector(packed[[2]]), c(1, 1))
  expect_error(pt_pack(through_bytes(pt_ones(1))), class = "retorch_error_stale")
  expect_error(pt_pack(), class = "retorch_error_argument")
})

test_that("tensors, modules and classes go to a mirai worker and back", {
  skip_if_not_installed("mirai", "2.3.0")
  pt_seed(1)
  local_daemon()
  expect_false(mirai::mirai(isNamespaceLoaded("retorch"))[])

  x <- pt_tensor(c(1, 2))
  expect_equal(as.vector(mirai::mirai(x * 2, x = x)[]), c(2, 4))
  x$add_(1)
  expect_equal(as.vector(mirai::mirai(x, x = x)[]), c(2, 3))

  net <- nn$Linear(2, 1)
  back <- mirai::mirai(
    {
      sum(net(retorch::pt_ones(1, 2)))$backward()
      optimizer$step()
      list(net = net, weight = net$weight)
    },
    net = net, optimizer = torch$optim$SGD(net$parameters(), lr = 1)
  )[]
  expect_equal(as.array(back$net$weight), as.array(net$weight) - 1, tolerance = 1e-6)
  with(torch$no_grad(), back$weight$zero_())
  expect_equal(as.array(back$net$weight), matrix(0, 1, 2))

  train <- function(model, loss = NULL) {
    retorch::pt_fit(model, mpg ~ wt, mtcars, loss = loss, lr = 0.1, seed = 1, verbose = FALSE)
  }
  environment(train) <- globalenv()
  cases <- list(list(scaled_linear, nn$L1Loss()), list(nn$Linear), list(nn$Linear(1, 1)), list(scaled_linear(1, 1)))
  for (given in cases) {
    there <- mirai::mirai(do.call(train, given), train = train, given = given)[]
    expect_equal(predict(there, mtcars), predict(do.call(train, given), mtcars), tolerance = 1e-5)
  }

  # What cannot be pickled fails where it is used, and the daemon lives on.
  lost <- mirai::mirai(list(retorch::torch$ones(1), retorch::pt_import("threading")$Lock()))[]
  expect_equal(as.vector(lost[[1]]), 1)
  expect_error(lost[[2]]$locked(), class = "retorch_error_stale")
})

test_that("mirai is hooked whichever is loaded first, and daemons that came before get advice", {
  skip_if_not_installed("mirai", "2.3.0")
  expect_identical(
    callr::r(function() {
      library(retorch)
      c(isNamespaceLoaded("mirai"), isNamespaceLoaded("parsnip"), reticulate::py_available())
    }),
    rep(FALSE, 3)
  )
  result <- callr::r(function() {
    Sys.setenv(R_LIBS = paste(.libPaths(), collapse = .Platform$path.sep))
    on.exit(mirai::daemons(0))
    mirai::daemons(1)
    x <- retorch::pt_tensor(c(1, 2))
    early <- tryCatch(mirai::mirai(x, x = x)[] + 1, retorch_error_stale = conditionMessage)
    mirai::daemons(0)
    mirai::daemons(1)
    # The worker only has to hold it, so it needs no Python.
    list(early, mirai::mirai(!is.null(.subset2(x, "cached")), x = x)[])
  }, timeout = 300)
  expect_match(result[[1]], "load retorch first and then call `daemons()` again", fixed = TRUE)
  expect_true(result[[2]])
})

test_that("a packed tensor goes to a future and back", {
  skip_if_not_installed("future")
  withr::defer(future::plan(future::sequential))
  future::plan(future::multisession, workers = I(1))
  x <- pt_pack(pt_tensor(c(1, 2)))
  result <- future::value(future::future(pt_pack(list(Sys.getpid(), x * 2)), seed = TRUE))
  expect_false(result[[1]] == Sys.getpid())
  expect_equal(as.vector(result[[2]]), c(2, 4))
})

test_that("a targets pipeline keeps a tensor and a module for a later run", {
  skip_if_not_installed("targets")
  withr::local_dir(withr::local_tempdir())
  writeLines(
    c(
      "list(",
      "  targets::tar_target(x, retorch::pt_pack(retorch::pt_tensor(matrix(1:4 + 0, 2)))),",
      "  targets::tar_target(net, retorch::pt_pack(retorch::nn$Linear(2, 1, bias = FALSE))),",
      "  targets::tar_target(scores, as.array(net(x)))",
      ")"
    ),
    "_targets.R"
  )
  targets::tar_make(c("x", "net"), reporter = "silent")
  targets::tar_make(callr_function = NULL, envir = new.env(parent = globalenv()), reporter = "silent")
  expect_setequal(targets::tar_skipped(), c("x", "net"))
  expect_equal(as.array(targets::tar_read(x)), matrix(1:4, 2))
  weight <- as.array(targets::tar_read(net)$weight)
  expect_equal(targets::tar_read(scores), matrix(1:4, 2) %*% t(weight), tolerance = 1e-6)
})
