# pt_mlp() with its defaults against xgboost with cross-validated rounds, on modeldata's data sets, on one core.
# Each is cut to at most 6,250 rows, of which a fifth is held out. The error is the RMSE, or the log loss for classes.
#
#   Rscript bench/tabular.R [NAME...]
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

by_retorch <- function(x, y, is_held) {
  fit <- retorch::pt_fit(retorch::pt_mlp(), x[!is_held, ], y[!is_held], device = "cpu", seed = 1, verbose = FALSE)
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
  # The first fit of a session also pays for importing torch.
  invisible(retorch::pt_fit(retorch::pt_mlp(), mpg ~ ., datasets::mtcars, epochs = 1, device = "cpu", verbose = FALSE))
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

if (!sys.nframe()) compare(if (length(commandArgs(TRUE))) commandArgs(TRUE) else names(data_sets))
