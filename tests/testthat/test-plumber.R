test_that("the plumber example warms up, listens, and answers as predict() does", {
  skip_on_cran()
  skip_if_not_installed("plumber")
  skip_if_not_installed("curl")
  fit <- quiet_fit(mlp, Sepal.Length ~ Petal.Length + Species, iris, seed = 1)
  saved <- withr::local_tempfile(fileext = ".rds")
  port <- httpuv::randomPort(host = "127.0.0.1")
  start <- function(warm_up) {
    saveRDS(list(fit = fit, warm_up = warm_up), saved)
    arguments <- c(system.file("examples", "plumber.R", package = "retorch"), saved, port)
    libraries <- paste(.libPaths(), collapse = .Platform$path.sep)
    rscript <- file.path(R.home("bin"), "Rscript")
    processx::process$new(rscript, arguments, env = c("current", R_LIBS = libraries), stderr = "|")
  }
  ask <- function(route, rows = NULL) {
    handle <- curl::new_handle(noproxy = "*", timeout = 60)
    curl::handle_setheaders(handle, "Content-Type" = "application/json")
    if (!is.null(rows)) curl::handle_setopt(handle, postfields = jsonlite::toJSON(rows, digits = NA))
    reply <- curl::curl_fetch_memory(sprintf("http://127.0.0.1:%d/%s", port, route), handle)
    c(jsonlite::fromJSON(rawToChar(reply$content)), code = reply$status_code)
  }
  comes_up <- function(server) {
    deadline <- Sys.time() + 180
    while (server$is_alive() && Sys.time() < deadline) {
      if (!inherits(try(ask("health"), silent = TRUE), "try-error")) {
        return(TRUE)
      }
      Sys.sleep(0.2)
    }
    FALSE
  }

  # A service that cannot predict never listens.
  broken <- start(iris[1, 1:2])
  withr::defer(broken$kill())
  expect_false(comes_up(broken))
  broken$kill(close_connections = FALSE)
  expect_match(broken$read_all_error(), "has no column")

  server <- start(iris[1, ])
  withr::defer(server$kill())
  expect_true(comes_up(server))
  rows <- iris[c(1, 51, 101), c("Species", "Petal.Length")]
  expect_equal(ask("predict", rows), list(prediction = predict(fit, rows), code = 200L), tolerance = 1e-6)
  refused <- ask("predict", transform(rows, Species = "rose"))
  expect_identical(refused$code, 400L)
  expect_match(refused$error, "rose")
})

test_that("the plumber example takes null for missing, and the text \"NA\" for text", {
  skip_if_not_installed("plumber")
  source(system.file("examples", "plumber.R", package = "retorch"), local = TRUE)
  sales <- data.frame(region = c("EU", "NA", "Inf"), store = factor(c(1e5, 1e5, 1e5)), amount = c(0, 5, 1))
  service <- fit_service(exact_fit(amount ~ ., sales), sales[1, ])
  body <- '[{"region": "NA", "store": 100000}, {"region": null, "store": 1e5}, {"region": "Inf", "store": "100000"}]'
  input <- list(read = function(...) charToRaw(body), rewind = function() NULL, read_lines = function() body)
  reply <- service$call(list2env(list(
    REQUEST_METHOD = "POST", PATH_INFO = "/predict", QUERY_STRING = "", HTTP_CONTENT_TYPE = "application/json",
    rook.input = input
  )))
  expect_equal(jsonlite::fromJSON(reply$body)$prediction, c(5, NA, 1), tolerance = 1e-5)
})
