skip_if_not_installed("knitr")

# A chunk whose name starts with "cached" is cached, and notes each time that it runs.
document <- function(chunks, cache) {
  unlist(Map(function(name, code) {
    is_cached <- startsWith(name, "cached")
    engine <- if (endsWith(name, "python")) "python" else "r"
    note <- if (is_cached && engine == "r") sprintf("cat('%s\\n', file = 'runs.txt', append = TRUE)", name)
    header <- sprintf("```{%s %s, cache = %s, echo = FALSE, error = FALSE}", engine, name, is_cached && cache)
    c(header, note, code, "```")
  }, names(chunks), chunks), use.names = FALSE)
}

knit_here <- function(text) {
  suppressMessages(knitr::knit(text = text, envir = new.env(parent = globalenv()), quiet = TRUE))
}

knit_afresh <- function(text) {
  callr::r(function(text) knitr::knit(text = text, envir = globalenv(), quiet = TRUE), list(text), timeout = 300)
}

# The report, and the cached chunks that ran for it.
knitted <- function(chunks, cache = TRUE, knit = knit_here) {
  file.create("runs.txt")
  list(report = knit(document(chunks, cache)), ran = readLines("runs.txt"))
}

# The oracle is the same document without a cache. `again` are the chunks that run at every knit, and each of `edits`
# replaces a piece of the first chunk.
expect_cached_rightly <- function(..., again = character(), edits = list()) {
  withr::local_dir(withr::local_tempdir())
  withr::local_preserve_seed()
  chunks <- list(...)
  for (edit in c(list(c("\n", "\n")), edits)) {
    edited <- replace(chunks, 1L, list(sub(edit[[1]], edit[[2]], chunks[[1]], fixed = TRUE)))
    expected <- knitted(edited, cache = FALSE)$report
    expect_identical(knitted(edited)$report, expected, label = paste("the first knit with", edit[[2]]))
    expect_identical(knitted(edited), list(report = expected, ran = again))
  }
}

build <- paste(
  "pt_seed(1); net <- nn$Linear(2, 1); x <- pt_randn(4, 2); target <- 7;",
  "opt <- torch$optim$Adam(net$parameters(), 0.1)"
)
step <- "{ opt$zero_grad(); loss <- mean((net(x) - target)^2); loss$backward(); opt$step() }"
train <- paste("for (i in 1:3)", step)
show <- c("net$weight; net$weight$grad; loss", step, "net$weight; pt_randn(1); runif(1)")

test_that("training an earlier model is cached, and no edit to the earlier chunk is overruled", {
  edits <- list(c("(2, 1)", "(2, 3)"), c("seed(1)", "seed(2)"), c("0.1", "0.2"), c("<- 7", "<- 8"), c("(4,", "(5,"))
  expect_cached_rightly(build = build, cached = train, show = show, edits = edits)
  expect_cached_rightly(cached_build = build, cached = train, cached_more = train, show = show, edits = edits[2:3])
})

test_that("an edit that the chunk does not read takes effect, and leaves it cached", {
  withr::local_dir(withr::local_tempdir())
  cached <- c(train, "invisible(net$eval()); x$py[0]; if (target < 0) other <- plain <- 0")
  chunks <- function(more) list(build = c(build, more), cached = cached, show = c("other; plain", show))
  knitted(chunks("other <- pt_ones(1); plain <- 1"))
  edited <- chunks("other <- pt_randn(1); plain <- 2; set.seed(5)")
  expect_identical(knitted(edited), list(report = knitted(edited, cache = FALSE)$report, ran = character()))
})

test_that("a model is found in a list, an environment, a closure and a function", {
  hide <- c(
    "listed <- list(a = list(nn$Linear(1, 1))); state <- new.env(); state$net <- nn$Linear(1, 1); alias <- state",
    "make <- function(own) { calls <- 0; function() { calls <<- calls + 1; own$weight$data$add_(calls) } }",
    "lazy <- nn$Linear(1, 1); bump <- make(lazy); history <- NULL",
    paste("train <- function()", step, "; outer <- function() { train(); history <<- c(history, 1) }")
  )
  expect_cached_rightly(
    build = c(build, hide),
    cached = "listed$a[[1]]$weight$data$mul_(2); state$net$bias$data$zero_(); state$n <- 3; bump(); outer()",
    show = "listed$a[[1]]$weight; alias$net$bias; alias$n; bump(); lazy$weight; history; net$weight",
    edits = list(c("<- 7", "<- 8"), c("calls + 1", "calls + 2"))
  )
  expect_cached_rightly(build = build, cached = "get(paste0('n', 'et'))$weight$data$add_(1)", show = "net$weight")
})

test_that("aliases, views and replaced data stay linked", {
  expect_cached_rightly(
    build = c(build, "row <- x$py[0]; weight <- net$weight; gone <- pt_ones(1)"),
    cached = c(
      "x$add_(1); column <- x$t()$py[1]; same <- net; net$weight$data <- pt_ones(1, 2); net$double(); rm(gone)",
      "net$bias$requires_grad_(FALSE); later <- function() x + target"
    ),
    show = "column$zero_(); x; row; weight; same$bias$data$zero_(); net$bias; exists('gone'); target <- 1; later()"
  )
})

test_that("buffers, modes, layers, schedulers and generators are brought back", {
  expect_cached_rightly(
    build = c(
      "pt_seed(1); net <- nn$Sequential(nn$Linear(2, 2), nn$BatchNorm1d(2), nn$Dropout()); target <- 1",
      "x <- pt_randn(4, 2); opt <- torch$optim$SGD(net$parameters(), 0.1, momentum = 0.9); own <- torch$Generator()",
      "early <- torch$optim$lr_scheduler$StepLR(opt, 1, 0.5); invisible(own$manual_seed(1))"
    ),
    cached = c(
      train, "early$step(); late <- torch$optim$lr_scheduler$ExponentialLR(opt, 0.9)",
      "net$eval(); net$append(nn$Tanh()); torch$rand(1, generator = own)"
    ),
    show = c(step, "early$step(); late$step(); opt$param_groups[[1]]$lr; net(x); net; torch$rand(1, generator = own)"),
    edits = list(c("0.5", "0.25"))
  )
})

test_that("an optimizer that a cached chunk makes trains the earlier model", {
  make <- "opt <- torch$optim$AdamW(net$parameters()); plan <- torch$optim$lr_scheduler$StepLR(opt, 1)"
  expect_cached_rightly(
    build = build, cached = make, cached_more = train, show = c(show, "plan$step(); opt$param_groups[[1]]$lr"),
    edits = list(c("(2, 1)", "(2, 3)"))
  )
})

test_that("classes, fields and hooks that are written in R are followed", {
  define <- c(
    "pt_seed(1); gain <- 2; calls <- 0; x <- pt_randn(4, 2); target <- 1",
    "Net <- pt_module('Net', inherit = nn$Linear,",
    "  forward = function(x) { self$sizes <- dim(x); super$forward(x) * gain })",
    "net <- Net(2, 1); opt <- torch$optim$SGD(net$parameters(), 0.1)"
  )
  after <- "net$sizes; calls; inherits(net, class(Net(1, 1))[[1]]); gain <- 5"
  edits <- list(c("gain <- 2", "gain <- 3"))
  expect_cached_rightly(cached_build = define, cached = train, show = c(after, show), edits = edits)
  hook <- c(
    "# PyTorch numbers the hooks of a session, which is another one at each knit of a real document.",
    "handles <- torch$utils$hooks$RemovableHandle; handles$next_id <- 100000L",
    "invisible(net$register_forward_hook(function(...) calls <<- calls + 1))"
  )
  expect_cached_rightly(build = c(define, hook), cached = train, show = c(after, show))
})

test_that("pt_fit() of an earlier module, and of an earlier fit, is cached", {
  expect_cached_rightly(
    build = "pt_seed(1); net <- nn$Linear(1, 1); rows <- mtcars[1:20, ]",
    cached = "fit <- pt_fit(net, mpg ~ wt, rows, epochs = 2, verbose = FALSE)",
    cached_more = "further <- pt_fit(fit$model, mpg ~ wt, rows, epochs = 2, verbose = FALSE)",
    show = c(
      "net$weight; predict(fit, rows[1:2, ]); predict(further, rows[1:2, ])",
      "further$model$bias$data$zero_(); net$bias"
    ),
    edits = list(c("1:20", "1:25"))
  )
})

test_that("random numbers follow an edited seed", {
  expect_cached_rightly(
    seed = "pt_seed(1); set.seed(3)", cached = "a <- pt_randn(1) + runif(1)", show = "a; pt_randn(1); runif(1)",
    edits = list(c("pt_seed(1)", "pt_seed(2)"), c("set.seed(3)", "set.seed(4)"))
  )
})

test_that("a chunk runs again where its work cannot be kept, and says why", {
  runs_again <- function(cached, show) {
    expect_cached_rightly(build = build, cached = cached, show = show, again = "cached")
  }
  runs_again("invisible(net$register_forward_hook(function(module, input, output) output * 2))", "net(x)")
  runs_again("stream <- pt_import('builtins')$open('runs.txt')", "stream$closed; stream$close()")
  runs_again("loss <- sum(net(x))", "loss$backward(); net$weight$grad")
  runs_again("torch$set_default_dtype(torch$float64)", "torch$ones(1); torch$set_default_dtype(torch$float32)")
  withr::local_dir(withr::local_tempdir())
  text <- document(list(cached = "stream <- pt_import('sys')$`_getframe`()"), TRUE)
  expect_message(knitr::knit(text = text, envir = new.env(), quiet = TRUE), "`cached` runs at every knit, since")
})

test_that("a graph that the cache has lost is refused once", {
  withr::local_dir(withr::local_tempdir())
  chunks <- list(build = build, cached = "loss <- sum(net(x))")
  knitted(chunks)
  chunks$show <- "loss$backward(); net$weight$grad"
  expect_error(knitted(chunks), "Knit again", class = "retorch_error_stale")
  expect_identical(knitted(chunks)$report, knitted(chunks, cache = FALSE)$report)
})

test_that("a model without a seed is trained again", {
  withr::local_dir(withr::local_tempdir())
  chunks <- list(
    build = "invisible(torch$seed()); net <- nn$Linear(1, 1); before <- net$weight$item()",
    cached = "invisible(net$weight$data$add_(1))", cached_alone = "other <- nn$Linear(1, 1)",
    show = "round(net$weight$item() - before, 3)"
  )
  first <- knitted(chunks)
  expect_identical(knitted(chunks), list(report = first$report, ran = "cached"))
})

test_that("retorch may be loaded inside a cached chunk, and Python chunks take part", {
  withr::local_dir(withr::local_tempdir())
  chunks <- function(size) {
    list(
      size = paste("size <-", size),
      cached_build = c("library(retorch)", sub("(2, 1)", "(2, size)", build, fixed = TRUE)),
      cached = train, cached_python = "_ = r.x.mul_(2)\nkept = r.x + 1",
      cached_main = "invisible(reticulate::py$kept$add_(1))", show = c("library(retorch); reticulate::py$kept", show)
    )
  }
  first <- knitted(chunks(1), knit = knit_afresh)
  expect_identical(knitted(chunks(1), knit = knit_afresh), list(report = first$report, ran = character()))
  expect_identical(knitted(chunks(2), knit = knit_afresh)$report, knitted(chunks(2), FALSE, knit_afresh)$report)
})

test_that("a cache without a record opens, unless it may have lost a change to an earlier model", {
  bytes <- readBin(test_path("fixtures", "formats", "bundle-1.pt"), "raw", 1e6)
  withr::local_dir(withr::local_tempdir())
  state <- reticulate::py_eval(paste(
    "bytearray(__import__('pickle').dumps((__import__('torch').get_rng_state(), {},",
    "__import__('numpy').random.get_state())))"
  ))
  saveRDS(list(bytes = bytes, state = state), "parts.rds")
  mark <- ".retorch_random_state <- readRDS('parts.rds')$state"
  chunks <- list(cached_build = c(
    mark, "x <- unserialize(serialize(pt_ones(1), NULL))",
    "assign('cached', list(bundle = list2env(readRDS('parts.rds')['bytes'], parent = emptyenv()), place = 1L), x)"
  ))
  # As if retorch were loaded only by the last chunk.
  adopt <- adopt_bundles
  late <- function(chunks) {
    local_mocked_bindings(cache_hook = identity, adopt_bundles = function() NULL)
    knitted(chunks)
    local_mocked_bindings(adopt_bundles = adopt)
    knitted(c(chunks, show = "as.vector(x)"))
  }
  opened <- late(chunks)
  expect_match(opened$report, "[1] 1 2", fixed = TRUE)
  expect_identical(opened$ran, character())
  expect_identical(knitted(chunks)$ran, "cached_build")
  unlink("cache", recursive = TRUE)
  chunks$cached <- c(mark, "if (FALSE) x$add_(1)")
  expect_error(late(chunks), "`cached` may be out of date", class = "retorch_error_stale")
  expect_length(list.files("cache", "rdx$"), 0L)
})

test_that("an edit reaches a chunk through a lifted function, through text, and through an option", {
  withr::local_options(na.action = "na.omit", power = NULL)
  expect_cached_rightly(
    build = paste(
      "y <- 1; slopes <- pt_grad(function(b) sum((b - y)^2)); heavy <- function(wt) wt > 3; terms <- 'heavy(wt)';",
      "options(na.action = 'na.omit', power = 2); cars <- transform(mtcars, wt = replace(wt, 1, NA))"
    ),
    cached_lifted = "slopes(0)",
    cached_fit = c(
      "pt_seed(1); fit <- pt_fit(nn$Linear, reformulate(terms, 'mpg'), cars, optimizer = 'lbfgs', verbose = FALSE)",
      "round(coef(fit), 1); length(fitted(fit)); pt_tensor(3)^getOption('power')"
    ),
    edits = list(c("y <- 1", "y <- 2"), c("wt > 3", "wt > 4"), c("na.omit", "na.exclude"), c("power = 2", "power = 3"))
  )
})

test_that("a chunk that has run again is not read from an earlier file, and a cache suits any environment", {
  chunks <- list(setup = "library(retorch); k <- 1", cached = "g <- as.numeric(pt_tensor(2) * k)", shown = "g")
  rlang::inject(expect_cached_rightly(!!!chunks, edits = list(c("k <- 1", "k <- 3"))))
  withr::local_dir(withr::local_tempdir())
  expected <- knitted(chunks)$report
  expect_identical(knitted(chunks, knit = knit_afresh)$report, expected)
})
