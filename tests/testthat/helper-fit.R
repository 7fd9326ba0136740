quiet_fit <- function(..., epochs = 3) pt_fit(..., epochs = epochs, verbose = FALSE)

mlp <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 8), nn$Tanh(), nn$Linear(8, outputs))

flowers <- function() scale(iris[1:4])[, ]

weights_of <- function(model) unlist(lapply(model$state_dict(), as.vector))

twin_of <- function(model) pt_import("copy")$deepcopy(model)

# An R script with retorch attached.
local_script <- function(code, env = parent.frame()) {
  withr::local_tempfile(lines = c("library(retorch)", deparse(code)), fileext = ".R", .local_envir = env)
}
