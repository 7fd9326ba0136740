skip_if_not_installed("arrow")
skip_if_not_installed("dplyr")

cars <- transform(mtcars, gear = factor(gear, 5:3), maker = c("a b", "c/d"), row.names = NULL)

local_data_set <- function(data, ..., format = "parquet", env = parent.frame()) {
  folder <- withr::local_tempdir(.local_envir = env)
  arrow::write_dataset(data, folder, format = format, max_rows_per_group = 5, ...)
  arrow::open_dataset(folder, format = format)
}

test_that("data sets and queries give the fit and the predictions of their collected rows", {
  parts <- local_data_set(cars, partitioning = c("cyl", "maker"))
  sources <- list(
    parts, local_data_set(cars), local_data_set(cars, format = "feather", partitioning = "cyl"),
    arrow::arrow_table(cars),
    parts |> dplyr::filter(cyl > 4, hp < 300) |> dplyr::mutate(wt = wt * disp) |> dplyr::select(-hp, -disp)
  )
  for (source in sources) {
    rows <- as.data.frame(dplyr::collect(source))
    fit <- expect_no_message(exact_fit(mpg ~ wt + cyl + maker + gear, source))
    oracle <- lm(mpg ~ wt + cyl + maker + gear, rows)
    expect_equal(coef(fit), coef(oracle), tolerance = 1e-4)
    # collect() keeps the order of a data set's rows, but not that of a query's.
    if (inherits(source, "arrow_dplyr_query")) rows <- generics::augment(fit, source)
    expect_equal(predict(fit, source), unname(predict(oracle, rows)), tolerance = 1e-4)
    expect_equal(sort(generics::augment(fit, source)$.resid), sort(unname(residuals(oracle))), tolerance = 1e-3)
  }
  expect_equal(coef(exact_fit(cyl ~ maker, parts)), coef(lm(cyl ~ maker, cars)), tolerance = 1e-4)
  expect_error(predict(fit, dplyr::select(parts, -wt)), "no column `wt`", class = "retorch_error_argument")
  expect_error(exact_fit(mpg ~ wt, dplyr::filter(parts, cyl > 8)), "no rows", class = "retorch_error_argument")
})

test_that("a query that needs all rows at once says that it holds them", {
  parts <- local_data_set(cars, partitioning = "cyl")
  queries <- list(
    parts |> dplyr::arrange(mpg) |> utils::head(20),
    parts |> dplyr::group_by(carb) |> dplyr::summarise(mpg = mean(mpg), wt = mean(wt))
  )
  for (query in queries) {
    expect_message(fit <- exact_fit(mpg ~ wt, query), "in memory")
    expect_equal(coef(fit), coef(lm(mpg ~ wt, dplyr::collect(query))), tolerance = 1e-4)
  }
})

test_that("files may lack a column, or hold a nested one", {
  folder <- withr::local_tempdir()
  nested <- cbind(inner = 0, mtcars[1:20, c("mpg", "wt")])
  nested$inner <- data.frame(a = 1:20, b = 21:40)
  arrow::write_parquet(nested, file.path(folder, "1.parquet"))
  arrow::write_parquet(mtcars[21:32, "mpg", drop = FALSE], file.path(folder, "2.parquet"))
  expect_message(fit <- exact_fit(mpg ~ wt, arrow::open_dataset(folder)), "Dropped 12 rows")
  expect_equal(coef(fit), coef(lm(mpg ~ wt, mtcars[1:20, ])), tolerance = 1e-4)
})
