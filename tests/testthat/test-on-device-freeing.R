bytes_held <- function() {
  pt_gc()
  sum(pt_memory()$allocated_bytes) + if (is_simulated()) test_module("simdev")$allocated() else 0
}

# Each of `makers` makes a megabyte or more of tensors.
expect_all_freed <- function(makers) {
  before <- bytes_held()
  for (name in names(makers)) {
    makers[[name]]()
    after <- bytes_held()
    expect_lt(after - before, 1e4, label = name)
    before <- after
  }
}

layer <- function() pt_to(nn$Linear(500, 500), "auto")

test_that("what is made inside a function is freed, though Python holds an R function from there", {
  makers <- list(
    module = function() {
      width <- 500
      class <- pt_module("Net", function() self$fc <- nn$Linear(width, width), function(x) self$fc(x))
      net <- pt_to(class(), "auto")
      net(pt_ones(1, 500, device = "auto"))
    },
    nested_classes = function() {
      block <- pt_module("Block", function() self$fc <- layer(), function(x) self$fc(x))
      unbuilt <- pt_module("Unbuilt", inherit = block)
      net <- pt_module("Net", function(more) self$block <- if (more) unbuilt() else block())(FALSE)
      list(net)
    },
    field = function() {
      pt_module(initialize = function() {
        self$fc <- layer()
        self$steps <- list(function(x) x$relu())
      })()
    },
    compiled = function() {
      net <- layer()
      f <- pt_compile(function(x) net(x))
      f(pt_ones(1, 500, device = "auto"))
    },
    hook = function() {
      net <- layer()
      formula <- y ~ x
      seen <- pt_ones(500, 500)
      note <- function(output) seen <<- output
      list(formula, net$register_forward_hook(function(module, input, output) note(output)))
    },
    data_set = function() {
      big <- pt_ones(500, 500, device = "auto")
      data <- pt_dataset(length = 500, batch = function(i) big[i, ])
      length(data)
    }
  )
  expect_all_freed(makers)
})

test_that("a function that Python holds keeps what it uses, and shares it for as long as R can see it", {
  make <- function(gain, never = stop("forced")) {
    calls <- 0
    shift <- pt_ones(1)
    unused <- pt_ones(1)
    scaled <- function(x) x * gain + shift
    net <- nn$Identity()
    force(gain)
    net$register_forward_hook(function(module, input, output) scaled(output) + (calls <<- calls + 1))
    list(net = net, set = function(value) shift <<- value, get = function() list(calls, as.vector(unused)))
  }
  made <- make(10)
  pt_gc()
  made$set(100)
  expect_identical(as.vector(made$net(pt_ones(1))), 111)
  expect_identical(made$get(), list(1, 1))
  made <- made["net"]
  for (expected in c(112, 113)) {
    pt_gc()
    expect_identical(as.vector(made$net(pt_ones(1))), expected)
  }
})

test_that("variables that are found by a computed name, in a template or lazily are kept", {
  hooked <- function(make_hook) {
    net <- nn$Identity()
    net$register_forward_hook(make_hook())
    net
  }
  fill <- function(text, frame = parent.frame()) get(gsub("[{}]", "", text), frame)
  nets <- list(
    hooked(function(w1 = NULL) {
      w1 <- pt_ones(1)
      function(module, input, output) output + get(paste0("w", 1))
    }),
    hooked(function(w1 = NULL) {
      w1 <- pt_ones(1)
      function(module, input, output) output + fill("{w1}")
    }),
    hooked(function(later = w1) {
      w1 <- pt_ones(1)
      function(module, input, output) output + later
    }),
    hooked(function(w1 = NULL) {
      w1 <- pt_ones(1)
      own <- environment()
      function(module, input, output) output + own$w1
    }),
    (function(...) hooked(function() function(module, input, output) output + ..1))(pt_ones(1))
  )
  pt_gc()
  for (net in nets) expect_identical(as.vector(net(pt_ones(1))), 2)
})

test_that("a variable that was freed says so, and is never taken from further out", {
  hidden <- 5
  net <- local({
    hidden <- pt_ones(1)
    net <- nn$Identity()
    net$register_forward_hook(function(module, input, output) output + do.call(tolower("HIDDEN"), list()))
    net
  })
  pt_gc()
  expect_error(net(pt_ones(1)), "`hidden` was freed", class = "retorch_error_stale")
})

test_that("a model is freed though its hook or its field names it", {
  with_self <- function(code) {
    initialize <- eval(bquote(function() {
      self$fc <- layer()
      .(substitute(code))
    }))
    function() pt_module("Net", initialize, function(x) self$fc(x))()(pt_ones(1, 500, device = "auto"))$sum()$backward()
  }
  expect_all_freed(list(
    forward = with_self(self$fc$register_forward_hook(function(module, input, output) self$seen <- output$detach())),
    before = with_self(self$register_forward_pre_hook(function(module, input) self$count <- 1)),
    backward = with_self(self$register_full_backward_pre_hook(function(module, gradient) self$count <- 1)),
    tensor = with_self(self$fc$weight$register_hook(function(gradient) gradient * self$fc$in_features)),
    field = with_self(self$twice <- function(x) self$fc(self$fc(x))),
    environment = with_self(self$notes <- new.env()),
    long_list = with_self({
      self$layers <- lapply(1:40, function(i) nn$Identity())
      self$layers[[1]]$register_forward_hook(function(module, input, output) self$count <- 1)
    }),
    named = function() {
      net <- pt_module("Net", function() self$fc <- layer())()
      parts <- list(net = net, optimizer = torch$optim$SGD(net$parameters()))
      seen <- new.env()
      seen$net <- net
      net$register_forward_hook(function(module, input, output) seen$size <- c(net$fc$in_features, length(parts)))
    },
    each_other = function() {
      first <- layer()
      second <- layer()
      first$register_forward_hook(function(module, input, output) second(output))
      second$register_forward_pre_hook(function(module, input) first$eval())
    },
    own_tensor = function() {
      weights <- pt_ones(500, 500, device = "auto", requires_grad = TRUE)
      weights$register_hook(function(gradient) gradient * weights$detach())
    }
  ))
})

test_that("a model whose hook names it works while anything uses it, and is freed after that", {
  make <- function() {
    net <- layer()
    parts <- list(gain = pt_ones(1, device = "auto") * 2, deep = list(net))
    seen <- new.env()
    seen$calls <- 0
    net$register_forward_hook(function(module, input, output) {
      seen$calls <- seen$calls + 1
      output$new_ones(1) * parts$gain * net$in_features * seen$calls + parts$deep[[1]]$out_features
    })
    net
  }
  before <- bytes_held()
  in_r <- make()
  in_python <- nn$Sequential(make())
  with_field <- pt_module("Net", function() {
    self$fc <- layer()
    self$size <- function() self$fc$in_features
  })
  size <- with_field()$size
  for (calls in 1:3) {
    gc()
    pt_gc()
    for (net in list(in_r, in_python)) {
      expect_identical(as.vector(net(pt_ones(1, 500, device = "auto"))), 1000 * calls + 500)
    }
    expect_identical(size(), 500L)
  }
  rm(in_r, in_python, net, size)
  expect_lt(bytes_held() - before, 1e4)
})

test_that("a fit is freed once it is removed, and so is one that failed", {
  wide <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 500), nn$Linear(500, 500), nn$Linear(500, outputs))
  x <- matrix(sin(1:1e5), 200)
  train <- function(model = wide, ...) quiet_fit(model, x, x[, 1], epochs = 2, batch_size = 200, ...)
  makers <- list(
    plain = function() list(fit <- train(validation = 0.2, patience = 1), predict(fit, x)),
    further = function() list(fit <- train(), train(fit)),
    inline = function() {
      net <- wide(500, 1)
      loss <- function(output, target) mean((output - target)^2) + sum(net[[1]]$weight^2)
      fit <- train(net, loss = loss, callbacks = function(state) net, metrics = list(n = function(o, t) length(net)))
      fit$history
    },
    compiled = function() list(fit <- train(compile = TRUE), fit),
    own_class = function() {
      class <- pt_module("Net", function(n, k) self$net <- wide(n, k), function(x) self$net(x))
      list(fit <- train(class), fit)
    },
    failed = function() expect_error(train(callbacks = function(state) stop("enough")), "enough"),
    diverged = function() expect_error(train(loss = function(o, t) o$sum() * NaN), class = "retorch_error_nan_loss")
  )
  expect_all_freed(makers)
})
