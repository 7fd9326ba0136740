# Serves a fit over HTTP. Save it beside a row of its data, with
# `saveRDS(list(fit = fit, warm_up = mtcars[1, ]), "service.rds")`, and then run
#
#   Rscript plumber.R service.rds 8000
#   curl http://127.0.0.1:8000/predict -H "Content-Type: application/json" -d '[{"wt": 2.6, "hp": 110}]'
library(retorch)

# plumber's own parser guesses, and takes the text "NA" for a missing value. Here only null is one, and each value
# reaches predict() as it was sent, to be coded as in training.
rows_of <- function(req) {
  rows <- req$body
  if (is.data.frame(rows) && grepl("^\\s*\\[", req$postBody)) {
    records <- jsonlite::parse_json(req$postBody, bigint_as_char = TRUE)
    for (name in names(Filter(is.atomic, rows))) {
      rows[[name]] <- unlist(lapply(records, function(record) if (length(record[[name]])) record[[name]] else NA))
    }
  }
  rows
}

# `warm_up` is a few rows of data, with the columns that requests will have.
fit_service <- function(fit, warm_up) {
  # The first prediction starts Python and rebuilds the model, which takes seconds. No client should wait for that.
  predict(fit, warm_up)

  answer <- function(req, res) {
    tryCatch(
      list(prediction = predict(fit, rows_of(req))),
      # The request is at fault, as with a missing column or an unknown level.
      retorch_error_argument = function(error) refuse(res, error),
      retorch_error_dtype = function(error) refuse(res, error)
    )
  }
  refuse <- function(res, error) {
    res$status <- 400
    list(error = jsonlite::unbox(conditionMessage(error)))
  }

  plumber::pr() |>
    # By default, JSON would be rounded to four decimals.
    plumber::pr_set_serializer(plumber::serializer_json(digits = NA, na = "null")) |>
    plumber::pr_get("/health", function() list(status = jsonlite::unbox("ready"))) |>
    plumber::pr_post("/predict", answer)
}

# This part runs under Rscript, and not when the file is sourced.
if (sys.nframe() == 0) {
  arguments <- commandArgs(trailingOnly = TRUE)
  saved <- readRDS(arguments[[1]])
  service <- fit_service(saved$fit, saved$warm_up)
  plumber::pr_run(service, host = "127.0.0.1", port = as.integer(arguments[[2]]), docs = FALSE)
}
