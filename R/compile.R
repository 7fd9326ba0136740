#' Run an R function as a PyTorch graph
#'
#' `pt_compile()` records what a function or module does to tensors, and replays that on later calls without running
#' its R code. Using this record, called a graph, pays where tensors are small and calls are many, and on a GPU.
#' `vignette("performance")` has figures.
#'
#' The first call of each *signature* runs as usual, and is recorded. The signature is the shape, layout, dtype, device
#' and `requires_grad` of each tensor argument, in lists too; the value of every other argument; whether gradients and
#' mixed precision (autocast) are on; and the training mode, fields and hooks of each module that is used. The 32 latest
#' signatures are kept. Pass data, and numbers that change, as tensors.
#'
#' Gradients flow as before, PyTorch's random operators stay random, and a change in place to a tensor or a weight is
#' seen. A custom autograd function is replayed whole, and so still calls R if it is written in R. Distributions do not
#' check their arguments.
#'
#' The function may be a whole training step. It may call `backward()`, `zero_grad()`, `clip_grad_norm_()`, and `step()`
#' of PyTorch's own optimizers and schedulers, without a closure. After 20 calls, the loss and its gradient run as one
#' graph, and a loss that it returns no longer has `requires_grad`. Adam's step is the same up to rounding.
#'
#' A function that a replay could get wrong, such as one that keeps a log or branches on a tensor's values, runs in R at
#' every call, and says why. `vignette("meaning")` has that rule. A base function such as `sort()` looks at the values
#' at each replay. If the size of its result changes, the function runs in R from then on. That call is a
#' `retorch_error_compile` if the function also writes to tensors or draws random numbers, which cannot be undone.
#'
#' @param f A function of tensors, which returns a tensor or a list; or a module.
#' @param backend `"eager"` replays PyTorch's own operators, and needs no compiler. `"inductor"` hands the graph to
#'   `torch.compile()`, which fuses them. That needs a C++ compiler and Python's headers, and the second call takes
#'   many seconds.
#' @return A function like `f`; or a module that shares all its state with `f`, and is saved as `f` is.
#' @examplesIf pt_is_ready()
#' descend <- pt_compile(function(w, x, y) w - 0.1 * t(x) %*% (x %*% w - y) / nrow(x))
#' x <- pt_tensor(scale(mtcars[c("wt", "hp")]))
#' y <- pt_tensor(scale(mtcars$mpg))
#' w <- pt_zeros(2, 1)
#' for (step in 1:500) w <- descend(w, x, y)
#' w
#' @export
pt_compile <- function(f, backend = "eager") {
  call <- sys.call()
  if (missing(f) || !is.function(f) || inherits(f, "retorch_module_class")) {
    abort_argument("f", "a function or a module", f)
  }
  check_choice(backend, c("eager", "inductor"))
  if (inherits(f, "torch.nn.modules.module.Module")) {
    return(helper("graphs.modules.compiled", f, backend, call = call))
  }
  if (inherits(f, "retorch_compiled")) f <- environment(f)$state$f
  state <- list2env(list(f = original_of(f), backend = backend), parent = baseenv())
  # By way of `plain`, the package future finds the variables that a worker needs.
  frame <- list2env(list(state = state, plain = as.function(list(quote(f)), state)), parent = topenv())
  compiled <- as.function(c(alist(... = ), quote(run_compiled(state, list2(...), sys.call(), plain))), frame)
  structure(compiled, class = c("retorch_compiled", "function"))
}

run_compiled <- function(state, args, call, ...) {
  cache <- cache_of(state)
  if (is.null(cache$python) || !is_live_reference(cache$python)) {
    tracer <- tracer_of(rlang::new_weakref(state))
    cache$python <- helper("graphs.functions.Function", tracer, state$backend, call = call)
  }
  # To check here spares Python a call back.
  for (record in cache$records) {
    if (!is_current(record)) {
      cache$records <- helper("graphs.functions.forget", cache$python, call = call)
      break
    }
  }
  if (are_tensors(args)) {
    tensors <- `names<-`(args, NULL)
    args[] <- list(tensor_slot)
    cache$layout <- args
  } else {
    apart <- take_apart(args, call)
    tensors <- apart$tensors
    cache$layout <- apart$layout
  }
  cross(NULL, "graphs.functions.run", c(list(cache$python, number_of(cache$layout, cache)), tensors), NULL, call)
}

# Weakly, since the state holds the Python object that holds this function.
tracer_of <- function(weak_state) {
  force(weak_state)
  function(...) trace_call(rlang::wref_key(weak_state), list(...))
}

trace_call <- function(state, tensors) {
  cache <- cache_of(state)
  # Python has opened it for this call, unless the call is part of another recording.
  if (!is.null(the$record) && !length(the$record$scopes)) cache$records <- c(cache$records, the$record)
  args <- put_together(cache$layout, tensors)
  result <- map_values(call_with(scoped_entry(state$f), scoped_arguments(args, state$f)), for_pytorch)
  if (inherits(result, "torch.Tensor")) {
    return(list(NULL, result))
  }
  apart <- take_apart(result, NULL, is_result = TRUE)
  c(list(boxed(apart$layout)), apart$tensors)
}

# A number for each of the latest layouts of the arguments.
number_of <- function(layout, cache) {
  for (known in cache$others) {
    if (identical(known[[1L]], layout)) {
      return(known[[2L]])
    }
  }
  cache$count <- sum(cache$count, 1L)
  cache$others <- c(list(list(as_recorded(layout), cache$count)), utils::head(cache$others, 31L))
  cache$count
}

tensor_slot <- quote(`<tensor>`)

# The tensors in `x`, and `x` with a slot in the place of each.
take_apart <- function(x, call, is_result = FALSE, depth = 0L) {
  if (typeof(x) != "list" || inherits(x, "retorch_module")) {
    # It may hold tensors that a replay would not compute.
    if (is_result && (is.environment(x) || is.function(x))) stop_recording("it gives more than tensors and R data")
    return(list(layout = x))
  }
  check_depth(depth, call)
  if (inherits(x, "retorch_results")) x <- plain_list(x)
  if (inherits(x, "retorch_batch")) x <- as.list(x)
  if (inherits(x, "retorch_live")) x <- unlinked(x)
  kept <- attributes(x)
  attributes(x) <- NULL
  tensors <- list()
  for (i in seq_along(x)) {
    if (inherits(x[[i]], "torch.Tensor")) {
      tensors[[length(tensors) + 1L]] <- x[[i]]
      x[[i]] <- tensor_slot
    } else {
      inner <- take_apart(x[[i]], call, is_result, depth + 1L)
      tensors <- c(tensors, inner$tensors)
      x[i] <- list(inner$layout)
    }
  }
  # What a named tuple remembers of Python would be that of the recorded call.
  if (!is.null(kept$python)) kept <- kept["names"]
  attributes(x) <- kept
  list(layout = x, tensors = tensors)
}

put_together <- function(layout, tensors) {
  if (length(tensors) && identical(`attributes<-`(layout, NULL), rep(list(tensor_slot), length(tensors)))) {
    return(`attributes<-`(tensors, attributes(layout)))
  }
  used <- 0L
  fill <- function(x) {
    kept <- attributes(x)
    attributes(x) <- NULL
    for (i in seq_along(x)) {
      if (identical(x[[i]], tensor_slot)) {
        x[[i]] <- tensors[[used <<- used + 1L]]
      } else if (typeof(x[[i]]) == "list") {
        x[[i]] <- fill(x[[i]])
      }
    }
    `attributes<-`(x, kept)
  }
  if (typeof(layout) == "list") fill(layout) else layout
}

#' @export
print.retorch_compiled <- function(x, ...) {
  cat("<compiled, backend ", environment(x)$state$backend, ">\n", sep = "")
  python <- cache_of(environment(x)$state)$python
  if (!is.null(python)) show_cause(python$cache$cause)
  print(environment(x)$state$f)
  invisible(x)
}
