# Matrix inversion in base R and on each device, by size. A GPU wins only once the matrix is large.
library(retorch)
library(ggplot2)

sizes <- getOption("sizes", c(64, 128, 256, 512, 1024, 2048))
devices <- pt_devices()$device
with_doubles <- devices[pt_devices()$float64]

timings <- do.call(rbind, lapply(sizes, function(size) {
  m <- matrix(rnorm(size^2), size) + diag(size) * sqrt(size) * 3
  on_devices <- vapply(devices, function(device) {
    # Doubles, as in base R, on every device that has them.
    x <- pt_tensor(m, dtype = if (device %in% with_doubles) "float64" else "float32", device = device)
    pt_time(solve(x), times = 5)$median
  }, 0)
  seconds <- c(pt_time(solve(m), times = 3, warmup = 1)$median, on_devices)
  data.frame(size, where = c("base R", devices), seconds, row.names = NULL)
}))
cat("Milliseconds\n")
print(xtabs(seconds * 1000 ~ size + where, timings), digits = 3)

print(
  ggplot(timings, aes(size, seconds * 1000, colour = where)) +
    geom_line() +
    geom_point() +
    scale_x_log10(breaks = sizes) +
    scale_y_log10(labels = function(x) format(x, drop0trailing = TRUE, scientific = FALSE)) +
    labs(title = "Inverting a matrix", x = "Rows", y = "Milliseconds", colour = NULL) +
    theme_minimal()
)
