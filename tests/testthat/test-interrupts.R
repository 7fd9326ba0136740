# Each Ctrl-C is raised as R's interrupt, or gives a fit that says so. The signals go to one R of this file's own.
skip_on_os("windows")
session <- callr::r_session$new()
withr::defer(session$close())
session$run(
  function(folder) {
    library(retorch)
    pt_device("cpu")
    reticulate::import_from_path("pressing", folder)
    pressing <<- pt_import("pressing")
    outcome <<- function(code) {
      tryCatch(
        {
          value <- suppressMessages(code)
          if (inherits(value, "retorch_fit")) paste("fit:", value$ending) else "went on"
        },
        interrupt = function(interrupt) "interrupt",
        error = conditionMessage
      )
    }
    train <<- function(model = nn$Linear, ...) {
      suppressWarnings(pt_fit(model, mpg ~ wt, mtcars, epochs = 3, seed = 1, device = "cpu", verbose = FALSE, ...))
    }
    NULL
  },
  list(normalizePath(test_path("python")))
)
there <- function(code) session$run(function(code) eval(code, new.env(parent = globalenv())), list(substitute(code)))

test_that("Python cannot swallow a Ctrl-C or put an error in its place, and it is raised once", {
  seen <- there(c(
    outcome(pressing$swallowed()), outcome(pressing$replaced()), outcome(pressing$finalized()), outcome(pt_ones(1))
  ))
  expect_identical(seen, c(rep("interrupt", 3), "went on"))
})

test_that("nor one that R has noticed first", {
  expect_identical(there(outcome(pressing$swallowing(function() rlang::interrupt()))), "interrupt")
})

test_that("nor can a finalizer that runs outside the dispatcher", {
  seen <- there(outcome({
    reticulate::import("pressing")$finalized()
    Sys.sleep(0.01)
  }))
  expect_identical(seen, "interrupt")
})

test_that("R code that cleans up after a Ctrl-C runs to its end", {
  seen <- there({
    total <- 0
    list(outcome(pressing$cleaning_up(function() total <<- sum(pt_ones(2) + pt_ones(2))$item())), total)
  })
  expect_identical(seen, list("interrupt", 4))
})

test_that("a Ctrl-C waits while R suspends interrupts, and so leaves no mode on", {
  seen <- there({
    stopped <- vapply(c("__enter__", "__exit__"), function(name) {
      mode <- torch$no_grad()
      outcome({
        pressing$at_call_of(name)
        with(mode, NULL)
        Sys.sleep(0.01)
      })
    }, "")
    list(unname(stopped), torch$is_grad_enabled())
  })
  expect_identical(seen, list(c("interrupt", "interrupt"), TRUE))
})

test_that("a Ctrl-C at the end of a trace leaves PyTorch unwatched", {
  seen <- there({
    x <- pt_ones(2)
    compiled <- pt_compile(function(x) {
      y <- x * 2
      if (is.null(first)) pressing$at_call_of("__exit__", "torch.overrides")
      y
    })
    first <- NULL
    first <- outcome(list(compiled(x), Sys.sleep(0.01)))
    list(first, x$tolist(), as.vector(compiled(x)))
  })
  expect_equal(seen, list("interrupt", c(1, 1), c(2, 2)), ignore_attr = TRUE)
})

test_that("a call that was cut short gives no value to a handler that resumes", {
  seen <- there(outcome(withCallingHandlers(pressing$press(), interrupt = function(i) invokeRestart("resume"))))
  expect_match(seen, "cannot be resumed")
})

test_that("a packed value and a stored fit survive a Ctrl-C at their first use", {
  seen <- there({
    net <- nn$Sequential(nn$Linear(1, 1))
    packed <- pt_pack(net)
    fit <- train()
    stored <- unserialize(serialize(fit, NULL))
    pressing$at_call_of("unpack")
    first <- outcome(packed[[1]])
    pressing$at_call_of("model_from_bytes")
    list(
      first, outcome(predict(stored, mtcars)), packed[[1]]$weight$item() == net[[1]]$weight$item(),
      identical(predict(stored, mtcars), predict(fit, mtcars))
    )
  })
  expect_identical(seen, list("interrupt", "interrupt", TRUE, TRUE))
})

test_that("a fit says that it was interrupted, however late, and frees its folder", {
  seen <- there({
    folder <- tempfile()
    steps <- c("load", "_epoch", "beats_constant", "result", "model_to_bytes", "fitted")
    endings <- vapply(steps, function(name) {
      unlink(file.path(folder, "checkpoint.pt"))
      pressing$at_call_of(name)
      outcome(train(checkpoint = folder))
    }, "")
    pressing$in_training(pressing$swallowed)
    careless <- suppressMessages(train(pressing$Careless))
    list(unname(endings), careless$ending, nrow(careless$history), torch$get_deterministic_debug_mode())
  })
  expect_equal(seen, list(c("interrupt", rep("fit: interrupt", 5)), "interrupt", 0, 0))
})

test_that("Ctrl-C stops a tuning run", {
  skip_if_not_installed("tune")
  seen <- there({
    epochs <- 0
    press <- function(state) if ((epochs <<- epochs + 1) == 2) pressing$press()
    spec <- parsnip::mlp("regression", epochs = 3) |> parsnip::set_engine("retorch", members = 2, callbacks = !!press)
    list(outcome(tune::fit_resamples(spec, mpg ~ ., rsample::vfold_cv(mtcars, 2))), epochs)
  })
  expect_identical(seen, list("interrupt", 2))
})
