test_that("forked children compute on the CPU, each with its own random numbers", {
  skip_on_os("windows")
  results <- in_fresh_r(function() {
    torch$set_num_threads(2)
    x <- pt_ones(600, 600)
    work <- function(i) c(sum(exp(x * 0) %*% x)$item(), pt_rand(1)$item())
    work(0)
    parallel::mclapply(1:2, work, mc.cores = 2)
  })
  expect_equal(c(results[[1]][[1]], results[[2]][[1]]), rep(600^3, 2))
  expect_false(results[[1]][[2]] == results[[2]][[2]])
})

test_that("Ctrl-C in a loop of tensor calls is always an interrupt", {
  skip_on_os("windows")
  session <- callr::r_session$new()
  withr::defer(session$close())
  session$run(function() retorch::pt_device("cpu"))
  loop <- function(ready) {
    library(retorch)
    x <- pt_ones(4, 4)
    net <- nn$Sequential(nn$Linear(4, 4))
    net$register_forward_hook(function(module, input, output) output * 2)
    deadline <- Sys.time() + 5
    tryCatch(
      {
        file.create(ready)
        while (Sys.time() < deadline) {
          list(x$mm(x) + 1, x[1, ], x$max(0), x$shape, net(x), net[[1]], length(net), net$state_dict(), nn$ReLU())
        }
        "lost"
      },
      interrupt = function(interrupt) "interrupt",
      error = conditionMessage
    )
  }
  outcomes <- vapply(seq_len(as.integer(Sys.getenv("RETORCH_TEST_INTERRUPTS", "40"))), function(i) {
    ready <- withr::local_tempfile()
    session$call(loop, list(ready))
    while (!file.exists(ready) && session$poll_process(5) == "timeout") next
    Sys.sleep(0.01 + i %% 17 / 1000)
    session$interrupt()
    session$poll_process(20000)
    session$read()$result %||% "no result"
  }, "")
  expect_identical(unique(outcomes), "interrupt")
})
