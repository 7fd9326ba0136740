# What each example prints, and the values of the tensors that it leaves. The same code runs in Rscript and RStudio.
example_results <- function() {
  withr::local_options(width = 80)
  withr::local_pdf(NULL)
  paths <- dir(system.file("examples", package = "retorch"), full.names = TRUE)
  # One needs the network, and the other prints timings.
  paths <- paths[!basename(paths) %in% c("sentences.R", "inverse-timing.R")]
  lapply(stats::setNames(paths, basename(paths)), function(path) {
    variables <- new.env(parent = globalenv())
    retorch::pt_seed(1)
    printed <- utils::capture.output(suppressMessages(source(path, variables, print.eval = TRUE)))
    tensors <- Filter(function(x) inherits(x, "torch.Tensor") && !x$is_meta, as.list(variables, sorted = TRUE))
    list(printed = cli::ansi_strip(printed), values = lapply(tensors, as.array))
  })
}
