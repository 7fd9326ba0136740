# Each case is a function of `x`, a change to the world, and the cause why it is never replayed, if there is one.
replay_cases <- alist(
  list(x * k, k <- k + 1), list(x * y[2], y[2] <- -y[2]), list(x * settings$inner$k, settings$inner$k <- k + 7),
  list(x * mtcars$wt[1], mtcars$wt <- 2 * mtcars$wt), list(x * pi, pi <- pi + 1), list(exp(x), exp <- function(x) x),
  list(x * sd(y), sd <- function(x) 9), list(scaled(x), k <- k + 1), list(scaled(x), scaled <- function(x) x - 3),
  list(parts$f(x), k <- k + 1), list(lapply(parts, function(f) f(x))[[1]], k <- k + 1),
  list(do.call(paste0("sca", "led"), list(x)), k <- k + 1), list(sapply(list(x), name)[[1]], k <- k + 1),
  list(made(x), assign("by", k + 5, environment(made))), list(with(settings$inner, x * k * y[1]), y[1] <- y[1] + 1),
  list(x * nchar(format(pi)), options(digits = getOption("digits") - 1)), list(x * Negate(is_large)(1), k <- -k),
  list(attr(spec, "link")(x), k <- k + 1), list(x * as.numeric(format(time, "%H")), Sys.setenv(TZ = "Japan")),
  list(x * mean(y), mean.numeric <<- function(x, ...) 11),
  list(x * y[1], `[` <- function(x, i) .subset(x, i + 1)), list(x * (k + 1), `(` <- function(x) x * k),
  list(x * if (k > 0) 1 else 2, `if` <- function(test, yes, no) no),
  list({
    total <- 0
    lapply(1:2, function(i) total <<- total + k * x)
    total
  }, k <- k + 1),
  list(x * get("k", mode = "numeric"), k <- k + 1, "`get(\"k\", mode = \"numeric\")`"),
  list(x * if (exists("late")) late else 1, late <- k + 2, "`exists(\"late\")`"),
  list(x * tryCatch(late, error = function(error) 1), late <- k + 2, "catches an error"),
  list(eval(model), k <- k + 1, "`eval(model)`"),
  list(x * state$k, state$k <- state$k + 1, "`state` is an environment"),
  list(x * settings$state$k, state$k <- state$k + 1, "`state` is an environment"),
  list(x * getOption("retorch_test"), options(retorch_test = k + 5), "`getOption(\"retorch_test\")`"),
  list(x * base::readRDS(path), saveRDS(k + 5, path), "`base::readRDS(path)`"),
  list(x * sapply(path, readRDS)[[1]], saveRDS(k + 5, path), "`readRDS()`"),
  list(x * as.numeric(Sys.getenv("RETORCH_TEST")), Sys.setenv(RETORCH_TEST = k + 5), "Sys.getenv"),
  list(x * coef(lm(y ~ 1))[[1]], y <- y + 1, "`coef(lm(y ~ 1))`"), list(x * moving, k <- k + 1, "active binding"),
  list(x * length(thing), k <- k + 1, "`thing` is an object of class thing"),
  list(x * length(structure(1, class = "thing")), k <- k + 1, "an object of class thing"),
  list(x * (count <<- count + 1), NULL, "`count <<- ...`"), list(x * account$k, account$k <- k + 5, "environment"),
  list(built(x), k <- k + 1, "holds a function"), list(rapply(parts, \(f) f(x), how = "list")$f, k <- k + 1, "rapply"),
  list(x * tapply(1, 1, "scaled")[[1]], k <- k + 1), list(x * dotted(1), state$k <- state$k + 1, "`...`")
)

variables_of_world <- quote({
  k <- 2
  y <- c(1, 3)
  count <- 0
  time <- .POSIXct(1e9)
  name <- "scaled"
  model <- quote(x * k)
  state <- list2env(list(k = 2))
  settings <- list(inner = list(k = 3), state = state)
  scaled <- function(x) x * k
  is_large <- function(x) k > x
  parts <- list(f = scaled)
  built <- eval(bquote(function(x) .(scaled)(x)))
  spec <- structure(list(), link = scaled)
  made <- (function(by) function(x) x * by)(3)
  dotted <- (function(...) function(x) x * list(...)[[1]]$k)(state)
  thing <- structure(1, class = "thing")
  length.thing <- function(x) k # nolint: object_name_linter.
  makeActiveBinding("moving", function() k, environment())
})

new_world <- function(path) {
  world <- list2env(list(path = path, account = Account$new(k = 2)), parent = globalenv())
  eval(variables_of_world, world)
  saveRDS(2, path)
  world
}

Account <- methods::setRefClass("Account", list(k = "numeric"), where = environment()) # nolint: object_name_linter.

places <- list(
  lift = pt_lift, grad = function(f) `attr<-`(function(x) x * slope(x), "shown", slope <- pt_grad(f)),
  compile = function(f) on_tensor(pt_compile(f)), module = function(f) on_tensor(pt_compile(pt_module(forward = f)()))
)

on_tensor <- function(f) `attr<-`(function(x) f(pt_tensor(x, dtype = "float64"))$item(), "shown", f)

test_that("after any one change, a second call gives what plain R gives", {
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", 1)))
  for (case in lapply(replay_cases, function(case) as.list(case)[-1])) {
    is_linear <- !grepl("exp|- 3|count", deparse1(case[1:2]))
    for (place in sample(setdiff(names(places), if (!is_linear) "grad"), 2)) {
      withr::with_options(list(digits = 7, retorch_test = 2), withr::with_envvar(c(RETORCH_TEST = 2, TZ = "UTC"), {
        info <- paste(place, deparse1(case[[1]]))
        world <- new_world(withr::local_tempfile())
        f <- rlang::new_function(alist(x = ), case[[1]], world)
        run <- places[[place]](f)
        said <- capture_messages(for (x in runif(2)) before <- run(x))
        cause <- case[3][[1]]
        expect_length(said, length(cause))
        printed <- capture_output(print(attr(run, "shown") %||% run))
        if (length(cause)) expect_match(c(said, printed), cause, fixed = TRUE)
        eval(case[[2]], world)
        x <- runif(1)
        count <- world$count
        got <- suppressMessages(run(x))
        world$count <- count
        expect_equal(got, f(x), info = info)
        suppressWarnings(rm("mean.numeric", envir = globalenv()))
      }))
    }
  }
})

test_that("a vector that data.table changes in place is seen, as a variable and as an argument", {
  skip_if_not_installed("data.table")
  for (place in places) {
    table <- data.table::data.table(y = as.double(1:200))
    y <- table$y
    run <- place(function(x) sum(x * y))
    expect_identical(c(run(1), run(2)), c(20100, 40200))
    data.table::set(table, 1L, "y", 101)
    expect_identical(run(1), 20200)
  }
  gradient <- pt_grad(function(x, y) sum(x * y))
  expect_identical(gradient(1, y), 20200)
  data.table::set(table, 1L, "y", 1)
  expect_identical(gradient(1, y), 20100)
})

test_that("a log, output and warnings come at every call", {
  for (place in places) {
    log <- character()
    logged <- place(function(x) x * length(log <<- c(log, "x")))
    suppressMessages(for (i in 1:3) logged(1))
    expect_length(log, 3L)
    path <- withr::local_tempfile()
    written <- place(function(x) x * length(list(cat("line\n", file = path, append = TRUE))))
    suppressMessages(for (i in 1:3) written(1))
    expect_length(readLines(path), 3L)
    loud <- place(function(x) x * length(list(cat("here"))))
    warns <- place(function(x) x * length(sqrt(-1)))
    for (i in 1:2) {
      expect_output(suppressMessages(loud(1)), "^here$")
      expect_warning(suppressMessages(warns(1)), "NaNs produced")
    }
  }
})

test_that("a variable that a function creates with `<<-` is no input of a replay", {
  withr::defer(rm("retorch_made", envir = globalenv()))
  f <- pt_lift(function(x) (retorch_made <<- 2) * x)
  expect_message(f(1), "`retorch_made <<- ...`")
  assign("retorch_made", 5, globalenv())
  expect_identical(c(f(1), retorch_made), c(2, 2))
})

test_that("a function is serialised without its recordings, and a worker gets its variables", {
  world <- list2env(list(y = sqrt(1:1e4)), parent = globalenv())
  f <- rlang::new_function(alist(x = ), quote(sum(x * y)), world)
  for (made in list(pt_grad(f), pt_compile(f))) {
    size <- length(serialize(made, NULL))
    made(pt_ones(1))
    expect_no_warning(expect_lt(length(serialize(made, NULL)), size + 1e4))
    expect_equal(unserialize(serialize(made, NULL))(pt_ones(1))$item(), sum(world$y), tolerance = 1e-5)
    skip_if_not_installed("globals")
    expect_contains(names(globals::globalsOf(quote(made(1)), mustExist = FALSE)), "y")
  }
})
