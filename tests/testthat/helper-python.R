# A module from tests/testthat/python.
test_module <- function(name) {
  pt_device("cpu")
  path <- reticulate::import("sys", convert = FALSE)$path
  folder <- normalizePath(testthat::test_path("python"))
  if (!folder %in% reticulate::py_to_r(path)) path$insert(0L, folder)
  pt_import(name)
}

# Evaluates Python's own text, with plain reticulate, as the source of expected values.
python <- function(code, ...) {
  pt_device("cpu")
  scope <- reticulate::dict(torch = reticulate::import("torch"), ...)
  reticulate::import_builtins()$eval(code, scope)
}

# Runs Python statements as a module of their own, and returns it.
python_module <- function(...) {
  pt_device("cpu")
  name <- basename(tempfile("module"))
  module <- reticulate::import("types", convert = FALSE)$ModuleType(name)
  reticulate::py_set_item(reticulate::import("sys", convert = FALSE)$modules, name, module)
  reticulate::import_builtins(convert = FALSE)$exec(paste(..., sep = "\n"), reticulate::py_get_attr(module, "__dict__"))
  pt_import(name)
}

dtype_of <- function(x) sub("torch.", "", as.character(x$dtype), fixed = TRUE)

# Runs `f` in a fresh R with retorch attached.
in_fresh_r <- function(f, ..., env = character()) {
  environment(f) <- globalenv()
  run <- function(f, args) {
    library(retorch)
    do.call(f, args)
  }
  callr::r(run, list(f, list(...)), env = c(callr::rcmd_safe_env(), env), timeout = 300)
}

headline_of <- function(error) strsplit(conditionMessage(error), "\n")[[1]][[1]]

hints_of <- function(error) grep("^(i|\u2139) ", strsplit(conditionMessage(error), "\n")[[1]], value = TRUE)
