# reticulate asks for the signature of each callable object that reaches R, also of the `self` of a method.

test_that("the signature of a callable object is found without its R methods", {
  asked <- 0
  # The limit turns an endless recursion into a failure.
  ask <- function(answer) if ((asked <<- asked + 1) > 5) stop("recursion") else answer
  equal <- pt_class("Equal", `__eq__` = function(other) ask(TRUE))
  proxy <- pt_class("Proxy", `__getattr__` = function(name) ask(toupper(name)))
  objects <- lapply(list(equal, proxy), function(base) pt_class("Twice", inherit = base, `__call__` = \(x) 2 * x)())
  expect_identical(c(objects[[1]](3), objects[[2]]$`__call__`(4)), c(6, 8))
  expect_identical(asked, 0)
  expect_true(objects[[1]] == 1)
  expect_identical(objects[[2]]$colour, "COLOUR")
})
