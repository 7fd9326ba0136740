# pt_mlp() with its defaults against xgboost with cross-validated rounds, on modeldata's data sets, on one core.
# Each is cut to at most 6,250 rows, of which a fifth is held out. The error is the RMSE, or the log loss for classes.
#
# Then come made-up data with useless factors and with more columns than rows, and the coverage of intervals.
#
#   Rscript bench/tabular.R [NAME...]
#
# A name is a data set's, or factors, wide or intervals.
#
# RETORCH_BENCH_CACHE names a folder that keeps xgboost's results.
Sys.setenv(OMP_NUM_THREADS = 1)

data_set <- function(name, outcome, without = NULL, transform = identity) {
  rows <- as.data.frame(getExportedValue("modeldata", name))
  set.seed(1)
  rows <- rows[utils::head(sample.int(nrow(rows)), 6250L), ]
  x <- rows[setdiff(names(rows), c(outcome, without))]
  list(x = x, y = transform(rows[[outcome]]), is_held = seq_len(nrow(rows)) %% 5L == 0L)
}

data_sets <- list(
  ames = list("Sale_Price", transform = log10),
  concrete = list("compressive_strength"),
  Sacramento = list("price", transform = log10),
  deliveries = list("time_to_delivery"),
  hotel_rates = list("avg_price_per_room"),
  credit_data = list("Status"),
  mlc_churn = list("churn"),
  attrition = list("Attrition"),
  cells = list("class", without = "case"),
  hpc_data = list("class"),
  wa_churn = list("churn"),
  stackoverflow = list("Remote")
)

error_of <- function(predicted, y) {
  if (is.factor(y)) -mean(log(predicted[cbind(seq_along(y), as.integer(y))])) else sqrt(mean((predicted - y)^2))
}

timed <- function(code, y) {
  seconds <- system.time(predicted <- code)
  c(error = error_of(predicted, y), seconds = seconds[["user.self"]] + seconds[["sys.self"]])
}

by_xgboost <- function(x, y, is_held) {
  columns <- lapply(x, function(column) {
    if (is.factor(column)) outer(as.integer(column), seq_len(nlevels(column)), "==") else as.double(column)
  })
  x <- do.call(cbind, unname(columns))
  params <- list(eta = 0.05, max_depth = 6, subsample = 0.8, colsample_bytree = 0.8, nthread = 1)
  if (nlevels(y) > 2L) params <- c(params, objective = "multi:softprob", num_class = nlevels(y))
  if (nlevels(y) == 2L) params$objective <- "binary:logistic"
  rows <- xgboost::xgb.DMatrix(x[!is_held, ], label = as.double(y[!is_held]) - is.factor(y), nthread = 1)
  set.seed(1)
  log <- xgboost::xgb.cv(params, rows, nrounds = 2000, nfold = 5, early_stopping_rounds = 30, verbose = FALSE)
  rounds <- which.min(log$evaluation_log[[grep("^test.*mean$", names(log$evaluation_log))]])
  predicted <- predict(xgboost::xgb.train(params, rows, nrounds = rounds), x[is_held, ])
  if (nlevels(y) == 2L) {
    return(cbind(1 - predicted, predicted))
  }
  if (is.factor(y) && !is.matrix(predicted)) matrix(predicted, ncol = nlevels(y), byrow = TRUE) else predicted
}

by_retorch <- function(x, y, is_held, ...) {
  model <- retorch::pt_mlp()
  fit <- retorch::pt_fit(model, x[!is_held, ], y[!is_held], device = "cpu", seed = 1, verbose = FALSE, ...)
  predict(fit, x[is_held, ], type = if (is.factor(y)) "prob")
}

cached <- function(name, code) {
  folder <- Sys.getenv("RETORCH_BENCH_CACHE")
  if (!nzchar(folder)) {
    return(code)
  }
  path <- file.path(folder, paste0("xgboost-", name, ".rds"))
  if (!file.exists(path)) saveRDS(code, path)
  readRDS(path)
}

compare <- function(names) {
  cat("| Data | Training rows | Error | pt_mlp() | xgboost | Ratio | CPU seconds | xgboost's |\n")
  cat("|---|--:|---|--:|--:|--:|--:|--:|\n")
  ratios <- vapply(names, function(name) {
    data <- do.call(data_set, c(name, data_sets[[name]]))
    held <- data$y[data$is_held]
    trees <- cached(name, timed(do.call(by_xgboost, data), held))
    net <- timed(do.call(by_retorch, data), held)
    cat(sprintf(
      "| %s | %d | %s | %.4g | %.4g | %.2f | %.0f | %.0f |\n", name, sum(!data$is_held),
      if (is.factor(held)) "log loss" else "RMSE", net[[1L]], trees[[1L]], net[[1L]] / trees[[1L]], net[[2L]],
      trees[[2L]]
    ))
    net[[1L]] / trees[[1L]]
  }, 0)
  cat(sprintf("\nGeometric mean of the ratios: %.3f. Largest: %.2f.\n", exp(mean(log(ratios))), max(ratios)))
}

as_classes <- function(logits) factor(stats::runif(length(logits)) < stats::plogis(logits))

factors <- function() {
  cat("\n| 4,000 rows | Factors of 1,000 levels | Error with | Without | Ratio |\n|---|--:|--:|--:|--:|\n")
  set.seed(1)
  x <- data.frame(a = stats::runif(10000), b = stats::runif(10000), id = replicate(3, sample(1000, 10000, TRUE)))
  waves <- 2 * sin(14 * x$a) * sin(14 * x$b)
  cases <- list(
    "useless" = list(waves + stats::rnorm(10000), 1L), "useless, three" = list(waves + stats::rnorm(10000), 3L),
    "useless, two classes" = list(as_classes(1.5 * waves), 3L),
    "one of three useful" = list(waves + stats::rnorm(1000)[x$id.1] + stats::rnorm(10000), 3L)
  )
  x[-(1:2)] <- lapply(x[-(1:2)], factor)
  is_held <- seq_len(10000) > 4000
  for (name in names(cases)) {
    y <- cases[[name]][[1L]]
    count <- cases[[name]][[2L]]
    errors <- vapply(c(count, 0L), function(k) error_of(by_retorch(x[1:(2 + k)], y, is_held), y[is_held]), 0)
    ratio <- errors[[1L]] / errors[[2L]]
    cat(sprintf("| %s | %d | %.3f | %.3f | %.2f |\n", name, count, errors[[1L]], errors[[2L]], ratio))
  }
}

# The best of ridge regressions and of fits to the few most correlated columns, as the held-out rows choose it.
best_linear_error <- function(x, y, is_held) {
  x <- scale(x, colMeans(x[!is_held, ]), FALSE)
  seen <- as.double(y[!is_held])
  gram <- tcrossprod(x, x[!is_held, ])
  ridge <- function(penalty) gram %*% solve(gram[!is_held, ] + diag(penalty, length(seen)), seen - mean(seen))
  ranked <- order(-abs(stats::cor(x[!is_held, ], seen)))
  top <- function(k) x[, ranked[1:k]] %*% qr.solve(x[!is_held, ranked[1:k]], seen - mean(seen))
  min(vapply(c(lapply(10^(0:5), ridge), lapply(2:10, top)), function(line) {
    if (!is.factor(y)) {
      return(error_of(mean(seen) + line[is_held], y[is_held]))
    }
    stats::glm(y[is_held] ~ line[is_held], family = "binomial")$deviance / 2 / sum(is_held)
  }, 0))
}

wide <- function() {
  cat("\n| 100 rows, 2,000 columns | pt_mlp() | Best linear | Ratio | CPU seconds |\n|---|--:|--:|--:|--:|\n")
  set.seed(1)
  x <- matrix(stats::rnorm(600 * 2000), 600)
  tied <- x + matrix(stats::rnorm(600 * 5), 600) %*% matrix(stats::rnorm(5 * 2000), 5)
  cases <- list(
    "two columns matter" = list(x, 3 * x[, 1] - 3 * x[, 2] + stats::rnorm(600)),
    "all matter, correlated" = list(tied, drop(tied %*% stats::rnorm(2000, sd = 0.04)) + stats::rnorm(600)),
    "two classes" = list(x, as_classes(3 * x[, 1] - 3 * x[, 2]))
  )
  for (name in names(cases)) {
    data <- c(cases[[name]], list(seq_len(600) > 100))
    net <- timed(do.call(by_retorch, data), data[[2L]][data[[3L]]])
    line <- do.call(best_linear_error, data)
    cat(sprintf("| %s | %.3f | %.3f | %.2f | %.0f |\n", name, net[[1L]], line, net[[1L]] / line, net[[2L]]))
  }
}

intervals <- function() {
  cat("\n| 90% intervals, from 2,000 rows | Covered | Width with an outlier, as a ratio |\n|---|--:|--:|\n")
  for (name in c("ames", "deliveries", "hotel_rates")) {
    data <- data_set(name, data_sets[[name]][[1L]])
    is_held <- seq_along(data$y) > 2000
    ends <- lapply(list(data$y, replace(data$y, 1L, 1e4 * data$y[[1L]])), function(y) {
      by_retorch(data$x, y, is_held, loss = "quantile")[, c(1L, 3L)]
    })
    covered <- mean(data$y[is_held] >= ends[[1L]][, 1L] & data$y[is_held] <= ends[[1L]][, 2L])
    widths <- vapply(ends, function(each) mean(each[, 2L] - each[, 1L]), 0)
    cat(sprintf("| %s | %.1f%% | %.2f |\n", name, 100 * covered, widths[[2L]] / widths[[1L]]))
  }
}

if (!sys.nframe()) {
  others <- c("factors", "wide", "intervals")
  chosen <- if (length(commandArgs(TRUE))) commandArgs(TRUE) else c(names(data_sets), others)
  # The first fit of a session also pays for importing torch.
  invisible(retorch::pt_fit(retorch::pt_mlp(), mpg ~ ., datasets::mtcars, epochs = 1, device = "cpu", verbose = FALSE))
  if (!all(chosen %in% others)) compare(setdiff(chosen, others))
  for (name in intersect(others, chosen)) do.call(name, list())
}
