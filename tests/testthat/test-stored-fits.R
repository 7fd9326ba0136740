reread <- function(fit, ...) unserialize(serialize(fit, NULL, ...))

normed <- function() nn$Sequential(nn$Linear(2, 4), nn$BatchNorm1d(4), nn$Tanh(), nn$Linear(4, 1))

fit_of <- function(net = normed()) quiet_fit(net, mpg ~ wt + hp, mtcars, seed = 1, device = "cpu", epochs = 1)

test_that("a fit is saved with every later change to its model", {
  weights <- pt_save(normed(), withr::local_tempfile())
  changes <- alist(
    with(torch$no_grad(), net[[4]]$bias$add_(1)), net[[4]]$bias$data$add_(1), net[[4]]$bias$data <- pt_ones(1),
    net[[2]]$running_mean$fill_(3), net$load_state_dict(normed()$state_dict()), pt_load(weights, into = net),
    net[[3]] <- nn$ReLU(), net[[2]]$eps <- 5, net$bfloat16(), fit$model[[4]] <- nn$Linear(4, 1), fit$model <- normed(),
    fit[["model"]] <- normed(), fit$scalings[[1]]$center <- c(0, 0),
    {
      net(pt_randn(5, 2))$sum()$backward()
      torch$optim$SGD(net$parameters(), lr = 0.1)$step()
    }
  )
  for (change in changes) {
    fit <- fit_of(net <- normed())
    before <- predict(fit, mtcars)
    eval(change)
    expected <- predict(reread(fit), mtcars)
    expect_identical(predict(fit, mtcars), expected, label = deparse1(change))
    expect_false(identical(before, expected), label = deparse1(change))
  }
})

test_that("a change to a fit that was read is saved too, also for another R in another locale", {
  data <- transform(mtcars, g = c("Gr\u00f6\u00dfe", "b"))
  half <- function(x) x / 2
  fit <- reread(quiet_fit(mlp, mpg ~ half(wt) + g, data, device = "cpu"))
  fit$model[[3]]$bias$data$add_(1)
  save(fit, file = path <- withr::local_tempfile())
  reopen <- function(path, data) {
    loadNamespace("retorch")
    predict(get(load(path)), data)
  }
  seen <- callr::r(reopen, list(path, data), env = c(callr::rcmd_safe_env(), LC_ALL = "C"))
  expect_equal(seen, predict(fit, data))
})

test_that("a packed fit is saved with a change to the module that was packed beside it", {
  fit <- fit_of(net <- normed())
  packed <- pt_pack(list(net = net, fit = fit))
  packed$net[[4]]$bias$data$add_(1)
  expect_equal(predict(reread(packed$fit), mtcars), predict(fit, mtcars) + sd(mtcars$mpg), tolerance = 1e-6)
})

test_that("saving changes nothing in a fit, and gives the same bytes until its model changes", {
  fit <- fit_of(net <- normed())
  trained <- predict(fit, mtcars)
  saved <- unique(replicate(4, serialize(fit, NULL), simplify = FALSE))
  expect_length(saved, 1)
  net[[4]]$bias$data$add_(1)
  expect_false(identical(serialize(fit, NULL), saved[[1]]))
  fit_of(net)
  expect_identical(predict(reread(fit), mtcars), trained)
  expect_identical(predict(fit, mtcars), trained)
})

test_that("a hook that looks on is left out of a saved fit, and one that may change results is refused", {
  fit <- fit_of()
  seen <- NULL
  fit$model$register_forward_hook(function(module, input, output) seen <<- output)
  expect_identical(predict(expect_no_warning(reread(fit)), mtcars), predict(fit, mtcars))
  double <- function(x) x$mul_(2)
  hooks <- c(
    function(m, i, o) o * 2, function(m, i, o) invisible(o$mul_(2)), function(m, i, o) m$training <- TRUE,
    function(m, i, o) invisible(double(o))
  )
  for (hook in hooks) {
    handle <- fit$model$register_forward_hook(hook)
    expect_warning(copy <- reread(fit), "hook", class = "retorch_warning_fit")
    expect_error(predict(copy, mtcars), "hook", class = "retorch_error_stale")
    handle$remove()
  }
})

test_that("a fit whose device has failed is still saved, and says as what", {
  fit <- fit_of()
  local_mocked_bindings(packed_model = function(...) abort_retorch("kernel_fault", "The GPU has failed."))
  expect_no_warning(c(isNamespace(fit$stored), utils::capture.output(utils::str(fit$stored))))
  expect_warning(copy <- reread(fit), "GPU has failed", class = "retorch_warning_fit")
  expect_warning(expect_identical(predict(copy, mtcars), predict(fit, mtcars)), class = "retorch_warning_fit")
})

test_that("damage to weights, scaling, levels or a formula is reported", {
  gain <- 1.234567
  data <- transform(mtcars, g = c("first", "second"))
  fit <- quiet_fit(nn$Linear, mpg ~ poly(hp, 2) + I(wt * gain + 7.654321) + g, data, device = "cpu")
  bytes <- serialize(fit, NULL)
  numbers <- c(fit$predictor_scaling$scale[[3]], fit$outcome_scaling$center, gain, 7.654321)
  weight <- writeBin(as.vector(fit$model$bias), raw(), size = 4, endian = "little")
  for (mark in c(list(weight, charToRaw("second")), lapply(numbers, writeBin, raw(), endian = "big"))) {
    at <- grepRaw(mark, bytes, fixed = TRUE, all = TRUE) + 2L
    damaged <- unserialize(replace(bytes, at, xor(bytes[at], as.raw(1))))
    expect_error(predict(damaged, data), "damaged", class = "retorch_error_file")
    expect_error(pt_save(damaged, withr::local_tempfile()), "damaged", class = "retorch_error_file")
  }
  expect_error(damaged$outcomes <- NULL, "damaged", class = "retorch_error_file")
})

test_that("a sound fit is not taken for a damaged one", {
  calls <- 0
  counted <- function(x) {
    calls <<- calls + 1
    x
  }
  fit <- quiet_fit(nn$Linear, mpg ~ counted(wt) + poly(hp, 2), mtcars, device = "cpu")
  expected <- predict(fit, mtcars)
  for (copy in list(reread(fit, ascii = TRUE), reread(fit, version = 2), reread(reread(fit), xdr = FALSE))) {
    expect_equal(predict(copy, mtcars), expected)
  }
})

test_that("methods and functions in PyTorch's decorators survive", {
  state <- function(x) list(x$dtype == torch$float32, torch$is_grad_enabled(), torch$is_inference_mode_enabled())
  outside <- torch$set_grad_enabled(FALSE)(state)
  net <- pt_module(
    "Decorated",
    initialize = function() {
      self$fc <- nn$Linear(2, 1)
      self$field <- torch$no_grad()(state)
    },
    forward = torch$enable_grad()(function(x) self$fc(x)), plain = torch$no_grad()(function(x) state(self(x))),
    inferred = torch$inference_mode()(function(x) state(self$fc(x))), helped = function(x) outside(x),
    both = torch$no_grad()(torch$autocast("cpu", dtype = torch$bfloat16)(function(x) state(self$fc(x))))
  )
  fit <- expect_no_warning(fit_of(net()))
  states <- function(fit) {
    lapply(c("plain", "inferred", "helped", "both", "field"), function(name) unlist(fit$model[[name]](pt_ones(1, 2))))
  }
  expect_identical(states(fit)[[4]], c(FALSE, FALSE, FALSE))
  for (copy in list(reread(fit), pt_load(pt_save(fit, withr::local_tempfile())))) {
    expect_identical(list(predict(copy, mtcars), states(copy)), list(predict(fit, mtcars), states(fit)))
  }
})

test_that("what cannot be kept is named", {
  holding <- function(member) pt_module("Net", inherit = nn$Linear, extra = member)(2, 1)
  expect_warning(fit_of(holding(torch$profiler$record_function("x")(function() 1))), "decorator")
  expect_warning(fit_of(holding(new.env())), "class environment")
})

test_that("a fit of pt_mlp() opens without trust, and so does a model that is built on its module", {
  fit <- quiet_fit(pt_mlp(4, members = 2), mpg ~ wt + factor(cyl), mtcars, device = "cpu")
  wrapped <- quiet_fit(nn$Sequential(fit$model, nn$Linear(1, 1)), mpg ~ wt + factor(cyl), mtcars, device = "cpu")
  loaded <- pt_load(pt_save(list(fit, wrapped), withr::local_tempfile()))
  expect_identical(predict(loaded[[1]], mtcars), predict(fit, mtcars))
  expect_identical(predict(loaded[[2]], mtcars), predict(wrapped, mtcars))
})

test_that("a file of weights has the scaling, for other programs and for further training", {
  fit <- quiet_fit(nn$Linear, mpg ~ wt + factor(am) + one, transform(mtcars, one = 2), device = "cpu")
  safe <- pt_save(fit$model, withr::local_tempfile(fileext = ".safetensors"))
  fresh <- pt_load(pt_save(pt_load(safe, into = nn$Linear(4, 1)), withr::local_tempfile()), into = nn$Linear(4, 1))
  for (path in c(safe, pt_save(fresh, withr::local_tempfile(fileext = ".safetensors")))) {
    about <- jsonlite::fromJSON(pt_import("safetensors")$safe_open(path, "pt")$metadata()$retorch)[[1]]
    expect_identical(about$input_scaling$columns[[1]], colnames(model.matrix(fit, transform(mtcars, one = 2))))
    expect_equal(about$input_scaling$center[[1]][[1]], mean(mtcars$wt))
    expect_equal(about$input_scaling$scale[[1]], c(sd(mtcars$wt), 1, 1, NA))
    expect_equal(unlist(with(about$outcome_scaling, c(center, scale))), c(mean(mtcars$mpg), sd(mtcars$mpg)))
  }
  again <- function(data) standing_fit(pt_load(safe, into = nn$Linear(4, 1)), mpg ~ wt + factor(am) + one, data)
  expect_no_warning(again(transform(mtcars, one = 2)))
  expect_warning(again(transform(mtcars[1:9, ], one = 2)), class = "retorch_warning_preprocessing")
})

test_that("long vectors of every type come back as they were", {
  count <- slice_length + 40
  values <- list(
    data.frame(
      x = c(NA, NaN, seq_len(count - 2) / 3), i = seq_len(count), l = rep_len(c(TRUE, NA), count), f = gl(3, 1, count),
      text = rep_len(c("\u00e9", NA, "", "NA", iconv("\u00e0", "UTF-8", "latin1")), count), day = .Date(seq_len(count))
    ),
    matrix(1i * 1:80, 40, dimnames = list(paste0("r", 1:40), NULL)), as.raw(0:255), rep(NA_character_, 50),
    stats::setNames(1:50, 1:50), factor(1:99), split(iris, iris$Species), as.POSIXlt(.Date(1:40))
  )
  expect_identical(pt_load(pt_save(values, withr::local_tempfile())), values)
})

test_that("a long vector without attributes is a list for Python", {
  long <- 1:10500
  values <- list(a = long, b = long / 3, c = long > 9, d = rep("\u00e9", 10500), e = paste(long), f = state.name)
  path <- pt_save(values, withr::local_tempfile())
  expect_identical(pt_load(path), values)
  plain <- reticulate::import("torch")$load(path, weights_only = TRUE)
  expect_identical(plain, values)
})

test_that("saving a data frame takes at most five times its size", {
  skip_if_not(file.access("/proc/self/clear_refs", 2L) == 0L)
  ratios <- callr::r(function() {
    bytes <- function(key) 1024 * as.numeric(gsub("\\D", "", grep(key, readLines("/proc/self/status"), value = TRUE)))
    retorch::pt_save(iris, path <- tempfile())
    vapply(list(runif(2e6), gl(5, 1, 4e6), rep_len(strrep(letters, 40), 2e6)), function(column) {
      data <- data.frame(column)
      gc()
      cat("5", file = "/proc/self/clear_refs")
      before <- bytes("VmRSS")
      retorch::pt_save(data, path)
      (bytes("VmHWM") - before) / as.numeric(utils::object.size(data))
    }, 0)
  })
  expect_lt(max(ratios), 5)
})

test_that("a fit and a checkpoint notice another function, layer, tensor or long vector in a variable", {
  net <- pt_module(
    initialize = function(inputs, outputs) self$fc <- nn$Linear(inputs, outputs),
    forward = function(x) self$fc(parts$act(x) * parts$gain + sum(parts$shifts))
  )
  first <- list(act = torch$tanh, gain = pt_tensor(2), shifts = numeric(200))
  changes <- list(act = torch$sigmoid, act = nn$ReLU(), gain = pt_tensor(3), shifts = rep(0.01, 200))
  folder <- withr::local_tempdir()
  train <- function() quiet_fit(net, mpg ~ wt, mtcars, checkpoint = folder, seed = 1, device = "cpu")
  for (i in seq_along(changes)) {
    parts <- first
    fit <- train()
    expected <- expect_no_message(predict(fit, mtcars))
    parts[names(changes)[[i]]] <- changes[i]
    expect_identical(predict(unserialize(serialize(fit, NULL)), mtcars), expected)
    expect_message(expect_identical(predict(fit, mtcars), expected), "has changed")
    expect_error(train(), "another value of a variable", class = "retorch_error_file")
  }
})
