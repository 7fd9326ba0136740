skip_if_not(dir.exists("/proc/self/fd"), "counts open files as Linux shows them")

open_files <- function() length(list.files("/proc/self/fd"))

loader_of <- function(rows = 8, ...) {
  data <- torch$utils$data$TensorDataset(pt_tensor(cbind(seq_len(rows) / 1)), pt_zeros(rows, 1))
  torch$utils$data$DataLoader(data, batch_size = 2, num_workers = 2, multiprocessing_context = "fork", ...)
}

test_that("a whole pass closes its files at once, though its batches are kept", {
  loader <- loader_of(40)
  pt_batches(loader, each = dim)
  pt_gc()
  before <- open_files()
  batches <- pt_batches(loader)
  kept <- list(lapply(batches, as.list), pt_batches(loader, each = identity), as.list(loader))
  # A queue's thread closes its own pipe, a moment later.
  expect_lte(open_files(), before + 4)
  for (pass in kept) expect_identical(as.vector(pass[[20]][[1]]), c(39, 40))
  expect_identical(as.vector(batches[[2]][[1]]), c(3, 4))
})

test_that("no way to pass over a loader piles up files", {
  loader <- loader_of()
  passes <- list(
    left = function() for (batch in pt_batches(loader)) break,
    failed = function() expect_error(pt_batches(loader, each = function(batch) stop("enough")), "enough"),
    persistent = function() pt_batches(loader_of(persistent_workers = TRUE), each = dim),
    iterated = function() reticulate::iterate(loader),
    first = function() reticulate::iter_next(reticulate::as_iterator(loader)),
    fitted = function() predict(quiet_fit(nn$Linear(1, 1), loader, epochs = 1), loader)
  )
  for (name in names(passes)) {
    counts <- vapply(1:4, function(i) {
      passes[[name]]()
      open_files()
    }, 1L)
    expect_lte(max(counts), counts[[1]] + 15, label = name)
  }
})

test_that("the batches that R drops within a long pass are freed", {
  batches <- reticulate::as_iterator(loader_of(400))
  collector <- pt_import("retorch.memory.collector")
  counts <- vapply(1:200, function(i) {
    batch <- reticulate::iter_next(batches)
    collector$next_check <- 0
    sum(batch[[1]])
    open_files()
  }, 1L)
  expect_lt(max(counts), counts[[1]] + 130)
})
