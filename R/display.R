# What the results that print and plot have in common.

# A data frame that prints a summary of itself.
new_table <- function(table, class, ...) {
  structure(table, ..., layout = list(names(table), nrow(table)), class = c(class, "data.frame"))
}

# Once its rows or columns have changed, the summary no longer holds.
is_edited <- function(x) !identical(attr(x, "layout"), list(names(x), nrow(x)))

plain_subset <- function(x, ...) list2DF(as.list(x)[names(x)])[...]

percent <- function(share) ifelse(is.na(share), NA, sprintf("%.0f%%", 100 * share))

gibibytes <- function(bytes) ifelse(is.na(bytes), NA, sprintf("%.2f GiB", bytes / 2^30))

# `text` wrapped to the right of `label`.
hanging <- function(label, text, width) {
  indent <- cli::ansi_nchar(label)
  lines <- strwrap(unlist(strsplit(text, "\n", fixed = TRUE)), max(width - indent, 30L))
  paste0(c(label, rep(strrep(" ", indent), length(lines) - 1L)), lines)
}

# Whether someone is looking at a console that can redraw a line.
is_live <- function() {
  !isTRUE(getOption("knitr.in.progress")) && (isatty(stderr()) || .Platform$GUI == "RStudio")
}

# Draws, as plot() should, and returns the ggplot for more layers.
show_plot <- function(plot) {
  plot <- plot + ggplot2::theme_minimal()
  print(plot)
  invisible(plot)
}
