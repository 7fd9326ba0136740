# New data of the same shape. Data is a constant of a recording, since R's own code works on it unseen. Once a variable
# or an argument has changed, it is lifted and becomes an input of the next recording.

# `cache$varying` says for each such name whether the names of its rows change too. They are then left out.

is_data <- function(x) (is.double(x) || is.integer(x) || is.logical(x)) && !is.object(x) && length(x) > 0L

map_data <- function(x, f) {
  if (is_data(x)) {
    return(f(x))
  }
  is_table <- typeof(x) == "list" && (!is.object(x) || is.data.frame(x))
  if (is_table) `attributes<-`(lapply(`attributes<-`(x, NULL), map_data, f), attributes(x)) else x
}

without_row_names <- function(x) {
  if (is.data.frame(x)) {
    return(`attr<-`(x, "row.names", .set_row_names(nrow(x))))
  }
  if (is.list(x) && !is.object(x)) x[] <- lapply(x, without_row_names)
  if (is_data(x) && is.null(dim(x))) names(x) <- NULL
  if (is_data(x) && !is.null(dimnames(x))) dimnames(x)[1L] <- list(NULL)
  x
}

# Only these results never have the names of the data.
may_drop_names <- function(state) state$kind %in% c("gradient", "Hessian")

data_shape <- function(x) map_data(x, function(part) list(typeof(part), length(part), attributes(part)))

is_same_shape <- function(now, before) identical(data_shape(now), data_shape(before))

# Whether `now` can stand for `before` in the last recording. If a next one could take it, that is noted.
takes_data <- function(state, name, now, before) {
  cache <- cache_of(state)
  cache$recording$checked <- NULL
  is_renamed <- !is_same_shape(now, before)
  is_alike <- !is_renamed || (may_drop_names(state) && is_same_shape(without_row_names(now), without_row_names(before)))
  # In float32, what R has computed from the data alone would lose digits.
  if (!is_alike || isTRUE(cache$is_data_fixed) || endsWith(cache$label, "float32")) {
    return(FALSE)
  }
  was_varying <- isTRUE(cache$varying[[name]] >= is_renamed)
  if (!was_varying) cache$varying[[name]] <- is_renamed
  was_varying
}

lifted_data <- function(x, drops_names) map_data(if (drops_names) without_row_names(x) else x, upload)

# For a variable that the scope has looked up.
variable_as_input <- function(value, scope, name) {
  drops_names <- the$record$varying[[name]]
  if (is.null(drops_names) || holds(value, is_on_device)) {
    return(value)
  }
  part <- part_for(outside_scope(scope))
  if (is.null(part$inputs[[name]])) {
    lifted <- lifted_data(value, drops_names)
    add <- function(x) helper("lifting.tape.add_data", the$run$tape, tensor_of(x), call = NULL)
    part$inputs[[name]] <- list(value = lifted, places = lapply(values_in(lifted), add), drops_names = drops_names)
  }
  part$inputs[[name]]$value
}

# Whether a variable of the last recording, which has changed, is one of its inputs. The tape then has the new value.
renew_variable <- function(state, part, name, now, before) {
  input <- part$inputs[[name]]
  if (!takes_data(state, name, now, before) || is.null(input) || input$drops_names != cache_of(state)$varying[[name]]) {
    return(FALSE)
  }
  tape <- cache_of(state)$recording$tape
  renew <- function(x, place) helper("lifting.tape.set_data", tape, place, tensor_of(x), call = NULL)
  Map(renew, values_in(lifted_data(now, input$drops_names)), input$places)
  the$run$has_new_data <- TRUE
}

# The arguments, with those lifted that have changed. Each moves to the device once.
with_lifted_data <- function(state, args) {
  cache <- cache_of(state)
  for (i in seq_along(args)[-1L]) {
    name <- paste("argument", i)
    last <- cache$arguments[[name]]
    if (identical(args[[i]], rlang::missing_arg()) || holds(args[[i]], is_on_device)) next
    if (is.null(last) || !identical(args[[i]], last$value, FALSE)) {
      is_due <- !is.null(last) && !is.null(cache$recording)
      the$run$has_new_data <- (is_due && takes_data(state, name, args[[i]], last$value)) || isTRUE(the$run$has_new_data)
      last <- list(value = as_recorded(args[[i]]))
    }
    if (!is.null(drops_names <- cache$varying[[name]])) {
      args[i] <- list(last$lifted <- last$lifted %||% lifted_data(args[[i]], drops_names))
      the$run$data <- c(the$run$data, lapply(values_in(args[i]), tensor_of))
    }
    cache$arguments[[name]] <- last
  }
  args
}

# `x[i]`, `x[i, ]` or `x[, i]` where `i` is such data, as in `effects[group]`. NULL if R has to read the subscripts.
gathered <- function(name, x, indices) {
  record <- the$record
  is_by_column <- length(indices) == 2L && identical(indices[[1L]], rlang::missing_arg())
  if (is_by_column && is_lifted(rlang::maybe_missing(indices[[2L]], NULL)) && is.matrix(x) && !is.data.frame(x)) {
    picked <- gathered(name, t(x), indices[2:1])
    return(if (is.matrix(picked)) t(picked) else picked)
  }
  rows <- if (length(indices) && !identical(indices[[1L]], rlang::missing_arg())) indices[[1L]]
  is_by_name <- is.character(rows) && is_lifted(x) && is.null(if (length(indices) > 1L) rownames(x) else names(x))
  # They may be names that were left out.
  if (is_by_name) record$give_up()
  is_plain <- is_lifted(rows) && is.numeric(rows) && is.null(dim(rows)) && is_numbers(x) && !is_tensor(x) &&
    !has_class(x) && !is_sparse(x) && length(x) && !needs_gradient(rows)
  is_matrix <- name == "[" && length(indices) == 2L && is.matrix(x) && identical(indices[[2L]], rlang::missing_arg())
  is_vector <- length(indices) == 1L && length(dim(x)) != 1L
  if (!is_plain || !(is_vector || is_matrix) || (name == "[[" && length(rows) != 1L)) {
    return(NULL)
  }
  if (!is.null(if (is_matrix) rownames(x) else names(x))) {
    if (!record$may_drop_names) record$give_up()
    record$has_dropped_names <- TRUE
  }
  picked <- compute("lifting.arrays.gather", as_lifted(x), rows, is_matrix, type = type_of(x))
  if (is_matrix) drop(with_labels(picked, list(NULL, colnames(x)))) else picked
}

# Gives up on data as inputs, where the function reads their values or their names, or does not work on them.
fix_data <- function(cache) list2env(list(is_data_fixed = TRUE, varying = NULL, arguments = NULL), cache)

readers_of_names <- c("names", "rownames", "row.names", "dimnames", "attr", "attributes", "as.list")

reads_names <- function(record) {
  found <- FALSE
  utils::maphash(record$by_frame, function(frame, part) {
    found <<- found || any(readers_of_names %in% part$names)
  })
  found
}
