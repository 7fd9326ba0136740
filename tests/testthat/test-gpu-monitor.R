test_that("a busy card is seen to be busy and full", {
  skip_without_gpu()
  x <- pt_randn(8192, 8192, device = "cuda")
  until <- Sys.time() + 2.5
  watched <- pt_watch(while (Sys.time() < until) (x %*% x)$sum()$item(), interval = 0.1, live = FALSE)
  card <- watched[watched$device == pt_device_of(x), ]
  expect_gt(max(card$utilisation), 50)
  expect_gte(min(card$tensor_bytes), 4 * 8192^2)
  expect_gte(max(card$used_bytes), min(card$tensor_bytes))
})

test_that("a profile tells the card's work, the CPU's and transfers apart", {
  skip_without_gpu()
  x <- pt_randn(1024, 1024)
  work <- function() {
    on_card <- x$cuda()
    list((on_card %*% on_card)$cpu(), x$exp())
  }
  work()
  profile <- pt_profile(work())
  expect_identical(profile$device[profile$operator == "matmul"], "cuda:0")
  expect_identical(profile$device[profile$operator == "exp"], "cpu")
  expect_setequal(stats::na.omit(profile$transfer), c("to device", "from device"))
  expect_match(attr(profile, "verdict"), "% on cuda:0")
  expect_match(attr(profile, "verdict"), "% in transfers")
})

test_that("training on the card is not put down to the CPU", {
  skip_without_gpu()
  net <- nn$Sequential(nn$Linear(2048, 2048), nn$ReLU(), nn$Linear(2048, 1))$cuda()
  optimizer <- torch$optim$Adam(net$parameters())
  x <- pt_randn(8192, 2048, device = "cuda")
  step <- function() {
    net(x)$square()$mean()$backward()
    optimizer$step()
  }
  step()
  profile <- pt_profile(step())
  expect_contains(profile$operator[profile$device == "cuda:0"], c("linear", "mm"))
  expect_match(attr(profile, "verdict"), ": [0-9]+% on cuda:0")
})

test_that("a timing leaves no work on the card", {
  skip_without_gpu()
  x <- pt_randn(8192, 8192, device = "cuda")
  pt_time(x %*% x, times = 1, warmup = 0)
  expect_true(torch$cuda$current_stream()$query())
})
