# Functions that only move elements. Base R runs them on the elements' positions, and so decides the order, the names
# and the errors. The device then takes the elements at those positions.
# nolint start: object_name_linter.

positions_of <- function(x, before = 0L) {
  require_small(x)
  kept <- if (is_tensor(x)) attr(x, "in_r") else attributes_of(x)
  if (is_tensor(x) && (length(dim(x)) > 1L || !is.null(kept[["dimnames"]]))) kept$dim <- dim(x)
  `attributes<-`(if (length(x)) (before + 1L):(before + length(x)) else integer(), kept)
}

has_class <- function(x) !is.null(attributes_of(x)[["class"]])

# Python has made `result` as `f` would make it of `x`, and knows no attribute but `dim`. An empty array is R's.
with_names <- function(result, x, f) {
  is_bare <- is.null(attributes_of(x)) || (identical(names(attributes_of(x)), "dim") && length(dim(x)) > 1L)
  if (!is_bare) attr(result, "kept") <- attributes(f(positions_of(x)))
  if (length(result)) result else as_r_data(result)
}

# `f` is a function of `x`, which may be a list, with positions in the place of all its numbers.
rearranged <- function(x, f) {
  if (is_tensor(x)) {
    kept <- attributes(where <- f(positions_of(x)))
    picked <- x[as.vector(where), drop = FALSE]
    if (length(kept[["dim"]]) > 1L) dim(picked) <- dim(where)
    return(structure(picked, in_r = kept[names(kept) != "dim"], na.action = kept$na.action))
  }
  is_part <- function(each) !is.null(each) && (!is.list(each) || (is.data.frame(each) && !holds(each)))
  parts <- list()
  before <- 0L
  numbered <- function(each) {
    if (!is_part(each)) {
      return(if (!is.null(each)) `attributes<-`(lapply(each, numbered), attributes(each)))
    }
    if (!is_numbers(each) || is.data.frame(each)) not_covered("values that are not numbers")
    part <- parts[[length(parts) + 1L]] <<- as_operand(each)
    before <<- before + length(part)
    positions_of(part, before - length(part))
  }
  where <- f(numbered(x))
  taken(where, parts, before)
}

# A position of 0 is a zero, as around a diagonal, and NA is NA.
taken <- function(where, parts, count) {
  if (is.list(where)) {
    return(`attributes<-`(lapply(where, taken, parts, count), attributes(where)))
  }
  if (!is.numeric(unclass(where))) {
    return(where)
  }
  kept <- attributes(where)
  type <- widest_type(vapply(parts, type_of, ""))
  where <- unclass(where)
  size <- length(where)
  if (!size) {
    return(`attributes<-`(vector(type, 0L), kept))
  }
  is_run <- !anyNA(where) && where[[1L]] > 0L && where[[size]] - where[[1L]] == size - 1L &&
    !is.unsorted(where, strictly = TRUE)
  shape <- shape_of(kept, size)
  if (is_run && size == count && length(parts) == 1L && identical(shape, shape_of(attributes_of(parts[[1L]]), size))) {
    return(`attr<-`(as_lifted(parts[[1L]]), "kept", kept))
  }
  if (!is_run && (anyNA(where) || min(where) == 0L)) {
    parts <- c(parts, list(c(0, NA)))
    where <- replace(replace(where, is.na(where), count + 2L), which(where == 0L), count + 1L)
  }
  start <- if (is_run) as.integer(where[[1L]]) - 1L else device_index(where)
  `attr<-`(compute("lifting.arrays.take", lapply(parts, as_lifted), start, shape, type = type), "kept", kept)
}

device_index <- function(where) helper("lifting.arrays.index", I(as.vector(where)), the$run$like, call = the$run$call)

# Moves the elements of its first argument, and reads the others. One that `sets_attributes` leaves those on the device.
moving <- function(name, first = "x", sets_attributes = FALSE, deep = FALSE, ...) {
  original <- r_function(name)
  rule(deep = deep, ..., f = function(...) {
    args <- given(...)
    place <- match(first, names(args), nomatch = match("", rlang::names2(args), nomatch = 0L))
    x <- if (place && !identical(args[[place]], rlang::missing_arg())) args[[place]]
    others <- setdiff(seq_along(args), place)
    is_structural <- any(c(names(args), unlist(Filter(rlang::is_string, args))) %in% c("dim", "names", "dimnames"))
    if (!sets_attributes || is_structural) args[others] <- read_values(args[others])
    on <- function(x) call_on(original, `[<-`(args, place, list(x)))
    if (is_lifted(x) || (deep && holds(x))) rearranged(x, on) else call_on(original, args)
  })
}

# As in a loop that starts from NULL.
is_growing <- function(args) {
  first <- args[[1L]]
  is_start <- inherits(first, "retorch_results") || is.null(first) || (is.atomic(first) && !length(first))
  is_start && are_tensors(args[-1L]) && !any_is(args, has_r_form)
}

# `c(NULL, x)` and `c(a = 1, b = x)` are ways to make a list of tensors.
tensors_in_c <- function(args) {
  if (is_growing(args)) {
    return("code")
  }
  is_list <- (!is.null(names(args)) || !length(args[[1L]])) && !any_is(args, has_r_form)
  if (is_list || !all(vapply(Filter(Negate(is.null), args), is_numbers, TRUE))) {
    return("reference")
  }
  if (any_is(args, has_r_form)) "numbers" else "code"
}

joining <- function(name) {
  original <- r_function(name)
  rule(tensors = if (name == "c") tensors_in_c else "numbers", function(...) {
    args <- list(...)
    if (name == "c" && any_is(args, is_tensor)) {
      return(if (is_growing(args)) as_results(c(...), uses = attr(..1, "uses")) else c.torch.Tensor(...))
    }
    is_setting <- rlang::names2(args) %in% c("recursive", "use.names", "deparse.level")
    if (name == "c" && !isTRUE(args$recursive) && any(vapply(args, function(x) is.list(x) || is.function(x), TRUE))) {
      return(call_on(c, lapply(args, function(x) if (is_lifted(x)) as.list(x) else x)))
    }
    if (name != "c" && !identical(as.double(args[["deparse.level"]]), 0)) {
      written <- as.list(substitute(list(...)))[-1L]
      is_labelled <- vapply(written, is.symbol, TRUE) & !nzchar(rlang::names2(args))
      names(args) <- replace(rlang::names2(args), is_labelled, as.character(written[is_labelled]))
    }
    join <- function(parts) call_on(original, c(parts, args[is_setting]))
    parts <- args[!is_setting]
    is_plain <- function(x) is.null(x) || (!has_class(x) && is_numbers(x))
    if (length(parts) == 1L || !all(vapply(parts, is_plain, TRUE))) {
      return(rearranged(parts, join))
    }
    lapply(parts, require_small)
    # Bytes stand in for the numbers, and Python gives the warnings.
    blank <- function(x) if (!is.null(x)) `attributes<-`(raw(length(x)), attributes_of(x))
    kept <- attributes(suppressWarnings(join(lapply(parts, blank))))
    parts <- lapply(Filter(Negate(is.null), unname(parts)), as_lifted)
    joined <- compute("arrays.reshaping.join", parts, name, type = widest_type(vapply(parts, type_of, "")))
    `attr<-`(joined, "kept", kept)
  })
}

assigning <- function(name) {
  original <- r_function(name)
  tensors <- function(args) if (is_numbers(args[[1L]]) && !is.list(args[[1L]])) "numbers" else "reference"
  rule(tensors = tensors, function(x, ..., value) {
    indices <- read_values(given(...))
    assign_in <- function(x, value) call_on(original, c(list(x), indices, list(value = value)))
    if ((is.list(x) || is.environment(x)) || (is.null(x) && name == "[[<-" && length(value) > 1L)) {
      is_spread <- name == "[<-" && is_lifted(value)
      if (is_spread && is.data.frame(x)) not_covered("a part of a data frame")
      return(assign_in(x, if (is_spread) as.list(value) else value))
    }
    if (!holds(list(x, value))) {
      return(assign_in(x, value))
    }
    # In a loop that fills an array, a step should not cost the positions of all its elements.
    where <- if (is_numbers(x) && is_numbers(value) && !isS4(x) && !is.list(value)) {
      tryCatch(call_on(baseenv()[[sub("<-", "", name)]], c(list(positions_of(x)), indices)), error = function(e) NULL)
    }
    if (!length(where) || !length(value) %in% c(1L, length(where)) || anyNA(where) || anyDuplicated(c(where))) {
      return(rearranged(list(x, value), function(parts) assign_in(parts[[1L]], parts[[2L]])))
    }
    type <- widest_type(c(type_of(x), type_of(value)))
    changed <- compute("tensors.indexing.put_at", as_lifted(x), device_index(where), as_lifted(value), type = type)
    `attr<-`(changed, "kept", attributes_of(x))
  })
}

lifted_diag <- function(x = 1, ...) {
  settings <- read_values(given(...))
  if (!is_lifted(x) || (length(x) == 1L && !is.matrix(x) && !length(settings))) {
    return(call_on(diag, c(list(read_values(x)), settings)))
  }
  rearranged(x, function(x) call_on(diag, c(list(x), settings)))
}

lifted_split_into <- function(x, ...) {
  borrowed(if (is.data.frame(x)) `split<-.data.frame` else `split<-.default`)(x, ...)
}

# A grid between two values that may have gradients.
lifted_seq <- function(from, to, by, length.out, ...) {
  is_grid <- !missing(from) && !missing(to) && missing(by) && !missing(length.out) && !...length()
  if (!is_grid || !needs_gradient(list(from, to))) not_covered("anything but `from`, `to` and `length.out`")
  unname(from + (to - from) * seq(0, 1, length.out = read_values(length.out)))
}

shape_rules <- function() {
  of_x <- c(
    "rep", "rep_len", "rep.int", "drop", "as.matrix", "as.array", "as.list", "dim<-", "names<-", "dimnames<-",
    "rownames<-", "colnames<-", "length<-", "head", "tail", "split", "asplit", "toeplitz", "embed", "as.table"
  )
  c(
    rules_for(of_x, moving), rules_for(c("c", "cbind", "rbind"), joining),
    rules_for(c("[<-", "[[<-"), assigning), rules_for(c("matrix", "array"), moving, "data"),
    rules_for(c("unclass", "class<-", "oldClass<-"), moving, tensors = "reference"),
    rules_for(c("attr<-", "attributes<-"), moving, sets_attributes = TRUE, tensors = "reference"),
    rules_for(c("append", "replace"), borrowing, tensors = "code"),
    list(
      aperm = rule(aperm.torch.Tensor, "a"), rev = rule(rev.torch.Tensor),
      unname = moving("unname", "obj"), setNames = moving("setNames", "object"),
      relist = moving("relist", "flesh"), `diag<-` = borrowing("diag<-"),
      structure = moving("structure", ".Data", sets_attributes = TRUE, tensors = "reference"),
      unlist = moving("unlist", deep = TRUE, tensors = "reference", wrap = unlisting),
      simplify2array = moving("simplify2array", deep = TRUE, tensors = "reference", wrap = simplifying),
      na.omit = rule(na.omit.torch.Tensor), unsplit = rule(borrowed(unsplit), deep = TRUE),
      seq = rule(lifted_seq), seq.int = rule(lifted_seq),
      t = rule(t.torch.Tensor), diag = rule(lifted_diag),
      `split<-` = rule(lifted_split_into, deep = TRUE), diff = rule(diff.torch.Tensor, "x")
    )
  )
}

# Questions about a value's type are put to an empty R value of the same kind.
empty_like <- function(x) {
  kept <- attributes_of(x)
  kept <- c(kept[names(kept) == "class"], if (!is.null(dim(x))) list(dim = 0L * dim(x)))
  pattern_of(x) %||% `attributes<-`(vector(type_of(x), 0L), kept)
}

type_rules <- function() {
  questions <- c(
    "is.double", "is.logical", "is.integer", "is.complex", "is.atomic", "is.vector", "is.object", "is.recursive",
    "typeof", "mode", "storage.mode", "class", "oldClass", "inherits"
  )
  as_mode <- function(x, mode = "any") {
    if (!is_lifted(x) || !mode %in% c("any", "numeric", "double", "logical", "list")) not_covered(paste("mode", mode))
    bare <- if (mode == "list") as.list(x) else with_attributes(x, list(dim = NULL))
    switch(mode, logical = bare != 0, numeric = , double = with_type(real_part(bare), "double"), bare)
  }
  real_part <- function(x) if (type_of(x) == "complex") Re(x) else x
  set_mode <- rule(data = "x", function(x, value) with_attributes(as_mode(x, value), attributes_of(x)))
  c(
    rules_for(questions, \(name) rule(function(x, ...) r_function(name)(empty_like(x), ...), tensors = "reference")),
    list(
      attributes = rule(function(x) attributes_of(x), tensors = "reference"),
      attr = rule(function(x, ...) attr(positions_of(x), ...), tensors = "reference"),
      as.vector = rule(as_mode), as.logical = rule(function(x, ...) as_mode(x, "logical")),
      as.double = rule(deep = TRUE, function(x, ...) {
        as_mode(if (is.list(x)) rearranged(x, as.double) else x, "double")
      }),
      as.complex = rule(function(x, ...) as_mode(x) + 0i), `storage.mode<-` = set_mode, `mode<-` = set_mode
    )
  )
}

# nolint end
