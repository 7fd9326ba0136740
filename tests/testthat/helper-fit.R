# A few epochs are rarely better than a constant, and that is not what most tests are about.
quiet_fit <- function(..., epochs = 3) {
  suppressMessages(
    suppressWarnings(pt_fit(..., epochs = epochs, verbose = FALSE), classes = "retorch_warning_worse_than_constant"),
    classes = "retorch_message_unconverged"
  )
}

# A linear model that is trained to the end, on all rows at once, is lm() or glm().
exact_fit <- function(..., model = nn$Linear, epochs = 4) {
  optimizer <- function(parameters) {
    torch$optim$LBFGS(parameters, line_search_fn = "strong_wolfe", tolerance_grad = 1e-10, tolerance_change = 1e-14)
  }
  quiet_fit(model, ..., optimizer = optimizer, batch_size = 1e4, precision = "float64", device = "cpu", epochs = epochs)
}

mlp <- function(inputs, outputs) nn$Sequential(nn$Linear(inputs, 8), nn$Tanh(), nn$Linear(8, outputs))

# A linear head for each outcome.
two_heads <- retorch::pt_module(
  "Heads",
  initialize = function(inputs, outputs) self$heads <- lapply(outputs, function(size) nn$Linear(inputs, size)),
  forward = function(x) lapply(self$heads, function(head) head(x))
)

gaussian_loss <- retorch::pt_module(
  "Gaussian",
  initialize = function() self$log_sd <- nn$Parameter(pt_zeros(1)),
  forward = function(mu, y) mean(self$log_sd + (mu - y)^2 / (2 * exp(2 * self$log_sd)))
)

# A step so small that no weight changes.
standing_fit <- function(...) quiet_fit(..., lr = 1e-12, epochs = 1)

flowers <- function() scale(iris[1:4])[, ]

weights_of <- function(model) unlist(lapply(model$state_dict(), as.vector))

twin_of <- function(model) pt_import("copy")$deepcopy(model)

# An R script with retorch attached.
local_script <- function(code, env = parent.frame()) {
  withr::local_tempfile(lines = c("library(retorch)", deparse(code)), fileext = ".R", .local_envir = env)
}
