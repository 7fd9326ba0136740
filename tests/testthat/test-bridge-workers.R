in_workers <- function(data, ...) {
  skip_on_os("windows")
  loader <- torch$utils$data$DataLoader
  suppressWarnings(loader(data, num_workers = 2, timeout = 60, multiprocessing_context = "fork", ...))
}

drawn <- function(loader) suppressWarnings(unlist(pt_batches(loader, each = \(batch) as.vector(batch[[1]]))))

test_that("R's random numbers differ for each worker and epoch, and repeat from a seed", {
  noise <- pt_class("Noise", `__len__` = function() 4, `__getitem__` = function(i) list(runif(1)))
  loaders <- list(
    function() in_workers(noise()), function() in_workers(noise(), persistent_workers = TRUE),
    function() in_workers(pt_dataset(length = 4, batch = function(i) runif(length(i)))),
    function() in_workers(pt_dataset(1:4), collate_fn = function(rows) list(runif(1)))
  )
  for (make in loaders) {
    epochs <- function() {
      pt_seed(1)
      loader <- make()
      c(drawn(loader), drawn(loader))
    }
    expect_length(unique(first <- epochs()), 8)
    expect_identical(epochs(), first)
  }
})

test_that("set.seed() alone makes them repeat too", {
  skip_on_os("windows")
  runs <- in_fresh_r(function() {
    loader <- torch$utils$data$DataLoader(
      pt_dataset(1:2),
      num_workers = 2, collate_fn = function(b) runif(1), multiprocessing_context = "fork"
    )
    lapply(1:2, function(run) {
      set.seed(1)
      unlist(c(as.list(loader), as.list(loader)))
    })
  })
  expect_length(unique(runs[[1]]), 4)
  expect_identical(runs[[2]], runs[[1]])
})

test_that("a fit through workers has its levels, and a worker's error has its words", {
  data <- pt_dataset(length = 150, batch = function(i) list(x = iris[i, 1:4], y = iris$Species[i]))
  fit <- suppressWarnings(quiet_fit(nn$Linear(4, 3), in_workers(data, batch_size = 50), device = "cpu"))
  expect_identical(levels(predict(fit, flowers())), levels(iris$Species))
  failing <- pt_dataset(length = 2, batch = function(i) stop("no such file"))
  expect_error(drawn(in_workers(failing)), "no such file", class = "retorch_error")
})

test_that("workers that are not forked are refused with the cure", {
  data <- pt_dataset(length = 2, batch = identity)
  loader <- torch$utils$data$DataLoader(data, num_workers = 1, multiprocessing_context = "spawn")
  expect_error(drawn(loader), "num_workers = 0", class = "retorch_error")
})

test_that("pt_batches() draws what Python's loop draws, over several epochs", {
  module <- python_module(
    "import torch",
    "class Noisy(torch.utils.data.Dataset):",
    "    def __len__(self): return 6",
    "    def __getitem__(self, i): return i + torch.rand(()) / 2",
    "def loader(has_generator):",
    "    torch.manual_seed(1)",
    "    generator = torch.Generator().manual_seed(2) if has_generator else None",
    "    return torch.utils.data.DataLoader(Noisy(), 3, shuffle=True, generator=generator)",
    "def epochs(loader): return [v for _ in range(3) for b in loader for v in (b + torch.rand(1)).tolist()]"
  )
  for (has_generator in c(FALSE, TRUE)) {
    loader <- module$loader(has_generator)
    got <- NULL
    for (epoch in 1:3) for (batch in pt_batches(loader)) got <- c(got, as.vector(batch[[1]] + torch$rand(1)))
    expect_identical(got, module$epochs(module$loader(has_generator)))
  }
})

test_that("going back in a pass gives the same rows from a sampler that is written in R", {
  sampler <- pt_class(
    "Shuffled",
    inherit = torch$utils$data$Sampler, `__len__` = function() 20, `__iter__` = function() sample(20) - 1
  )
  set.seed(1)
  batches <- pt_batches(torch$utils$data$DataLoader(pt_dataset(x = 1:20, y = -(1:20)), 5, sampler = sampler()))
  part <- function(name) unlist(lapply(batches, function(batch) as.vector(batch[[name]])))
  expect_identical(part("x"), -part("y"))
})

test_that("a batch sampler may have a batch of one row", {
  loader <- torch$utils$data$DataLoader(pt_dataset(y = 1:5), batch_sampler = unname(split(0:4, c(1, 1, 2, 2, 3))))
  expect_identical(lapply(as.list(loader), function(batch) as.vector(batch$y)), list(1:2, 3:4, 5L))
})

test_that("a mask is not taken for the rows 0 and 1", {
  expect_error(torch$utils$data$Subset(pt_dataset(1:2), c(FALSE, TRUE)), "which", class = "retorch_error_argument")
})
