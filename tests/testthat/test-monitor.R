watch_cpu <- function(expr, ...) pt_watch(expr, interval = 0.02, device = "cpu", live = FALSE, ...)

test_that("a watch samples while R is busy, and logs what it returns", {
  log <- withr::local_tempfile(fileext = ".csv")
  until <- Sys.time() + 0.5
  watched <- watch_cpu(log = log, {
    while (Sys.time() < until) NULL
    kept <- 42
  })
  expect_identical(c(kept, attr(watched, "value")), c(42, 42))
  expect_gt(nrow(watched), 5)
  expect_gt(max(watched$utilisation, na.rm = TRUE), 0)
  expect_true(all(watched$utilisation <= 100, na.rm = TRUE) && all(watched$used_bytes < watched$total_bytes))
  expect_equal(utils::read.csv(log, colClasses = c(tensor_bytes = "double")), watched[, ])
  expect_output(print(watched), "peak memory")
  skip_if_not_installed("ggplot2")
  withr::local_pdf(NULL)
  expect_setequal(ggplot2::layer_data(plot(watched))$x, watched$seconds)
})

test_that("with no GPU a watch says that it shows the CPU", {
  skip_if(pt_device() != "cpu")
  expect_message(watched <- pt_watch(NULL, live = FALSE), "no GPU", class = "retorch_message")
  expect_identical(unique(watched$device), "cpu")
  expect_output(print(watched), "no GPU")
})

test_that("a watch shows its readings live", {
  script <- "invisible(retorch::pt_watch(Sys.sleep(0.2), interval = 0.05, device = 'cpu', live = TRUE))"
  expect_match(processx::run(rscript(), c("-e", script))$stderr, "\rcpu \\[[#.]{10}\\] +[0-9]+% ")
})

test_that("an error ends a watch or a profile, and comes out as itself", {
  log <- withr::local_tempfile()
  expect_error(watch_cpu(rlang::abort("no", "mine"), log = log), class = "mine")
  expect_gte(nrow(utils::read.csv(log)), 2)
  expect_false("retorch-watch" %in% vapply(pt_import("threading")$enumerate(), function(thread) thread$name, ""))
  expect_error(pt_profile(rlang::abort("no", "mine")), class = "mine")
  expect_error(pt_profile(pt_profile(1)), "already running", class = "retorch_error_argument")
  expect_identical(attr(pt_profile(1), "verdict"), "No PyTorch operator ran.")
})

test_that("a profile counts each operator once, as it was called", {
  net <- nn$Linear(8, 2)
  x <- pt_randn(4, 8)
  profile <- pt_profile(for (i in 1:3) net(x)$relu()$sum()$backward())
  expect_identical(profile$calls[match(c("linear", "relu", "threshold_backward"), profile$operator)], c(3L, 3L, 3L))
  expect_false("addmm" %in% profile$operator)
  expect_equal(sum(profile$share), 1)
  expect_identical(unique(profile$device), "cpu")
  expect_true(all(is.na(profile$transfer)))
  expect_output(print(profile), "all on the CPU")
  profile$share <- NULL
  expect_output(print(profile), "^ +operator +device")
})

test_that("pt_time() warms up, and runs code where it is written", {
  runs <- 0
  layers <- list(nn$ReLU())
  timings <- pt_time(count = runs <- runs + 1, Sys.sleep(0.02), nn$Sequential(!!!layers), times = 3, warmup = 2)
  expect_identical(runs, 5)
  expect_identical(timings$expression[1:2], c("count", "Sys.sleep(0.02)"))
  expect_true(all(timings$min <= timings$median & timings$median <= timings$max))
})

test_that("bad arguments are refused before the code runs", {
  calls <- alist(
    pt_watch(), pt_watch(stop(), interval = 0), pt_watch(stop(), live = NA), pt_profile(), pt_time(), pt_time(x),
    pt_time(stop(), times = 0), pt_time(stop(), warmup = 1.5)
  )
  for (call in calls) expect_error(eval(call), class = "retorch_error_argument")
  expect_error(pt_watch(stop(), log = file.path(tempfile(), "log.csv")), class = "retorch_error_file")
})
