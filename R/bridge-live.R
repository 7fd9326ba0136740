# An R list that shows a dict or a list which a Python object holds. As in Python, assigning to it changes that
# container. Python's half is inst/python/retorch/bridge/live.py.

as_live <- function(x, link) {
  live <- list(link = link, shown = `attributes<-`(x, NULL), names = names(x))
  structure(x, live = live, class = c("retorch_live", oldClass(x) %||% "list"))
}

# NULL once it is a list like any other: from another R process, or changed by a function that kept its attributes.
live_link <- function(x) {
  live <- attr(x, "live")
  is_same <- identical(attr(x, "names"), live$names) && identical(`attributes<-`(x, NULL), live$shown)
  if (is_same && is_live_reference(live$link)) live$link
}

# The same list without its link, or without the names of named_parameters().
unlinked <- function(x) {
  if (!inherits(x, c("retorch_live", "retorch_pairs", "retorch_pair"))) {
    return(x)
  }
  attr(x, "live") <- NULL
  `oldClass<-`(x, if (inherits(x, "retorch_list")) c("retorch_list", "list"))
}

all_unlinked <- function(x, depth = 0L) {
  x <- unlinked(x)
  if (typeof(x) != "list" || (is.object(x) && !inherits(x, "retorch_list")) || depth > deepest_list) {
    return(x)
  }
  `attributes<-`(lapply(unclass(x), all_unlinked, depth + 1L), attributes(x))
}

# The functions of other packages, such as modifyList(), expect a copy, and get one.
speaks_pytorch <- function(frame) {
  home <- topenv(frame, NULL)
  !isNamespace(home) || (!identical(home, topenv()) && "retorch" %in% unlist(packages_named_by(environmentName(home))))
}

#' @export
`$.retorch_live` <- function(x, name) {
  link <- if (speaks_pytorch(parent.frame())) live_link(x)
  if (!is.null(link)) {
    warn_if_behind(link, name, substitute(x), generic_call("$"))
    if (!name %in% attr(x, "names")) {
      variable <- if (is.symbol(substitute(x))) as.character(substitute(x))
      if (!is.null(method <- helper("bridge.live.method", link, name, variable, call = generic_call("$")))) {
        return(method)
      }
    }
  }
  if (inherits(x, "retorch_list")) `$.retorch_list`(unlinked(x), name) else .subset2(x, name)
}

#' @export
`[[.retorch_live` <- function(x, i, ...) {
  is_users <- speaks_pytorch(parent.frame())
  if (is_users) check_int_key(x, i, generic_call("[["))
  link <- if (is_users && length(i) == 1L) live_link(x)
  index <- if (!is.null(link)) live_index(x, i)
  if (!is.null(index)) warn_if_behind(link, index, substitute(x), generic_call("[["))
  .subset2(x, i, ...)
}

warn_if_behind <- function(link, index, written, call) {
  if (helper("bridge.live.has_changed", link, index, call = call)) {
    warn_retorch(
      sprintf(
        "The Python object has changed since `%s` was taken from it, and this is the old value. %s",
        deparse1(without_values(written)), "Take it again for the new one, or keep the old with `as.list()`."
      ),
      "outdated", call
    )
  }
}

# A name for a dict, a position for a list, or NULL for what Python could not mean.
live_index <- function(x, i) {
  if (rlang::is_string(i)) {
    return(if (!is.null(attr(x, "names")) && nzchar(i)) i)
  }
  if (is.numeric(i) && length(i) == 1L && isTRUE(i >= 1)) {
    if (is.null(attr(x, "names"))) as.integer(i) else if (i <= length(x)) attr(x, "names")[[i]]
  }
}

assign_live <- function(x, i, value, removes, call) {
  link <- live_link(x)
  index <- live_index(x, i)
  if (!is.null(link) && is.null(index) && !is.null(attr(x, "names"))) {
    abort_retorch(
      "argument", "This list shows a dict of Python's, so it takes one name at a time.",
      "To change a copy, take one with `as.list()`.",
      call = call
    )
  }
  is_linked <- !is.null(link) && !is.null(index)
  x <- if (is_linked) unlinked(x) else all_unlinked(x)
  if (is_linked && (!removes || is.character(index) || index <= length(x))) {
    changed <- helper("bridge.live.assign", link, index, value, removes, call = call)
    link <- changed[[1L]]
    if (inherits(changed[[2L]], "retorch_live") && is_collection(value)) value <- changed[[2L]]
  }
  if (removes) x[[i]] <- NULL else x[i] <- list(value)
  if (is_linked) as_live(x, link) else x
}

#' @export
`$<-.retorch_live` <- function(x, name, value) {
  if (speaks_pytorch(parent.frame())) {
    return(assign_live(x, name, value, is.null(value), assignment_call("$", name)))
  }
  `[[<-`(all_unlinked(x), name, value = value)
}

#' @export
`[[<-.retorch_live` <- function(x, i, value) {
  if (speaks_pytorch(parent.frame())) {
    check_int_key(x, i, assignment_call("[["))
    return(assign_live(x, i, value, is.null(value), assignment_call("[[")))
  }
  `[[<-`(all_unlinked(x), i, value = value)
}

#' @export
`[<-.retorch_live` <- function(x, i, value) {
  if (missing(i)) i <- seq_along(x)
  if (!speaks_pytorch(parent.frame())) {
    return(`[<-`(all_unlinked(x), i, value = value))
  }
  if (!is.character(i) && !(is.numeric(i) && all(i > 0))) i <- seq_along(x)[i]
  if (is.null(value) && !is.character(i)) i <- sort(unique(i), decreasing = TRUE)
  # R's own rules of recycling, and its errors.
  values <- `[<-`(vector("list", length(i)), seq_along(i), value = if (is.null(value)) list(NULL) else value)
  for (k in seq_along(i)) {
    if (inherits(x, "retorch_live")) {
      x <- assign_live(x, i[[k]], values[[k]], is.null(value), assignment_call("["))
    } else {
      x[i[[k]]] <- if (!is.null(value)) values[k]
    }
  }
  x
}

#' @export
`[.retorch_live` <- function(x, ...) unlinked(x)[...]

#' @export
`names<-.retorch_live` <- function(x, value) `names<-`(unlinked(x), value)

# lapply() calls this too, and gives its function the object's own elements, as `for` does.
#' @export
as.list.retorch_live <- function(x, ...) if (speaks_pytorch(parent.frame())) all_unlinked(x) else unlinked(x)

#' @export
print.retorch_live <- function(x, ...) {
  print(all_unlinked(x), ...)
  invisible(x)
}

#' @exportS3Method utils::str
str.retorch_live <- function(object, ...) utils::str(all_unlinked(object), ...)

#' @export
all.equal.retorch_live <- function(target, current, ...) all.equal(all_unlinked(target), all_unlinked(current), ...)

#' @exportS3Method waldo::compare_proxy
compare_proxy.retorch_live <- function(x, path) list(object = all_unlinked(x), path = path)

#' @exportS3Method waldo::compare_proxy
compare_proxy.retorch_pair <- compare_proxy.retorch_live

#' @exportS3Method waldo::compare_proxy
compare_proxy.retorch_pairs <- compare_proxy.retorch_live
