skip_on_os("windows")

# These tests fork, take signals and run in the C locale, as under cron. So they share a process of their own.
session <- callr::r_session$new(
  callr::r_session_options(env = c(callr::rcmd_safe_env(), LANG = "C", LC_ALL = "C")),
  wait_timeout = 60000
)
withr::defer(session$kill_tree())

in_session <- function(code) {
  run <- function(code) {
    library(retorch)
    withr::local_dir(withr::local_tempdir())
    # UTF-8 bytes with no mark, as read.csv() and dir() give them here.
    cafe <- rawToChar(as.raw(c(0x63, 0x61, 0x66, 0xc3, 0xa9)))
    fit <- function(..., epochs = 2) suppressWarnings(pt_fit(..., epochs = epochs, seed = 1, verbose = FALSE))
    hung_forks <- function(count) {
      x <- pt_ones(3)
      sum(replicate(count, {
        child <- parallel::mcparallel(as.vector(sum(x)))
        is_hung <- !identical(parallel::mccollect(child, wait = FALSE, timeout = 10)[[1L]], 3)
        if (is_hung) tools::pskill(child$pid, 9L)
        is_hung
      }))
    }
    eval(code, list2env(list(cafe = cafe, fit = fit, hung_forks = hung_forks)))
  }
  session$run(run, list(substitute(code)))
}

test_that("in the C locale, text and paths keep their bytes, and R keeps its locale", {
  seen <- in_session({
    values <- list(cafe, "caf\u00e9", list(s = c(cafe, "caf\u00e9")), stats::setNames(list(1), cafe), factor(cafe))
    pt_save(values, paste0(cafe, ".pt"))
    torch$save(pt_ones(1), paste0(cafe, "-2.pt"))
    scaled <- eval(str2lang(sprintf("local({ `%s` <- 3; function(x) paste(x * `%s`, '%s') })", cafe, cafe, cafe)))
    pt_save(scaled, "f.pt")
    pt_save(stats::setNames(list(pt_ones(1)), cafe), "n.safetensors")
    is_same <- identical(pt_load(paste0(cafe, ".pt")), values) && identical(names(pt_load("n.safetensors")), cafe)
    list(
      is_same = is_same, locale = Sys.getlocale("LC_CTYPE"),
      has_files = file.exists(paste0(cafe, c(".pt", "-2.pt"))), letters = pt_import("builtins")$len(cafe),
      is_same_function = identical(pt_load("f.pt")(2), scaled(2)),
      refusal = tryCatch(pt_save(1, "caf\xe9.pt"), retorch_error_argument = conditionMessage)
    )
  })
  expect_mapequal(
    seen[-6], list(is_same = TRUE, locale = "C", has_files = c(TRUE, TRUE), letters = 4L, is_same_function = TRUE)
  )
  expect_match(seen$refusal, "caf<e9>.pt\" is not UTF-8", fixed = TRUE)
})

test_that("in the C locale, a fit knows its levels and columns, marked or not, and after it is saved", {
  right <- in_session({
    data <- data.frame(y = rep(c(cafe, "tea"), 20), drink = rep(c(cafe, "water"), 20), noise = sin(1:40))
    names(data)[[3]] <- cafe
    trained <- fit(nn$Linear, y ~ ., data, lr = 0.2, epochs = 10, checkpoint = cafe)
    pt_save(trained, "fit.pt")
    marked <- replace(data, "drink", list(rep(c("caf\u00e9", "water"), 20)))
    predicted <- list(predict(trained, data), predict(trained, marked), predict(pt_load("fit.pt"), data))
    c(vapply(predicted, function(each) mean(as.character(each) == data$y), 0), dir.exists(cafe))
  })
  expect_identical(right, rep(1, 4))
})

test_that("a fit goes between a UTF-8 session and the C locale, with accents in its formula, columns and classes", {
  skip_if_not(suppressWarnings(withr::with_locale(c(LC_CTYPE = "C.UTF-8"), l10n_info()[["UTF-8"]])))
  withr::local_locale(c(LC_CTYPE = "C.UTF-8"))
  folder <- withr::local_tempdir()
  # ASCII source for both sessions. Its bytes are UTF-8, with no mark.
  job <- quote(function(folder, here, there) {
    e <- rawToChar(as.raw(c(0xc3, 0xa9)))
    data <- data.frame(y = rep(c(e, "b"), 20), city = rep(c(e, "Bern"), 20), z = rep(1:0, 20))
    names(data)[[3]] <- paste0("z", e)
    formulas <- gsub("E", e, c("I(city == 'E')", "relevel(factor(city), 'E')", "log1p(`zE`)", "."), useBytes = TRUE)
    paths <- function(session, i) file.path(folder, paste0(session, i, c(".pt", ".rds")))
    unlist(lapply(seq_along(formulas), function(i) {
      formula <- stats::as.formula(paste("y ~", formulas[[i]]))
      fit <- pt_fit(nn$Linear, formula, data, epochs = 10, lr = 0.2, seed = 1, verbose = FALSE)
      pt_save(fit, paths(here, i)[[1]])
      saveRDS(fit, paths(here, i)[[2]])
      # readRDS() itself loses a name with an accent in the C locale.
      others <- if (file.exists(paths(there, i)[[1]])) {
        c(list(pt_load(paths(there, i)[[1]])), if (i != 3) list(suppressWarnings(readRDS(paths(there, i)[[2]]))))
      }
      vapply(others, function(other) mean(as.character(predict(other, data)) == data$y), 0)
    }))
  })
  eval(job)(folder, "utf8", "c")
  expect_identical(eval(bquote(in_session((.(job))(.(folder), "c", "utf8")))), rep(1, 7))
  expect_identical(eval(job)(folder, "utf8", "c"), rep(1, 7))
})

test_that("a forked child never hangs, whichever thread of Python's runs", {
  hung <- in_session({
    watched <- attr(pt_watch(hung_forks(10), interval = 0.01, device = "cpu"), "value")
    viewed <- NULL
    withr::with_options(list(viewer = function(url) viewed <<- c(viewed, url)), suppressMessages(suppressWarnings(
      pt_fit(nn$Linear, mpg ~ wt, mtcars, epochs = 3, callbacks = function(state) {
        if (state$epoch == 1) Sys.sleep(1.1)
        if (state$epoch == 3) viewed <<- list(viewed, hung_forks(10))
      })
    )))
    # It holds the lock whenever R does not, so that without the guard every child hangs.
    busy <- reticulate::py_run_string(local = TRUE, paste(
      "import threading", "done = threading.Event()",
      "threading.Thread(target=lambda done=done: all(iter(lambda: not done.is_set(), False))).start()",
      sep = "\n"
    ))
    beside_busy <- hung_forks(3)
    busy$done$set()
    c(watched, viewed[[2]], beside_busy, served = length(viewed[[1]]))
  })
  expect_identical(hung, c(0L, 0L, 0L, served = 1L))
})

test_that("Ctrl-C while a file is written is an interrupt, and a fit so far comes back", {
  seen <- in_session({
    # The signal comes from within the fifth write, so that it always meets torch's writer at work.
    reticulate::py_run_string(paste(
      "import signal, torch", "save, due = torch.save, []",
      "class Interrupting:",
      "  def __init__(self, file): self.file, self.writes, self.flush = file, 0, file.flush",
      "  def write(self, data):",
      "    self.writes += 1",
      "    if self.writes == 5: signal.raise_signal(signal.SIGINT)",
      "    return self.file.write(data)",
      "torch.save = lambda x, file: save(x, Interrupting(file) if due and due.pop(0) else file)",
      sep = "\n"
    ))
    interrupt_at <- function(number) reticulate::py_run_string(sprintf("due[:] = [0] * %d + [1]", number - 1L))
    pt_save(1, "m.pt")
    interrupt_at(1)
    saving <- tryCatch(pt_save(list(pt_ones(9), pt_ones(9)), "m.pt"), interrupt = function(interrupt) "interrupt")
    train <- function(...) suppressMessages(fit(nn$Linear, mpg ~ wt, mtcars, epochs = 5, ...))
    interrupt_at(3)
    stopped <- train(checkpoint = "ck")
    interrupt_at(1)
    finishing <- train()
    reticulate::py_run_string("torch.save = save")
    list(
      saving, pt_load("m.pt"), stopped$ending, nrow(stopped$history), finishing$ending,
      identical(train(checkpoint = "ck")$history, finishing$history), dir(all.files = TRUE, recursive = TRUE)
    )
  })
  expect_identical(seen, list("interrupt", 1, "interrupt", 3L, "interrupt", TRUE, c("ck/checkpoint.pt", "m.pt")))
})

test_that("an unreadable file is called unreadable", {
  said <- in_session({
    pt_save(1, "m.pt")
    Sys.chmod(c(tempdir(), ".", "m.pt"), c("755", "755", "000"), use_umask = FALSE)
    parallel::mccollect(parallel::mcparallel({
      if (pt_import("os")$getuid() == 0) pt_import("os")$setuid(65534L)
      tryCatch(pt_load("m.pt"), retorch_error_file = conditionMessage)
    }))[[1]]
  })
  expect_match(said, "m.pt is unreadable")
})

test_that("a second fit on a checkpoint's folder is refused, and the first goes on", {
  folder <- withr::local_tempdir()
  train <- function(...) quiet_fit(nn$Linear, mpg ~ wt, mtcars, checkpoint = folder, ...)
  first <- train(callbacks = function(state) expect_error(train(), "Another fit", class = "retorch_error_file"))
  expect_identical(first$ending, "epochs")
  # Neither does a fit that has failed keep the folder.
  expect_error(train(epochs = 4, callbacks = function(state) stop("mine")), "mine")
  expect_error(train(batch_size = 7), "another batch size")
  expect_identical(nrow(train(epochs = 4)$history), 4L)
})

test_that("a write-protected file is not replaced", {
  path <- withr::local_tempfile(lines = "mine")
  Sys.chmod(path, "444")
  for (call in alist(pt_save(2, path), pt_snapshot(path), pt_watch(1, log = path))) {
    expect_error(eval(call), "write-protected", class = "retorch_error_file")
  }
  expect_identical(readLines(path), "mine")
})

test_that("text that is not UTF-8 is refused by name, and Latin-1 that is marked is kept", {
  skip_if_not(l10n_info()[["UTF-8"]] || is_c_locale())
  path <- withr::local_tempfile()
  for (value in list("caf\xe9", c("a", "caf\xe9"), data.frame(a = "caf\xe9"), stats::setNames(list(1), "caf\xe9"))) {
    expect_error(pt_save(value, path), "caf<e9>", class = "retorch_error_argument")
  }
  pt_save(iconv("caf\u00e9", "UTF-8", "latin1"), path)
  expect_identical(pt_load(path), "caf\u00e9")
})

test_that("options for printing numbers do not make a checkpoint another's", {
  small <- 0.00001
  loss <- function(output, target) mean((output - target)^2) * (0.5 + small)
  train <- function(n, folder) quiet_fit(nn$Linear, mpg ~ wt, mtcars, loss = loss, checkpoint = folder, epochs = n)
  odd <- list(OutDec = ",", scipen = 100)
  folder <- withr::local_tempdir()
  withr::with_options(odd, train(1, folder))
  expect_identical(nrow(train(2, folder)$history), 2L)
  # As an older retorch wrote it.
  older <- withr::local_tempdir()
  rlang::with_bindings(withr::with_options(odd, train(1, older)), follows_print_options = TRUE, .env = the)
  expect_identical(nrow(withr::with_options(odd, train(2, older))$history), 2L)
})

test_that("under warn = 2, no warning during or after training costs the fit", {
  warning_layer <- python_module(
    "import torch, warnings", "class Layer(torch.nn.Linear):", "  calls = 0", "  def forward(self, x):",
    "    self.calls += 1", "    if self.calls > 20: warnings.warn('late')", "    return super().forward(x)"
  )$Layer(1, 1)
  warning_layer$register_forward_hook(function(module, input, output) NULL)
  said <- character()
  # A handler that muffles warnings, as testthat's does, would hide the error.
  fit <- withr::with_options(list(warn = 2), withCallingHandlers(
    pt_fit(warning_layer, mpg ~ wt, mtcars, epochs = 30, verbose = FALSE),
    warning = function(warning) stop(conditionMessage(warning)),
    message = function(message) {
      said <<- c(said, conditionMessage(message))
      invokeRestart("muffleMessage")
    }
  ))
  expect_identical(nrow(fit$history), 30L)
  for (words in c("late", "saveRDS")) expect_match(said, words, all = FALSE)
})

test_that("a saved fit leaves out the global variables that have its columns' names", {
  rlang::local_bindings(wt = new.env(), .env = globalenv())
  fit <- quiet_fit(nn$Linear, mpg ~ log(wt), mtcars)
  expect_identical(predict(pt_load(pt_save(fit, withr::local_tempfile())), mtcars), predict(fit, mtcars))
})
