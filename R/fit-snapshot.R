# R's part of a model's state. Python's half is inst/python/retorch/training/planning/snapshot.py.

# Gives a function that puts back R's random numbers, and the variables of the environments that `boxes` hold as fields.
keep_state <- function(boxes) {
  seed <- globalenv()$.Random.seed
  kept <- utils::hashtab("address")
  keep <- function(value, depth = 0L) {
    if (is.environment(value) && is_own_environment(value) && is.null(kept[[value]])) {
      kept[[value]] <- mget(plain_bindings(value), value)
      value <- kept[[value]]
    }
    if (is.list(value) && depth < deepest_list) lapply(Filter(is.recursive, unclass(value)), keep, depth + 1L)
  }
  for (box in boxes) keep(box$value)
  function() {
    utils::maphash(kept, function(home, values) {
      rlang::env_unbind(home, setdiff(plain_bindings(home), names(values)))
      list2env(values[!rlang::env_binding_are_locked(home, as.character(names(values)))], home)
    })
    if (!is.null(seed)) put_back_seed(seed)
    NULL
  }
}

# From within a call of Python's.
put_back_seed <- function(seed) {
  rlang::env_poke(globalenv(), ".Random.seed", seed)
  # Makes R read it now. reticulate writes back what R last read, when the call returns.
  sample.int(1L, 0L)
}

# One that new.env() or R6 has made, and not a package, the workspace or the frame of a running function.
is_own_environment <- function(x) {
  !nzchar(environmentName(x)) && !reticulate::is_py_object(x) && !any(vapply(sys.frames(), identical, TRUE, x))
}

# Those that can be read without running code.
plain_bindings <- function(home) {
  names <- setdiff(names(home), "...")
  names[!rlang::env_binding_are_active(home, names) & !rlang::env_binding_are_lazy(home, names)]
}
