stack <- pt_module(
  "Stack",
  initialize = function(sizes, note = NULL) {
    self$layers <- list()
    for (i in seq_along(sizes)[-1]) self$layers[[i - 1]] <- nn$Linear(sizes[[i - 1]], sizes[[i]])
    self$register_buffer("shift", pt_ones(1))
    self$note <- note
  },
  forward = function(x) Reduce(function(x, layer) layer(x), self$layers, x) + self$shift,
  describe = function(more) list(self$note, more, self$unit),
  unit = "cm"
)

test_that("a class from R is a real module, whose lists of layers and buffers are registered", {
  net <- pt_to(stack(c(4, 5, 2)), "auto")
  expect_true(python("isinstance(net, torch.nn.Module) and type(net) is cls", net = net, cls = stack))
  expect_named(net$state_dict(), c("shift", paste0("layers.", c(0, 0, 1, 1), c(".weight", ".bias"))))
  expect_identical(pt_device_of(net), pt_device())
  expected <- Reduce(
    function(x, layer) t(as.array(layer$weight) %*% t(x) + as.vector(layer$bias)), net$layers, flowers()
  )
  expect_equal(as.array(net(flowers())), unname(expected + 1), tolerance = 1e-5)
})

test_that("R values stay R's, in fields and as arguments", {
  for (note in list(iris[1:2, ], factor("a"), c(a = 1), 5, NA, y ~ x, sum, list(1, "a"), diag(2))) {
    expect_identical(stack(1:2, note)$describe(note), list(note, note, "cm"))
  }
})

test_that("named, nested and mixed lists keep their form", {
  net <- pt_module(initialize = function() {
    self$parts <- list(train = nn$Linear(1, 1), more = list(nn$Parameter(pt_ones(2)), sqrt, NULL), rate = 0.5)
  })()
  expect_length(net$parameters(), 3)
  expect_named(net$parts, c("train", "more", "rate"))
  expect_identical(list(net$parts$more[2:3], net$parts$rate), list(list(sqrt, NULL), 0.5))
  net$parts <- list()
  expect_length(net$parameters(), 0)
})

test_that("super reaches parents in R and in Python", {
  doubled <- pt_module("Doubled", inherit = stack, forward = function(x) 2 * super$forward(x))
  child <- pt_module("Child", inherit = doubled, initialize = function() super$initialize(c(4, 1), "note"))()
  expect_equal(as.array(child(flowers())), 2 * (as.array(child$layers[[1]](flowers())) + 1), tolerance = 1e-5)
  expect_identical(child$describe(1), list("note", 1, "cm"))
  scaled <- pt_module(
    "Scaled",
    inherit = nn$Linear,
    initialize = function(n) {
      self$gain <- nn$Parameter(pt_tensor(3))
      super$initialize(n, 1, bias = FALSE)
    },
    forward = function(x) super$forward(x) * self$gain
  )(4)
  expect_setequal(names(scaled$state_dict()), c("gain", "weight"))
  expect_equal(as.array(scaled(flowers())), unname(3 * flowers() %*% t(as.array(scaled$weight))), tolerance = 1e-5)
})

test_that("a copy has its own self, and Python can make an instance", {
  net <- stack(c(1, 1))
  copy <- twin_of(net)
  copy$shift$add_(1)
  expect_equal(as.vector(copy(0)) - as.vector(net(0)), 1, tolerance = 1e-6)
  expect_length(python("cls([2, 3, 4])", cls = stack)$parameters(), 4)
})

test_that("custom autograd functions and hooks run in backward", {
  cube <- pt_module(
    "Cube",
    inherit = torch$autograd$Function,
    forward = function(ctx, x, scale) {
      ctx$save_for_backward(x)
      ctx$scale <- scale
      scale * x^3
    },
    backward = function(ctx, grad) list(3 * ctx$scale * ctx$saved_tensors[[1]]^2 * grad, NULL)
  )
  x <- pt_tensor(c(1, 2), device = "auto", requires_grad = TRUE)
  y <- cube$apply(x, 0.5)
  y$register_hook(function(grad) -grad)
  y$sum()$backward()
  expect_identical(as.vector(x$grad), -1.5 * c(1, 4))
})

test_that("the user's conditions come out as themselves, also from a fit", {
  failing <- function(signal) {
    pt_module(inherit = nn$Linear, forward = function(x) {
      signal()
      super$forward(x)
    })(4, 3)
  }
  expect_error(failing(function() rlang::abort("no", "mine"))(flowers()), class = "mine")
  expect_error(quiet_fit(failing(function() rlang::abort("no", "mine")), flowers(), iris$Species), class = "mine")
  expect_warning(failing(function() rlang::warn("hm", "mine"))(flowers()), class = "mine")
  expect_true(tryCatch(failing(rlang::interrupt)(flowers()), interrupt = function(interrupt) TRUE))
})

test_that("a class that cannot be made is refused", {
  calls <- alist(
    pt_module(1), pt_module("A", 1), pt_module("A", NULL, NULL, sum), pt_module("A", inherit = nn$Linear(1, 1))(),
    pt_module("A")(1), pt_module("A", inherit = torch$autograd$Function)()
  )
  for (call in calls) expect_error(eval(call), class = "retorch_error_argument")
})

test_that("a layer cannot be a field's default, nor a field hide a method", {
  expect_error(pt_module(layer = nn$Linear(1, 1)), "self\\$layer", class = "retorch_error_argument")
  expect_error(pt_module(initialize = function() self$train <- "all")(), "`train`", class = "retorch_error_argument")
})
