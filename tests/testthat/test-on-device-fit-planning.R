numbers <- function(...) array(sin(seq_len(prod(...))^2), c(...))

test_that("a module written in R is, after a fit, as after a hand loop", {
  restless <- pt_module(
    "Restless",
    initialize = function() {
      self$layer <- nn$Linear(2, 1)
      self$register_buffer("at", torch$zeros(1))
      self$calls <- 0
      self$draws <- numeric()
      self$seen <- lapply(1:40, function(i) pt_zeros(1))
      self$cache <- new.env()
    },
    forward = function(x) {
      self$at[1] <- self$at[1] + 1
      self$calls <- self$calls + 1
      self$draws <- c(self$draws, runif(1))
      self$seen[[length(self$seen) + 1]] <- x$detach()
      assign(paste0("call", length(self$cache)), TRUE, self$cache)
      self$layer(x)
    }
  )
  for (compile in c(FALSE, TRUE)) {
    net <- restless()
    train <- function() quiet_fit(net, numbers(10, 2), 1:10 / 10, batch_size = 10, seed = 1, compile = compile)
    expect_warning(suppressMessages(train()), "saveRDS")
    expect_equal(c(net$at$item(), net$calls, length(net$seen) - 40, length(net$cache)), rep(3, 4))
    expect_equal(net$draws, withr::with_seed(1, runif(3)))
  }
})

test_that("a compiled fit counts its steps as a plain one does", {
  counting <- pt_module(
    "Counting",
    initialize = function() {
      self$layer <- nn$Linear(2, 1)
      self$register_buffer("at", torch$zeros(1))
      self$calls <- 0
    },
    forward = function(x) {
      self$at <- self$at + 1
      self$calls <- self$calls + 1
      self$layer(x)
    }
  )
  net <- counting()
  suppressMessages(quiet_fit(net, numbers(10, 2), 1:10 / 10, batch_size = 5, compile = TRUE))
  expect_equal(c(net$at$item(), net$calls), c(6, 6))
})

test_that("a model of a graph gets all its rows in their order, and other mixing is refused", {
  graph <- pt_module("Graph", function() self$fc <- nn$Linear(2, 1), function(x, edges) edges$mm(self$fc(x)))
  x <- list(numbers(300, 2), (numbers(300, 300) > 0.999) + 0)
  y <- as.vector(x[[2]] %*% x[[1]] %*% 1:2)
  fit <- quiet_fit(graph(), x, y, optimizer = "lbfgs", batch_size = 300, seed = 1)
  expect_equal(predict(fit, x), y, tolerance = 0.01)
  expect_error(pt_export(fit, tempfile(fileext = ".pt2"), x), "all its rows", class = "retorch_error_export")
  centring <- pt_module("Centring", function() self$fc <- nn$Linear(2, 1), function(x) self$fc(x - mean(x)))
  expect_error(
    quiet_fit(centring(), x[[1]], y, batch_size = 300, seed = 1), "mixes the rows",
    class = "retorch_error_argument"
  )
})

last_step <- pt_module(
  "Last",
  initialize = function(inputs, outputs) {
    self$steps <- nn$Linear(inputs[[2]], 4)
    self$head <- nn$Linear(4, outputs)
  },
  forward = function(x) self$head(self$steps(x)$tanh()$mean(dim = 1))
)

test_that("a channel's units do not matter, and new rows must have the trained channels but not the length", {
  x <- numbers(40, 6, 2)
  wide <- x * rep(c(1, 1000), each = 240)
  fits <- lapply(list(x, wide), function(own) quiet_fit(last_step, own, x[, 6, 1], standardise = TRUE, seed = 1))
  fit <- pt_load(pt_save(fits[[2]], withr::local_tempfile()))
  expect_equal(fit$predictor_scaling$scale, apply(wide, 3, sd))
  expect_equal(predict(fit, wide[, 1:4, ]), predict(fits[[1]], x[, 1:4, ]), tolerance = 1e-4)
  further <- standing_fit(fits[[2]], wide[1:9, , ], x[1:9, 6, 1])
  expect_equal(predict(further, wide), predict(fit, wide), tolerance = 1e-5)
  expect_error(predict(fit, x[1, , ]), "6 x 2.*x\\[i, , , drop = FALSE", class = "retorch_error_shape")
  expect_error(predict(fit, x[, , 1, drop = FALSE]), "6 x 1.*6 x 2", class = "retorch_error_shape")
  plain <- quiet_fit(nn$Linear, x[, , 1], x[, 6, 2])
  expect_error(predict(plain, x[1, , 1]), "x\\[i, , drop = FALSE", class = "retorch_error_shape")
  expect_error(predict(plain, x[, 1:5, 1]), "5 values.*6 values", class = "retorch_error_shape")
  one <- quiet_fit(last_step, x[, , 1, drop = FALSE], x[, 6, 2])
  expect_identical(predict(one, x[, , 1]), predict(one, x[, , 1, drop = FALSE]))
})

test_that("a formula without an intercept gives lm()'s and glm()'s fit, or is refused", {
  cars <- transform(mtcars, two = 2, cyl = factor(cyl))
  for (formula in c(mpg ~ wt + hp - 1, mpg ~ 0 + wt + two, mpg ~ cyl + wt - 1)) {
    expect_equal(coef(exact_fit(formula, cars)), coef(lm(formula, cars)), tolerance = 1e-5)
  }
  expected <- glm(am ~ wt + qsec - 1, binomial, cars)
  expect_equal(coef(exact_fit(factor(am) ~ wt + qsec - 1, cars)), coef(expected), tolerance = 1e-4)
  fit <- exact_fit(mpg ~ wt - 1, cars)
  expect_equal(generics::glance(fit)$r.squared, summary(lm(mpg ~ wt - 1, cars))$r.squared, tolerance = 1e-6)
  loaded <- pt_load(pt_save(fit, withr::local_tempfile()), device = "cpu")
  further <- quiet_fit(loaded, cars, optimizer = "adam", device = "cpu")
  expect_identical(predict(further, data.frame(wt = 0)), 0)
  shifted <- pt_module("Shifted", function() self$b <- nn$Parameter(torch$zeros(1)), function(x) self$b + x)
  for (model in list(mlp, shifted())) {
    expect_error(quiet_fit(model, mpg ~ wt - 1, cars), "bias = FALSE", class = "retorch_error_argument")
  }
  unbiased <- nn$Sequential(nn$Linear(1, 4, bias = FALSE), nn$Tanh(), nn$Linear(4, 1, bias = FALSE))
  expect_identical(predict(quiet_fit(unbiased, mpg ~ wt - 1, cars), data.frame(wt = 0)), 0)
})

test_that("each of several outcomes has its own quantiles", {
  data <- data.frame(g = rep(c("a", "b"), each = 51), y = c(1:51, 3 * 1:51), z = -1000 * c(1:51, 100 + 1:51))
  fit <- quiet_fit(
    nn$Linear, y + z ~ g, data,
    quantiles = c(0.1, 0.5, 0.9), epochs = 200, batch_size = 102, lr = 0.1, scheduler = "cosine", seed = 1
  )
  expect_true(fit$beats_constant)
  new <- data.frame(g = c("a", "b", NA))
  for (name in c("y", "z")) {
    expected <- rbind(do.call(rbind, unname(tapply(data[[name]], data$g, quantile, c(0.1, 0.5, 0.9)))), NA)
    expect_equal(predict(fit, new)[[name]], expected, tolerance = 0.01)
    band <- predict(fit, new, interval = "prediction")[[name]]
    expect_equal(band[, c("lwr", "fit", "upr")], expected, tolerance = 0.01, ignore_attr = TRUE)
    expect_equal(colSums(coef(fit)[[name]]), expected[2, ], tolerance = 0.01)
    expect_equal(residuals(fit)[[name]], data[[name]] - fitted(fit)[[name]])
  }
  expect_equal(generics::augment(fit, data)[[".resid_z_90%"]], unname(residuals(fit)$z[, "90%"]), tolerance = 1e-4)
  tidied <- generics::tidy(fit)
  expect_identical(with(tidied, estimate[response == "z" & quantile == 0.9 & term == "gb"]), coef(fit)$z[["gb", "90%"]])
  x <- as.matrix(mtcars["wt"])
  expect_named(predict(quiet_fit(mlp, x, as.matrix(mtcars[c("mpg", "hp")]), quantiles = 0.5), x), c("mpg", "hp"))
  expect_error(quiet_fit(nn$Linear(2, 3), y + z ~ g, data, quantiles = 0.5), "2 outputs", class = "retorch_error_shape")
})

test_that("predict() gives a layer's output, also of modules written in R and of compiled ones", {
  block <- pt_module("Block", function(i, o) self$fc <- nn$Linear(i, o), function(x) self$fc(x)$tanh())
  coder <- pt_module(
    "Coder",
    initialize = function(inputs, outputs) {
      self$encoder <- nn$Sequential(block(inputs, 3), block(3, 2))
      self$twice <- nn$Tanh()
      self$unused <- nn$Tanh()
      self$decoder <- nn$Linear(2, outputs)
    },
    forward = function(x) self$decoder(self$twice(self$twice(self$encoder(x))))
  )
  new <- transform(USArrests, Rape = replace(Rape, 2, NA))
  for (model in list(coder(4, 4), pt_compile(coder(4, 4)))) {
    fit <- quiet_fit(model, ~., USArrests, seed = 1)
    before <- predict(fit, new)
    x <- pt_tensor(scale(USArrests)[, ], like = fit$model$decoder$weight)
    for (layer in c("encoder", "encoder.0", "encoder.0.fc")) {
      expected <- as.array(fit$model$get_submodule(layer)(x)$detach())
      expected[2, ] <- NA
      expect_equal(predict(fit, new, layer = layer, batch_size = 7), expected, tolerance = 1e-5, ignore_attr = TRUE)
    }
    expect_identical(predict(fit, new), before)
    expect_length(fit$model$encoder$`_forward_hooks`, 0)
  }
  expect_identical(dim(predict(fit, new[2, ], layer = "encoder")), 1:2)
  expect_error(predict(fit, new, layer = "encode"), '"encoder", "encoder.0"', class = "retorch_error_argument")
  expect_error(predict(fit, new, layer = "twice"), "2 times", class = "retorch_error_argument")
  expect_error(predict(fit, new, layer = "unused"), "not called", class = "retorch_error_argument")
  expect_error(predict(fit, new, layer = 1), "name of a layer", class = "retorch_error_argument")
  expect_error(predict(fit, new, type = "members"), "pt_mlp", class = "retorch_error_argument")
})

test_that("the members of pt_mlp() each predict in the outcome's units", {
  small <- pt_mlp(hidden_units = 4, members = 2)
  fit <- quiet_fit(small, mpg ~ wt, mtcars, seed = 1)
  members <- predict(fit, mtcars, type = "members")
  expect_equal(rowMeans(members), predict(fit, mtcars), tolerance = 1e-5)
  expect_true(ncol(members) == 2 && all(members[, 1] != members[, 2]))
  probs <- predict(quiet_fit(small, Species ~ ., iris, seed = 1), iris[1, ], type = "members")
  expect_equal(apply(probs, 1:2, sum), matrix(1, 1, 2), ignore_attr = TRUE)
  expect_identical(dimnames(probs)[[3]], levels(iris$Species))
  expect_warning(
    fit <- quiet_fit(small, mpg + hp ~ wt, mtcars, loss = "quantile", seed = 1), class = "retorch_warning_calibration"
  )
  bands <- predict(fit, mtcars, type = "members")
  expect_identical(lapply(bands, dim), list(mpg = c(32L, 2L, 3L), hp = c(32L, 2L, 3L)))
})

test_that("a fit with no outcome has the usual verbs, also if its model gives a list", {
  variational <- pt_module(
    "Variational",
    initialize = function(inputs, outputs) {
      self$encoder <- nn$Linear(inputs, inputs)
      self$decoder <- nn$Linear(inputs, outputs)
    },
    forward = function(x) {
      mu <- self$encoder(x)
      list(mu = mu, rebuilt = self$decoder(if (self$training) mu + torch$randn_like(mu) else mu))
    }
  )
  bound <- function(output, target) mean((output$rebuilt - target)^2) + mean(output$mu^2) / 10
  fit <- pt_fit(variational, ~ . - Rape, USArrests, loss = bound, epochs = 10, lr = 0.05, seed = 1, verbose = FALSE)
  data <- as.matrix(USArrests[1:3])
  expected <- t(t(predict(fit, USArrests, type = "raw")$rebuilt) * apply(data, 2, sd) + colMeans(data))
  expect_equal(predict(fit, USArrests), expected, ignore_attr = TRUE)
  expect_equal(residuals(fit), data - expected, tolerance = 1e-5)
  expect_equal(generics::augment(fit)$.resid_Assault, unname(data - expected)[, 2], tolerance = 1e-5)
  expect_identical(format(formula(fit)), "~Murder + Assault + UrbanPop")
  expect_identical(names(model.frame(fit)), colnames(data))
  expect_identical(colnames(fitted(update(fit, . ~ . - Murder))), c("Assault", "UrbanPop"))
  expect_identical(c(generics::glance(fit)$nobs, summary(fit)$nobs), c(50L, 50L))
  exported <- torch$export$load(pt_export(fit, withr::local_tempfile(fileext = ".pt2")))$module()
  expect_equal(as.array(exported(pt_tensor(data, device = "cpu"))), expected, tolerance = 1e-5, ignore_attr = TRUE)
})
