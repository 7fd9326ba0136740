on_device <- function(lift, f) lift(f, device = pt_device(), dtype = widest_float())

recording_of <- function(f) cache_of(environment(f)$.state)$recording

test_that("likelihoods are lowered, and keep their derivatives at other points and at their edges", {
  skip_if_not(has_float64())
  withr::local_seed(1)
  x <- cbind(1, rnorm(40))
  y <- rpois(40, 3)
  group <- rep(1:2, 20)
  likelihoods <- list(
    function(p) sum(dbinom(y > 2, 1, plogis(x %*% p[1:2] * p[3]), log = TRUE)),
    function(p) sum(dbinom(y, 20, plogis(x %*% p[1:2] + p[3]), log = TRUE)),
    function(p) sum(dnbinom(y, size = exp(p[3]), mu = exp(x %*% p[1:2]), log = TRUE)),
    function(p) sum(dnbinom(rep(y, 250), size = exp(p[3]), mu = exp(p[1] + p[2]), log = TRUE)) / 250,
    function(p) sum(dpois(y, exp(p[group] + p[3]), log = TRUE), dnorm(p[1:2], 0, exp(p[3]), log = TRUE)),
    function(p) sum(dgamma(y + 1, exp(p[1]), exp(p[2]), log = TRUE), qgamma(0.3, exp(p[3]))),
    function(p) {
      k <- exp(-outer(x[1:6, 2], x[1:6, 2] + p[1], "-")^2 * exp(p[2])) - diag(exp(p[3]), 6)
      determinant(k)$modulus[[1]] * determinant(k)$sign + sum(y[1:6] * solve(k, y[7:12]))
    },
    function(p) {
      m <- matrix(c(2, p[1], p[2], -3, 1, p[3], 0, p[1], 1), 3)
      det(m) + sum(solve(m, 1:3)^2) + sum(solve(m[3:1, ])) + solve(p[3])[[1]]
    },
    function(p) {
      filled <- numeric(40)
      for (t in 2:40) filled[t] <- p[1] * filled[t - 1] + p[2] * max(y[t], p[3])
      sum(dnorm(y, filled, log = TRUE))
    },
    function(p) {
      level <- total <- 0
      for (t in 1:12) {
        total <- total + dnorm(y[t], level, exp(p[1]), log = TRUE) + abs(level - p[3])
        level <- level + plogis(p[2]) * (y[t] - level)
      }
      total
    }
  )
  start <- c(0.3, -0.2, 0.5)
  for (f in likelihoods) {
    for (lift in list(pt_lift, pt_grad, pt_hessian)) {
      lowered <- lowered_at(on_device(lift, f), start)
      expect_equal(lowered(start * 1.1), on_device(lift, f)(start * 1.1), tolerance = 1e-9, label = deparse1(f))
      expect_identical(lowered_calls(lowered), 1L, label = deparse1(f))
    }
    lifted <- lowered_at(on_device(pt_lift, f), start)
    for (far in if (!"solve" %in% all.names(body(f))) list(c(50, 0, 1), c(1, 1, 12), c(NaN, 1, 1))) {
      expect_equal(is.na(lifted(far)), is.na(suppressWarnings(f(far))))
      if (!anyNA(far)) expect_equal(lifted(far), f(far), tolerance = 1e-7, label = deparse1(f))
    }
  }
})

test_that("a lowered graph gives way to a branch, a tie, a singular matrix and a changed variable", {
  skip_if_not(has_float64())
  branching <- lowered_at(on_device(pt_grad, function(p) if (p[1] > 0) sum(p^2) else sum(p^3)), c(1, 2))
  expect_equal(branching(c(3, 2)), c(6, 4))
  expect_equal(branching(c(-3, 2)), c(27, 12))
  smooth <- lowered_at(on_device(pt_hessian, function(p) sum(pmax(p - 1, 0) + log1p(exp(-abs(p - 1))))), 2)
  expect_equal(smooth(1), matrix(0.25), tolerance = 1e-6)
  inverse <- lowered_at(on_device(pt_lift, function(p) solve(matrix(p, 2))), c(2, 1, 1, 2))
  expect_error(inverse(c(1, 1, 1, 1 + 2^-52)), "singular", class = "retorch_error")
  power <- 2
  named <- lowered_at(on_device(pt_grad, function(p, by) by * sum(unlist(p)^power)), list(a = 1, b = c(x = 2)), 1)
  expect_equal(named(list(a = 2, b = c(x = 3)), 1), list(a = 4, b = c(x = 6)))
  expect_equal(named(list(a = c(2, 3)), 1), list(a = c(4, 6)))
  for (power in 3:5) expect_equal(lowered_at(named, c(z = 2), power)(c(z = 1), 2), c(z = 2 * power))
})

test_that("new data of the same shape is a replay", {
  skip_if_not(has_float64())
  withr::local_seed(1)
  all <- data.frame(x = rnorm(30), y = rpois(30, 2), group = 1:2)
  of_frame <- function(p, d) -sum(dpois(d$y, exp(p[d$group] + p[3] * (d$x - mean(d$x))), log = TRUE))
  of_variables <- function(p) sum((y - x %*% p)^2)
  gradients <- list(on_device(pt_grad, of_frame), on_device(pt_grad, of_variables))
  tapes <- list()
  for (round in 1:4) {
    d <- all[sample(30, replace = TRUE), ]
    x <- model.matrix(~ x + group, d)
    y <- d$y
    p <- runif(3)
    expect_equal(lowered_at(gradients[[1]], p / 2, d)(p, d), finite_differences(\(p) of_frame(p, d), p))
    expect_equal(lowered_at(gradients[[2]], p / 2)(p), finite_differences(of_variables, p), tolerance = 1e-6)
    tapes[[round]] <- vapply(gradients, function(each) rlang::obj_address(recording_of(each)), "")
    if (round == 2) kept <- lapply(gradients, recording_of)
  }
  expect_identical(tapes[[4]], tapes[[2]])
  expect_identical(lapply(gradients, recording_of), kept)
})

test_that("new data gives R's result where the function reads its values or names, or meets an error on it", {
  skip_if_not(has_float64())
  functions <- list(
    function(p) sum(p * y[y > 0]), function(p) p * sum(y[names(y) == "a"]), function(p) p * sum(y["a"], na.rm = TRUE),
    function(p) p * length(unique(y)), function(p) p * tryCatch(sum(rle(y)$lengths^2), error = function(error) 0),
    function(p) p * if (y[[1]] > 1) y[[2]] else y[[3]], function(p) sum(p * (1:5)[y]), function(p) p * sum(y[y]),
    function(p) p * sum(floor(log(1000^y, 10))), function(p) p * sum(is.nan(y * c(1, NA, 1))),
    function(p) p * sum(eigen(outer(y, y) + diag(1:3))$vectors), function(p) p * sum(cumsum(y / 10) <= 0.3),
    function(p) p * sum(rowSums(cbind(0.6, 0.3, y / 10)) >= 1), function(p) sum(p * (1:9)[log(1000^y, 10) / 3 + 1])
  )
  draws <- list(c(b = 1, c = 2, d = 2), c(c = 3, b = 1, d = 1), c(a = 2, b = 2, c = 2), c(b = 1, a = 3, c = 0))
  for (f in functions) {
    gradient <- on_device(pt_grad, f)
    for (y in c(draws, draws)) expect_equal(expect_silent(gradient(2)), f(1)[[1]], label = deparse1(f))
  }
})

test_that("a gradient that lifted code calls takes the lifted data of each call", {
  slope <- on_device(pt_grad, function(p, x) sum(p^2 * x))
  outer <- on_device(pt_lift, function(x) slope(1, x))
  for (x in list(c(1, 2), c(3, 4), c(5, 6))) expect_equal(suppressMessages(outer(x)), 2 * sum(x))
})

test_that("pt_jacobian() has a row for each value and a column for each parameter", {
  times <- c(early = 1, middle = 2, late = 4)
  curve <- function(p) p[["height"]] * exp(-p[["rate"]] * times)
  start <- c(height = 2, rate = 0.3)
  expected <- `dimnames<-`(finite_differences(curve, start), list(names(times), names(start)))
  jacobian <- on_device(pt_jacobian, curve)
  expect_equal(jacobian(start), expected, tolerance = 1e-4)
  expect_equal(jacobian(as.list(start)), expected, tolerance = 1e-4)
  expect_equal(lowered_at(jacobian, start * 2)(start), expected, tolerance = 1e-4)
  expect_output(print(jacobian), "Jacobian")
  expect_equal(on_device(pt_jacobian, function(p) c(sum(p), prod(p)))(c(1, 2, 3)), rbind(1, c(6, 3, 2)))
  expect_equal(on_device(pt_jacobian, function(p) p * c(1, NA, 3))(2), cbind(c(1, NaN, 3)))
  expect_error(pt_jacobian(function(p) list(p, p))(1), "unlist", class = "retorch_error_shape")
  skip_if_not(has_float64())
  expect_equal(on_device(pt_jacobian, function(p) ifelse(p == 0, 0, p)[c(1, 1)] * 1:2)(0), cbind(1:2), tolerance = 1e-6)
  lost <- function(p) c(p, as.numeric(format(p, digits = 15)))
  expect_error(on_device(pt_jacobian, lost)(1.3), class = "retorch_error_lift")
})

test_that("a result that an NA has spoilt, and that is dropped, adds nothing to a derivative", {
  x <- matrix(c(NA, 2, 3, 4, 5, 7), 3)
  functions <- list(
    \(p) rowSums(x * p, na.rm = TRUE), \(p) rowMeans(x * p, na.rm = TRUE), \(p) sum(apply(x * p, 1, sd), na.rm = TRUE),
    \(p) sum(backsolve(diag(2) * p + 1, t(x))^2, na.rm = TRUE), \(p) sum(solve(diag(2) * p, t(x))^2, na.rm = TRUE),
    \(p) sum(cumprod(rev(x) * p), na.rm = TRUE)
  )
  for (f in functions) {
    expect_equal(c(on_device(pt_jacobian, f)(2)), c(finite_differences(f, 2)), tolerance = 1e-4, label = deparse1(f))
  }
})

test_that("the derivative of an integral whose jump moves is refused", {
  skip_if_not(has_float64())
  f <- function(p) integrate(function(u) dunif(u, 0, p) * u, 0, 3, rel.tol = 1e-10)$value
  for (p in c(1.5, 2)) expect_error(suppressMessages(on_device(pt_grad, f)(p)), class = "retorch_error_lift")
})

test_that("a Hessian or a Jacobian that cannot fit is refused at once", {
  for (lift in list(pt_hessian, pt_jacobian)) {
    f <- if (identical(lift, pt_hessian)) function(p) sum(p^4) else function(p) p^4
    expect_error(lift(f, "cpu")(rep(1, 1e6)), "1,000,000 x 1,000,000", class = "retorch_error_out_of_memory")
  }
})

# The losses and the weights after 30 calls of the step that `make` gives, plain and compiled.
expect_same_training <- function(make, between = function(...) NULL, is_lowered = TRUE) {
  train <- function(wrap) {
    pt_seed(1)
    net <- nn$Sequential(nn$Linear(3, 5), nn$BatchNorm1d(5, affine = FALSE), nn$Tanh(), nn$Linear(5, 1))
    net <- pt_to(net, "auto")
    parts <- make(net)
    step <- wrap(parts$step)
    losses <- vapply(1:30, FUN.VALUE = 0, function(i) {
      between(i, net, parts$optimizer)
      step(pt_to(pt_randn(8, 3), "auto"))$item()
    })
    list(step = step, results = list(losses, weights_of(net)[-2]))
  }
  compiled <- expect_no_message(train(pt_compile))
  expect_equal(compiled$results, train(identity)$results, tolerance = 2e-3)
  run <- cache_of(environment(compiled$step)$state)$python$cache$latest()$run
  expect_identical(inherits(run, "retorch.graphs.steps.TrainingStep") && !is.null(run$lowered), is_lowered)
}

test_that("pt_compile() takes a whole training step", {
  usual <- function(make_optimizer) {
    function(net) {
      optimizer <- make_optimizer(net$parameters()[-2])
      schedule <- torch$optim$lr_scheduler$StepLR(optimizer, 12, 0.5)
      list(optimizer = optimizer, step = function(x) {
        optimizer$zero_grad()
        loss <- mean((net(x) - x[, 1, drop = FALSE])^2)
        loss$backward()
        nn$utils$clip_grad_norm_(net$parameters(), 0.5)
        optimizer$step()
        schedule$step()
        loss
      })
    }
  }
  meddle <- function(i, net, optimizer) {
    if (i == 23) optimizer$load_state_dict(pt_import("copy")$deepcopy(optimizer$state_dict()))
    if (i == 25) nn$utils$vector_to_parameters(nn$utils$parameters_to_vector(net$parameters()) / 2, net$parameters())
    if (i == 27) net$parameters()[[1]]$register_hook(function(gradient) -gradient)
  }
  # R then knows `step` for a method of the class, which a scheduler hides.
  torch$optim$SGD(list(pt_ones(1)))$step()
  expect_same_training(usual(\(p) torch$optim$SGD(p, 0.1, momentum = 0.9)), meddle)
  expect_same_training(usual(\(p) torch$optim$AdamW(p, 0.01)), meddle)
  expect_same_training(usual(\(p) torch$optim$RMSprop(p)))
})

test_that("gradients add up over compiled calls, and a result that keeps its gradient is not lowered", {
  adding <- function(net) list(step = function(x) `$`(loss <- sum(net(x)^2), "backward")() %||% loss)
  by_hand <- function(i, net, optimizer) {
    if (i %% 3 == 0) {
      with(torch$no_grad(), for (each in net$parameters()) each$sub_(0.01 * each$grad))
      net$zero_grad()
    }
  }
  expect_same_training(adding, by_hand)
  keeping <- function(net) list(step = function(x) sum(net(x)^2)$backward() %||% sum(net(x)^4))
  expect_same_training(keeping, by_hand, is_lowered = FALSE)
})

test_that("what a compiled step assigns to a weight or to its gradient is never lost", {
  by_hand <- function(update) {
    function(net) {
      list(step = function(x) {
        loss <- mean(net(x)^2)
        loss$backward()
        with(torch$no_grad(), for (each in net$parameters()) update(each))
        loss
      })
    }
  }
  expect_same_training(by_hand(function(w) {
    w$grad <- w$grad$clamp(-0.01, 0.01)
    w$sub_(w$grad)
    w$grad <- NULL
  }))
  skip_if(is_simulated())
  expect_same_training(by_hand(function(w) w$data <- w$data - 0.01 * w$grad), is_lowered = FALSE)
  centring <- pt_module(
    initialize = function() {
      self$layer <- nn$Linear(4, 3)
      self$register_buffer("centre", pt_zeros(4))
    },
    forward = function(x) {
      self$centre$data <- 0.9 * self$centre + 0.1 * x$mean(0)
      self$layer(x - self$centre)
    }
  )
  centre <- function(compile) {
    as.array(suppressMessages(quiet_fit(centring(), flowers(), iris$Species, seed = 1, compile = compile))$model$centre)
  }
  expect_equal(centre(TRUE), centre(FALSE), tolerance = 1e-4)
})
