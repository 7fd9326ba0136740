test_that("the inductor backend gives the same values and gradients", {
  skip_on_cran()
  skip_if(Sys.which("g++") == "", "needs a C++ compiler")
  headers <- pt_import("sysconfig")$get_path("include")
  skip_if_not(file.exists(file.path(headers, "Python.h")), "needs Python's headers")
  f <- function(x, y) sum(exp(-(x - y)^2) * pt_tensor(c(1, 2, 3), like = x))
  compiled <- pt_compile(f, backend = "inductor")
  for (i in 1:3) {
    x <- pt_randn(4, 3, device = pt_device(), requires_grad = TRUE)
    y <- pt_randn(4, 3, like = x)
    both <- function(f) list(f(x, y)$item(), as.array(torch$autograd$grad(f(x, y), x)[[1]]))
    expect_equal(both(compiled), both(f), tolerance = 1e-4)
  }
})
