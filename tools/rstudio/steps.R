# The steps of tools/test-rstudio. Each source() of this file takes the next one, in the global environment. A step's
# value, if it is a number, is the seconds to wait before the next.
source(file.path(Sys.getenv("RETORCH_STEPS"), "examples.R"), local = TRUE)

result_file <- function(name) file.path(Sys.getenv("RETORCH_RESULTS"), name)

rs <- function(name, ...) get(paste0(".rs.", name), "tools:rstudio")(...)

check <- function(what, holds) {
  outcome <- tryCatch(holds, error = conditionMessage)
  line <- if (isTRUE(outcome)) paste("ok  ", what) else paste("FAIL", what, toString(outcome, width = 500))
  cat(line, "\n", file = result_file("results.txt"), append = TRUE)
}

screenshot <- function(name) paste("import -window root", shQuote(result_file(paste0(name, ".png"))))

in_background <- function(...) system(paste0("(", paste(c(...), collapse = "; "), ") > /dev/null 2>&1"), wait = FALSE)

# What the Environment pane does after each command.
pane <- function() {
  withCallingHandlers(
    sapply(ls(globalenv()), function(name) toString(rs("describeObject", globalenv(), name)$value)),
    warning = function(warning) stop(conditionMessage(warning))
  )
}

completions <- function(source) rs("getCompletionsDollar", "", source, NULL, globalenv(), FALSE)

signature_help <- function(source, name) rs("rpc.get_args", name, source, completions(source)$helpHandler)

argument_names <- function(callee) {
  context <- rs("findCustomHelpContext", callee, "help_formals_handler")
  context$handler(context$topic, context$source)$formals
}

# Whether the Viewer, at the lower right, changed between two screenshots that were taken while R was busy.
viewer_moved <- function(name) {
  parts <- paste0(shQuote(result_file(paste0(name, 1:2, ".png"))), "[500x300+950+600]")
  system2("compare", c("-metric", "AE", parts, "null:"), stdout = FALSE, stderr = FALSE) == 1L
}

two_screenshots <- function(name) {
  in_background("sleep 4", screenshot(paste0(name, 1)), "sleep 2", screenshot(paste0(name, 2)))
}

# Its screenshot is the README's picture.
readme_example <- function() {
  lines <- readLines(file.path(Sys.getenv("RETORCH_STEPS"), "..", "..", "README.md"))
  fences <- grep("^```", lines)
  sub(" +#.*", "", lines[(fences[[1L]] + 1L):(fences[[2L]] - 1L)])
}

steps <- expression(
  {
    library(retorch)
    handle <- torch
    layer <- pt_module("Layer", function(inputs, outputs) self$fc <- nn$Linear(inputs, outputs), \(x) self$fc(x))
    doubled <- pt_compile(function(x) x * 2)
  },
  check("attaching, and the Environment pane, start no Python", length(pane()) == 3 && !reticulate::py_available()),
  check("the examples agree with Rscript", all.equal(example_results(), readRDS(result_file("rscript.rds")))),
  {
    x <- pt_tensor(matrix(1:6 / 2, 2))
    total <- sum(x)
    net <- layer(3, 1)
    lazy <- nn$LazyLinear(2)
    method <- x$sum
    parts <- list(x = x, net = net, batches = pt_batches(iris[1:4]))
    batch <- parts$batches[[2]]
  },
  {
    check("the pane shows live objects", grepl("tensor(10.5", pane()[["total"]], fixed = TRUE))
    check("and starts no CUDA", !torch$cuda$is_initialized())
    check("torch$, nn$ and x$ complete", all(
      "randn" %in% completions("torch")$results, "Linear" %in% completions("nn")$results,
      c("softmax", "py") %in% completions("x")$results, "weight" %in% completions("net$fc")$results
    ))
    check("they have signatures", all(
      grepl("^[(]in_features, out_features", signature_help("nn", "Linear")),
      grepl("size", signature_help("torch", "randn")), grepl("dim", signature_help("x", "sum"))
    ))
    check("their arguments complete", all(
      "bias" %in% argument_names("nn$Linear"), "dtype" %in% argument_names("torch$zeros"),
      "keepdim" %in% argument_names("x$sum")
    ))
  },
  {
    two_screenshots("watch")
    large <- pt_randn(1500, 1500)
    end <- Sys.time() + 9
    pt_watch(while (Sys.time() < end) large %*% large)
    check("pt_watch() shows live in the Viewer", viewer_moved("watch"))
  },
  {
    two_screenshots("fit")
    end <- Sys.time() + 9
    fit <- pt_fit(
      layer, Species ~ ., iris,
      epochs = 5000, lr = 0.001, validation = 0.2, metrics = "accuracy",
      callbacks = \(state) if (Sys.time() > end) "stop"
    )
    predicted <- predict(fit, iris, "prob")
    check("the training curve shows live in the Viewer", viewer_moved("fit"))
  },
  {
    in_background(
      "sleep 1", "xdotool type --delay 80 'nn$Conv'", "sleep 3",
      screenshot("completion"), "xdotool key Escape Escape ctrl+u"
    )
    10
  },
  {
    in_background("sleep 1", "xdotool key ctrl+shift+F10")
    15
  },
  check("R has restarted, with its workspace", exists("x") && !reticulate::py_available()),
  library(retorch),
  {
    check("a restored workspace starts no Python", length(pane()) > 10 && !reticulate::py_available())
    check("the pane says what is stale", grepl("stale", pane()[["x"]]))
    check("torch and fits work after a restart", all(
      as.vector(doubled(handle$ones(1))) == 2, identical(predict(fit, iris, "prob"), predicted)
    ))
    is_stale <- function(code) inherits(tryCatch(code, error = identity), "retorch_error_stale")
    check("other references say that they are stale", all(is_stale(x + 1), is_stale(print(net)), is_stale(method())))
    print(fit)
  },
  in_background("sleep 1", screenshot("restarted")),
  local({
    rm(list = ls(globalenv()), envir = globalenv())
    typed <- paste("xdotool type --delay 20", shQuote(readme_example()), "; xdotool key Return; sleep 4")
    done <- paste("touch", shQuote(result_file("done")))
    in_background("sleep 1", "xdotool key ctrl+l", typed, screenshot("readme"), done)
    50
  })
)

take_next_step <- function(helpers) {
  counter <- result_file("steps-taken")
  cat(".", file = counter, append = TRUE)
  # The helpers are found behind the global environment, where the pane does not list them.
  attach(as.list(helpers), name = "steps", warn.conflicts = FALSE)
  on.exit(detach("steps"))
  step <- steps[file.size(counter)][[1L]]
  value <- tryCatch(eval(step, globalenv()), error = function(error) check("a step:", conditionMessage(error)))
  writeLines(format(if (is.double(value)) value else 2), result_file("pause"))
}
take_next_step(environment())
