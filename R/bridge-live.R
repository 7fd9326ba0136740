# An R list that shows a dict or a list which a Python object holds. Reading it and assigning to it go to that
# container, as in Python. Its own elements serve what does not dispatch, such as R's `for`.
# Python's half is inst/python/retorch/bridge/objects/live.py.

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

without_link <- function(x) {
  attr(x, "live") <- NULL
  `oldClass<-`(x, if (inherits(x, "retorch_list")) c("retorch_list", "list"))
}

# What the container holds now, without the link to it, or a list without the names of named_parameters().
unlinked <- function(x, links_elements = TRUE) {
  if (!inherits(x, c("retorch_live", "retorch_pairs", "retorch_pair"))) {
    return(x)
  }
  link <- live_link(x)
  without_link(if (is.null(link)) x else helper("bridge.objects.live.contents", link, links_elements, call = NULL))
}

# Lists of R's own at every depth. Only one that remembers something of Python's keeps a class.
all_unlinked <- function(x, depth = 0L) {
  x <- unlinked(x, links_elements = FALSE)
  if (typeof(x) != "list" || (is.object(x) && !inherits(x, "retorch_list")) || depth > deepest_list) {
    return(x)
  }
  if (is.null(attr(x, "python"))) x <- unclass(x)
  `attributes<-`(lapply(unclass(x), all_unlinked, depth + 1L), attributes(x))
}

# The functions of other packages, such as modifyList(), expect a copy, and get one.
speaks_pytorch <- function(frame) {
  home <- topenv(frame, NULL)
  !isNamespace(home) || (!identical(home, topenv()) && "retorch" %in% unlist(packages_named_by(environmentName(home))))
}

#' @export
`$.retorch_live` <- function(x, name) {
  if (is.null(link <- live_link(x))) {
    return(if (inherits(x, "retorch_list")) NextMethod() else .subset2(x, name))
  }
  variable <- if (is.symbol(substitute(x))) as.character(substitute(x))
  helper("bridge.objects.live.member", link, name, variable, call = generic_call("$"))[[1L]]
}

#' @export
`[[.retorch_live` <- function(x, i, ...) {
  if (speaks_pytorch(parent.frame())) check_int_key(x, i, generic_call("[["))
  link <- if (is_one_index(i) && !...length()) live_link(x)
  found <- if (!is.null(link)) helper("bridge.objects.live.elements", link, list(i), call = generic_call("[["))
  if (length(found)) found[[1L]] else .subset2(unlinked(x), i, ...)
}

#' @export
`[.retorch_live` <- function(x, i, ...) {
  if (missing(i)) i <- seq_along(x)
  link <- if (is.numeric(i) && !anyNA(i) && is.null(attr(x, "names"))) live_link(x)
  found <- if (!is.null(link)) {
    helper("bridge.objects.live.elements", link, as.list(unname(i)), call = generic_call("["))
  }
  found %||% unlinked(x)[i, ...]
}

#' @export
length.retorch_live <- function(x) {
  if (is.null(link <- live_link(x))) NextMethod() else helper("bridge.objects.live.length", link, call = NULL)
}

#' @export
names.retorch_live <- function(x) {
  link <- if (!is.null(attr(x, "names"))) live_link(x)
  if (is.null(link)) attr(x, "names") else as.character(helper("bridge.objects.live.names", link, call = NULL))
}

is_one_index <- function(i) (rlang::is_string(i) && nzchar(i)) || (is.numeric(i) && isTRUE(i >= 1))

assign_live <- function(x, i, value, removes, call) {
  link <- live_link(x)
  is_dict <- !is.null(attr(x, "names"))
  if (is_dict && is.numeric(i) && is_one_index(i) && i <= length(x)) i <- names(x)[[i]]
  is_linked <- !is.null(link) && is_one_index(i) && is.character(i) == is_dict
  if (!is.null(link) && is_dict && !is_linked) {
    abort_retorch(
      "argument", "This list shows a dict of Python's, so it takes one name at a time.",
      "To change a copy, take one with `as.list()`.",
      call = call
    )
  }
  x <- if (is_linked) without_link(x) else all_unlinked(x)
  if (is_linked) {
    held <- helper("bridge.objects.live.assign", link, i, value, removes, call = call)
    if (inherits(held, "retorch_live") && is_collection(value)) value <- held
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
c.retorch_live <- function(...) do.call(c, lapply(list(...), unlinked))

# R's internal code would read the list's own elements.
register_live_readers <- function() {
  read <- function(x, ...) get(get(".Generic"))(unlinked(x), ...)
  conversions <- paste0("as.", c("vector", "character", "double", "integer", "logical"))
  for (generic in c("unlist", "lengths", "rep", "is.na", "names<-", conversions)) {
    registerS3method(generic, "retorch_live", read, baseenv())
  }
}

#' @exportS3Method vctrs::vec_proxy
vec_proxy.retorch_live <- function(x, ...) unclass(unlinked(x))

# lapply() calls this too, and gives its function the object's own elements, as `for` does.
#' @export
as.list.retorch_live <- function(x, ...) if (speaks_pytorch(parent.frame())) all_unlinked(x) else unlinked(x)
