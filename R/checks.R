# Checks of the arguments that never reach Python.

# The innermost call of an exported function or of a fit's method, which is what the user wrote and is to be blamed.
user_call <- function() {
  home <- topenv()
  public <- mget(c(getNamespaceExports(home), ls(home, pattern = "[.]retorch_(fit|mle)$")), home)
  for (frame in rev(seq_len(sys.nframe()))) {
    f <- sys.function(frame)
    if (identical(environment(f), home) && any(vapply(public, identical, TRUE, f))) {
      generic <- get0(".Generic", sys.frame(frame), inherits = FALSE)
      return(if (is.null(generic)) sys.call(frame) else generic_call(generic, sys.call(frame)))
    }
  }
}

# `value`, if it is given, is shown.
abort_argument <- function(name, wanted, value, hints = character()) {
  found <- if (missing(value)) "" else paste(", not", shown_value(value))
  message <- sprintf("`%s` must be %s%s.", name, wanted, found)
  abort_retorch("argument", message, hints, argument = name)
}

shown_value <- function(x) {
  is_short <- is.atomic(x) && !is.object(x) && is.null(dim(x)) && length(x) %in% 1:3
  if (!is_short) {
    return(cli::format_inline("{.obj_type_friendly {x}}"))
  }
  toString(deparse1(x, control = "niceNames"), width = 60)
}

check_flag <- function(x, name = rlang::caller_arg(x)) {
  if (!rlang::is_bool(x)) abort_argument(name, "TRUE or FALSE", x)
}

check_text <- function(x, name = rlang::caller_arg(x)) {
  if (!rlang::is_string(x) || !nzchar(x)) abort_argument(name, "one string", x)
}

check_choice <- function(x, choices, name = rlang::caller_arg(x)) {
  if (!rlang::is_string(x, choices)) abort_argument(name, cli::format_inline("{.or {.val {choices}}}"), x)
}

check_positive <- function(x, most = .Machine$integer.max, name = rlang::caller_arg(x)) {
  if (!is.numeric(x) || length(x) != 1L || !isTRUE(x > 0 && x <= most)) {
    abort_argument(name, paste0("a number above 0", if (is.finite(most)) paste(", and at most", format(most))), x)
  }
}

check_count <- function(x, least = 1L, name = rlang::caller_arg(x)) {
  if (is.numeric(x) && isTRUE(x > .Machine$integer.max)) {
    abort_argument(name, paste("at most", with_commas(.Machine$integer.max)), x)
  }
  if (!rlang::is_scalar_integerish(x, finite = TRUE) || x < least) {
    abort_argument(name, sprintf("a whole number of at least %d", least), x)
  }
}

check_installed <- function(package, purpose) {
  if (!requireNamespace(package, quietly = TRUE)) {
    message <- sprintf("The package %s is needed to %s.", package, purpose)
    abort_retorch("setup", message, sprintf("Run `install.packages(\"%s\")`.", package))
  }
}

# The same under any `OutDec` and `scipen`.
with_commas <- function(count) format(count, big.mark = ",", decimal.mark = ".", scientific = FALSE)

count_of <- function(count, thing) paste0(with_commas(count), " ", thing, if (count != 1) "s")

quoted <- function(text, mark = "\"") toString(encodeString(utils::head(text, 50L), quote = mark), width = 200)
