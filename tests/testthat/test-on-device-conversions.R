# Each term is the sum of cubes, by a route on which a gradient could be lost.
with_term <- function(code) rlang::new_function(alist(x = ), bquote(sum(x^2) + .(code)), globalenv())
at <- c(1, 2, 4)

gradients_of <- function(f) {
  x <- on_best(at, requires_grad = TRUE)
  list(
    method = function() {
      in_module(f, x)$backward()
      as.vector(x$grad)
    },
    lifted = function() suppressMessages(pt_grad(f, pt_device(), widest_float())(at))
  )
}

test_that("a tensor that is made of an R array keeps its gradient", {
  terms <- alist(
    sum(pt_tensor(as.numeric(x)^3)), sum(torch$tensor(as.numeric(x)^3)), sum(Re(as.complex(x))^3),
    sum(pt_tensor(lapply(as.numeric(x), `^`, 3))), sum(x$new_tensor(as.numeric(x)^3)),
    sum(torch$tensor(list(list(as.numeric(x)[1]^3, 0), as.list(as.numeric(x)[2:3]^3)))),
    sum(torch$ones_like(as.numeric(x)) * x^3), sum(torch$tensor(sapply(1:3, function(i) x[i]^3))), {
      withr::with_seed(1, cubes <- as.numeric(x)^3)
      sum(cubes)
    }
  )
  for (code in terms) {
    for (gradient in gradients_of(with_term(code))[c(TRUE, !"with_seed" %in% all.names(code))]) {
      expect_equal(expect_no_warning(gradient()), 2 * at + 3 * at^2, tolerance = 1e-5, info = deparse1(code))
    }
  }
})

test_that("a gradient through a copy is refused by name, and the copy may go to a log", {
  terms <- alist(
    summary = summary(x)[[4]], as = sum(methods::as(x, "numeric")),
    nlm = nlm(function(t) (t - as.numeric(sum(x)))^2, 0)$estimate,
    linspace = sum(torch$linspace(0, as.numeric(sum(x)), 2L))
  )
  for (name in names(terms)) {
    for (gradient in gradients_of(with_term(terms[[name]]))) {
      expect_error(gradient(), paste0(name, "()"), fixed = TRUE, class = "retorch_error_lift")
    }
    logged <- gradients_of(with_term(bquote(length(list(.(terms[[name]]))))))
    expect_equal(logged$method(), 2 * at, info = name)
  }
  for (gradient in gradients_of(with_term(quote(pt_import("math")$exp(as.numeric(x)[1]))))) {
    expect_error(gradient(), "`exp()`", fixed = TRUE, class = "retorch_error_lift")
  }
  expect_error(gradients_of(with_term(quote(sum(pt_tensor(x)))))$method(), "pt_to()", fixed = TRUE)
  expect_equal(gradients_of(with_term(quote(sum(pt_tensor(x$detach())))))$method(), 2 * at)
})

test_that("a data frame keeps a gradient in lifted code, and is refused in a method", {
  terms <- alist(
    as.data.frame = sum(as.data.frame(x)[[1]]^3), transform = sum(transform(data.frame(a = 1:3), b = as.numeric(x))$b^3)
  )
  for (name in names(terms)) {
    gradients <- gradients_of(with_term(terms[[name]]))
    expect_equal(gradients$lifted(), 2 * at + 3 * at^2, tolerance = 1e-5)
    expect_error(gradients$method(), paste0(name, "()"), fixed = TRUE, class = "retorch_error_lift")
  }
  expect_error(gradients_of(with_term(terms[[1L]]))$method(), "no gradient, for tensors")
})

test_that("the check of derivatives sees PyTorch's own ways to R, but for detach()", {
  for (code in alist(sum(x^3)$item(), sum(as.array(x$pow(3))))) {
    expect_error(gradients_of(with_term(code))$lifted(), "item|as.array", class = "retorch_error_lift")
  }
  expect_equal(gradients_of(with_term(quote(sum(x^3)$detach()$item())))$lifted(), 2 * at)
})

test_that("a model and a loss that compute with as.numeric() also validate and predict", {
  fit <- function(convert, loss) {
    net <- pt_module(initialize = function() self$fc <- nn$Linear(1, 1), forward = function(x) 2 * convert(self$fc(x)))
    pt_seed(1)
    standing_fit(net(), mpg ~ wt, mtcars, loss = loss, validation = 0.2, seed = 1, device = pt_device())
  }
  plain <- fit(c, function(output, target) mean((output - target)^2))
  for (reduce in c(mean, identity)) {
    converted <- fit(as.numeric, function(output, target) reduce((as.numeric(output) - as.numeric(target))^2))
    expect_equal(converted$history, plain$history, tolerance = 1e-5)
    for (rows in list(1, 1:3)) {
      expect_equal(predict(converted, mtcars[rows, ]), predict(plain, mtcars[rows, ]), tolerance = 1e-5)
    }
  }
})

test_that("what sapply() and its kin give is a list or R's array, and never both", {
  m <- matrix(1:15 + 0, 5)
  columns <- function(x) sapply(1:3, function(j) x[, j])
  grown <- function(x) {
    all <- NULL
    for (j in 1:3) all <- c(all, x[, j])
    all
  }
  arrays <- alist(
    columns(x)[2, ], apply(columns(x), 1, max), sum(columns(x)) / NROW(columns(x)), mean(grown(x)),
    sum(sapply(0:3, function(j) if (j) sum(x[, j]) else 1)), sum(c(1, sapply(1:3, function(j) x[1, j]))),
    replace(columns(x), 2, 0), `[<-`(columns(x), 1, 2, value = 0), cbind(columns(x), 1),
    apply(replicate(4, x), 1:2, mean), apply(sapply(1:4, function(i) x), 1, mean),
    x - rep(colMeans(x), each = nrow(x)), rep(x[1, 1], ceiling(x[2, 1])), {
      sums <- sapply(1:3, function(j) sum(x[, j]))
      sum(sums[-1]) / length(sums)
    }
  )
  for (code in arrays) {
    f <- rlang::new_function(alist(x = ), code)
    expect_equal(as.vector(in_module(f, on_best(m))), as.vector(f(m)), info = deparse1(code))
  }
  for (make in c(columns, grown, function(x) unlist(lapply(1:3, function(j) x[, j])))) {
    as_list <- function(x) torch$stack(rev(all <- make(x)))$sum() + length(all) + sum(all[[1]])
    expect_equal(as.vector(in_module(as_list, on_best(m))), 138)
    mixed <- c(\(x) sum(all <- make(x)) / length(all), \(x) sum(make(x)[1:2]), \(x) sum(rev(make(x))), \(x) make(x)[4])
    for (f in mixed) {
      expect_error(in_module(f, on_best(m)), "used as a list", class = "retorch_error_argument")
    }
  }
})

test_that("a statistic of the columns is refused beside a matrix that has a row for each column", {
  x <- on_best(matrix(c(1, 0, 0, 1, 1, 0, 1, 2, 1), 3))
  for (code in alist(crossprod(x), t(x) %*% x, t(x) %*% diag(3), cov(x), var(x), cor(x), cov2cor(cov(x)))) {
    f <- rlang::new_function(alist(x = ), call("/", code, quote(apply(x, 2, sd))))
    expect_error(in_module(f, x), "v$view(-1, 1)", fixed = TRUE, class = "retorch_error_shape", info = deparse1(code))
  }
})

test_that("a result of tapply() is indexed by name, and proportions() works at the console", {
  m <- matrix(c(2, 7, 1, 8, 3, 9), 3)
  by_name <- function(x) tapply(x[, 1], c("a", "b", "a"), mean)["a"]
  expect_equal(as.vector(in_module(by_name, on_best(m))), 1.5)
  expect_equal(as.array(proportions(on_best(m), 1)), proportions(m, 1), tolerance = 1e-6)
})

test_that("a conversion keeps its values when the tensor changes, and is then a constant", {
  net <- pt_module(
    initialize = function() self$w <- nn$Parameter(on_best(c(0, 0))),
    descend = function() {
      optimizer <- torch$optim$SGD(self$parameters(), lr = 0.1)
      start <- as.numeric(self$w)
      for (i in 1:3) {
        optimizer$zero_grad()
        (sum((self$w - 1)^2) + sum((self$w - start)^2))$backward()
        optimizer$step()
        self$path <- c(if (i > 1) self$path, as.numeric(self$w)[1])
      }
    },
    mixed = function(other) {
      old <- as.numeric(self$w + other)
      with(torch$no_grad(), other$add_(1))
      sum(old * self$w)$backward()
    }
  )()
  net$descend()
  expect_equal(net$path, c(0.2, 0.32, 0.392), tolerance = 1e-6)
  expect_error(net$mixed(on_best(1, requires_grad = TRUE)), "detach()", fixed = TRUE, class = "retorch_error_gradient")
})

test_that("a pipe of functions without rules gets R's numbers, and a tibble names the cure", {
  skip_if_not_installed("vctrs")
  piped <- function(x) subset(transform(data.frame(a = 1:3), b = as.numeric(x)), b > 1) |> merge(data.frame(a = 3))
  expect_equal(in_module(function(x) sum(piped(x)$b), on_best(at, requires_grad = TRUE))$item(), 4)
  sized <- function(x) {
    y <- as.numeric(x)
    vctrs::vec_size(eval(str2lang("y")))
  }
  expect_error(in_module(sized, on_best(at, requires_grad = TRUE)), "detach()", fixed = TRUE, class = "retorch_error")
})

test_that("a list of tensors and plain numbers goes to Python as a list", {
  x <- on_best(2, requires_grad = TRUE)
  size <- pt_import("builtins")$len
  expect_identical(size(list(loss = x * x, rows = 3)), 2L)
  expect_identical(in_module(function(x) size(sapply(0:1, function(i) if (i) x * x else 3)), x), 2L)
})

test_that("distances stay distances through elementwise work and in a field", {
  m <- cbind(c(0, 1, 3, 4), c(0, 2, 0, 1))
  for (code in alist(
    dist(x)^2, 2 / dist(x), exp(-dist(x)), log(dist(x), 2), round(dist(x), 1), pmin(2, dist(x)) + dist(x),
    dnorm(dist(x)), ifelse(dist(x) > 2.5, dist(x), 0), dist(x) * dist(2 * x), !(dist(x) > 2.5), cumsum(dist(x))
  )) {
    f <- rlang::new_function(alist(x = ), call("rowSums", call("as.matrix", code)))
    expect_equal(as.vector(in_module(f, on_best(m))), unname(f(m)), tolerance = 1e-5, info = deparse1(code))
  }
  keeper <- quote(pt_module(initialize = function(x) self$d <- dist(x), forward = function() as.matrix(self$d)))
  kept <- eval(keeper, globalenv())(on_best(m))
  for (model in list(kept, unserialize(serialize(pt_pack(kept), NULL)))) expect_identical(dim(model()), c(4L, 4L))
})

test_that("a penalty that forward() stores as numbers has its gradient in the loss of a fit", {
  x <- scale(mtcars[c("wt", "hp")])
  in_variable <- 0
  ridge <- pt_module(
    initialize = function() self$b <- nn$Parameter(pt_zeros(2)),
    forward = function(x) {
      in_variable <<- self$penalty <- as.numeric(t(self$b) %*% self$b)
      x %*% self$b
    }
  )
  for (penalty in c(function() model$penalty, function() sum(as.numeric(model$b * 0)) + in_variable)) {
    model <- ridge()
    loss <- function(output, target) mean((output - target)^2) + penalty()
    quiet_fit(
      model, x, mtcars$mpg - mean(mtcars$mpg),
      loss = loss, optimizer = "sgd", lr = 0.2, epochs = 30, standardise = FALSE, validation = 0
    )
    expect_equal(as.vector(model$b), c(solve(crossprod(x) + 32 * diag(2), crossprod(x, mtcars$mpg))), tolerance = 1e-3)
    expect_type(c(model$penalty, in_variable), "double")
  }
})
