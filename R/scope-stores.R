# R arrays on the device last as long as the outermost call in the scope. What that call has stored outside itself,
# such as a log of its values, then becomes R data.

has_arrays <- function() !is.null(the$run) || !is.null(the$stores)

# They are noted until `frame` returns.
open_stores <- function(frame) {
  if (is.null(the$stores) || !any(vapply(sys.frames(), identical, TRUE, the$stores$frame))) {
    the$stores <- list(frame = frame, names = the$stores$names %||% utils::hashtab("address"))
    do.call(on.exit, list(as.call(list(close_stores)), TRUE), envir = frame)
  }
}

# For an array that is made where no lifted function runs.
note_conversion <- function() {
  the$conversions <- the$conversions + 1
  frame <- Find(function(frame) !is.null(scope_around(frame)), sys.frames())
  if (!is.null(frame)) open_stores(frame)
}

# `holder` is an environment, or an object with fields. Without a name, all its variables count.
note_store <- function(holder, name = NA) {
  stores <- the$stores$names
  if (!is.null(undo <- the$stores$undo) && !reticulate::is_py_object(holder) && !name %in% stores[[holder]]) {
    before <- list(holder = holder, names = names(holder), values = stored_values(holder, name))
    undo$steps <- c(list(before), undo$steps)
  }
  if (!is.null(stores)) stores[[holder]] <- union(stores[[holder]], name)
}

# PyTorch changes a tensor or a module in place, as batch normalisation does its statistics.
note_state <- function(x) {
  undo <- the$stores$undo
  if (!is.null(undo) && (is_tensor(x) || is_module(x)) && is.null(undo$snapshots[[id <- reticulate::py_id(x)]])) {
    undo$snapshots[[id]] <- helper("training.planning.snapshot.of", x, call = NULL)
  }
}

stored_values <- function(holder, names) {
  if (reticulate::is_py_object(holder)) {
    return(lapply(rlang::set_names(names), member, x = holder, call = NULL))
  }
  names <- if (anyNA(names)) names(holder) else intersect(names, names(holder))
  mget(names[has_value(holder, names)], holder)
}

close_stores <- function() {
  stores <- the$stores$names
  # The loss of a fit may read what the model has stored, such as a penalty.
  if (length(stores) && helper("bridge.calls.callbacks.put_off", close_stores, call = NULL)) {
    return()
  }
  the$stores <- NULL
  if (length(stores)) {
    utils::maphash(stores, function(holder, names) {
      values <- lapply(Filter(holds, stored_values(holder, names)), map_values, as_r_data)
      for (name in names(values)) {
        if (reticulate::is_py_object(holder)) holder[[name]] <- values[[name]] else assign(name, values[[name]], holder)
      }
    })
  }
}

# Runs `code`, and puts back each variable that it stores to from the scope, and each tensor and module that it meets.
without_stores <- function(code) {
  undo <- new.env(parent = emptyenv())
  stores <- list(frame = environment(), names = utils::hashtab("address"), undo = undo)
  rlang::local_bindings(stores = stores, .env = the)
  on.exit(after = FALSE, add = TRUE, for (each in undo$steps) {
    rm(list = setdiff(names(each$holder), each$names), envir = each$holder)
    list2env(each$values[!rlang::env_binding_are_locked(each$holder, names(each$values))], each$holder)
  })
  on.exit(after = FALSE, add = TRUE, for (snapshot in rev(undo$snapshots)) snapshot$restore())
  code
}

writers <- c("cat", "write", "writeLines", "write.table", "writeBin", "writeChar", "fwrite", "write_csv")

# A line that is added to a file cannot be put back, so it is not written.
without_log <- function(f) {
  function(...) if (!isTRUE(list(...)$append) && !any_is(list(...), function(x) inherits(x, "connection"))) f(...)
}

# A method's result, for a caller outside the scope. An explicit conversion is R data there, and so is a table.
for_console <- function(x) {
  is_data <- function(x) isTRUE(attr(x, "is_conversion")) || (is.list(x) && is.object(x))
  x <- map_values(x, function(part) map_values(part, as_r_data), is_data)
  map_values(map_values(x, as_user_tensor), original_of, is.function)
}
