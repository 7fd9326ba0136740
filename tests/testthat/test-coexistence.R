test_that("a package written against reticulate gives the same results with retorch loaded", {
  library <- install_test_package("plain", imports = "reticulate", c(
    "probe <- function() {",
    "  torch <- reticulate::import('torch')",
    "  x <- torch$arange(12L)$reshape(3L, 4L)",
    "  net <- torch$nn$Sequential(torch$nn$Identity(), torch$nn$ReLU())",
    "  i <- 1L",
    "  alias <- x",
    "  x[0] <- 7L",
    "  tensors <- list(x[0], x[-1], x[i], x[[1L]], x[0:2, 1], x[, 1:3], alias, x + 1, net(x), torch$stack(c(x, x)))",
    "  list(",
    "    lapply(tensors, function(each) list(each$tolist(), as.character(each$dtype))),",
    "    length(x), class(x$shape), x$shape[0], class(net[[0L]]), length(net$parameters()), 'shape' %in% names(x),",
    "    sapply(list(x), length), lapply(list(x), `[`, 0)[[1]]$tolist()",
    "  )",
    "}"
  ))
  probe <- function(library, with_retorch) {
    if (with_retorch) retorch::pt_ones(1)$tolist()
    do.call(loadNamespace, list("plain", library))$probe()
  }
  alone <- callr::r(probe, list(library, FALSE))
  expect_identical(alone[[2]], 3L)
  expect_identical(callr::r(probe, list(library, TRUE)), alone)
})

test_that("a package that imports retorch gets R's meaning", {
  library <- install_test_package("aware", "first <- function(x) x[1]", imports = "reticulate, retorch")
  first <- function(library) as.vector(do.call(loadNamespace, list("aware", library))$first(pt_tensor(c(10, 20))))
  expect_identical(in_fresh_r(first, library), 10)
})
