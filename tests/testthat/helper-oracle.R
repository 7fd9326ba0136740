# Base R is the oracle: f(tensors) must equal f(arrays).

# Arguments wrapped in this become tensors on one side of the comparison, and stay arrays on the other.
on_device <- function(values, dtype = NULL) structure(list(values = values, dtype = dtype), class = "on_device")

realise <- function(argument, as_tensor) {
  if (!inherits(argument, "on_device")) {
    return(argument)
  }
  if (is.double(argument$values) && !has_float64()) {
    argument$values[] <- readBin(writeBin(c(argument$values), raw(), size = 4), 0, length(argument$values), size = 4)
  }
  if (!as_tensor) {
    return(argument$values)
  }
  dtype <- argument$dtype %||% switch(typeof(argument$values), double = "float64", complex = "complex128")
  if (!is.null(dtype) && !has_float64()) dtype <- switch(dtype, float64 = "float32", complex128 = "complex64", dtype)
  pt_tensor(I(argument$values), dtype = dtype, device = pt_device())
}

comparable <- function(x) {
  if (inherits(x, "torch.Tensor")) x <- as.array(x)
  if (is.list(x)) {
    return(lapply(unname(unclass(x)), comparable))
  }
  values <- if (is.complex(x) || is.character(x)) as.vector(x) else as.double(x)
  list(dim = if (length(dim(x)) > 1L) dim(x), values = replace(values, is.na(values), NA))
}

# "same", "both fail", or words for the difference.
compare_with_base_r <- function(f, arguments, tolerance = 1e-5) {
  attempt <- function(as_tensor) {
    given <- lapply(arguments, function(each) if (rlang::is_missing(each)) each else realise(each, as_tensor))
    tryCatch(suppressMessages(suppressWarnings(do.call(f, given))), error = identity)
  }
  expected <- attempt(FALSE)
  got <- attempt(TRUE)
  if (inherits(got, "error")) {
    return(if (inherits(expected, "error") && inherits(got, "retorch_error")) "both fail" else conditionMessage(got))
  }
  if (inherits(expected, "error")) {
    return(paste("only R fails:", conditionMessage(expected)))
  }
  if (inherits(got, "torch.Tensor") && pt_device_of(got) != pt_device()) {
    return("left its device")
  }
  difference <- all.equal(comparable(expected), comparable(got), tolerance = tolerance)
  if (isTRUE(difference)) "same" else paste(difference, collapse = "; ")
}

# Draws `times` cases, each a function's name followed by its arguments.
expect_like_base_r <- function(draw, times = 150) {
  withr::local_seed(as.integer(Sys.getenv("RETORCH_TEST_SEED", "1")))
  cases <- replicate(times, draw(), simplify = FALSE)
  outcomes <- vapply(cases, function(case) compare_with_base_r(case[[1]], case[-1]), "")
  wrong <- utils::head(which(!outcomes %in% c("same", "both fail")), 5)
  testthat::expect_identical(paste(outcomes[wrong], vapply(cases[wrong], deparse1, ""), sep = ": "), character())
  testthat::expect_gt(mean(outcomes == "same"), 0.5)
}

one_of <- function(...) list(...)[[sample.int(...length(), 1)]]

draw_shape <- function(rank = sample(1:3, 1)) sample(0:4, rank, replace = TRUE, prob = c(0.2, 1, 2, 2, 2))

# Quarters, so that every float dtype holds them exactly.
draw_values <- function(n, type, has_nan = FALSE) {
  switch(type,
    bool = runif(n) < 0.5,
    uint8 = sample(c(0:5, 200L, 255L), n, replace = TRUE),
    int8 = sample(c(-3:3, -128L, 127L), n, replace = TRUE),
    int32 = ,
    int64 = sample(-6:6, n, replace = TRUE),
    complex128 = complex(real = draw_values(n, "float64"), imaginary = draw_values(n, "float64")),
    sample(c(-12:12 / 4, if (has_nan) c(NaN, NaN, Inf, -Inf)), n, replace = TRUE)
  )
}

real_types <- c("bool", "uint8", "int8", "int32", "int64", "float32", "float64")

draw_tensor <- function(shape = draw_shape(), types = real_types, has_nan = FALSE) {
  type <- sample(types, 1)
  values <- draw_values(prod(shape), type, has_nan)
  on_device(if (length(shape) > 1L) array(values, shape) else values, type)
}

draw_r_values <- function(n) draw_values(n, sample(c("bool", "int64", "float64"), 1))

draw_subscript <- function(extent, may_be_gap = TRUE) {
  some <- function() if (extent) sample.int(extent, sample(0:4, 1), replace = TRUE) else integer()
  mask <- runif(extent) < 0.6
  subscript <- one_of(some(), some() + 0.5, -some(), mask, on_device(mask), utils::head(mask, 2), seq_len(extent), NULL)
  if (may_be_gap && runif(1) < 0.25) rlang::missing_arg() else subscript
}

draw_subscripts <- function(shape) {
  coordinates <- if (all(shape > 0)) matrix(sapply(shape, sample.int, 3, replace = TRUE), 3)
  mask <- array(runif(prod(shape)) < 0.5, shape)
  each <- lapply(shape, draw_subscript, may_be_gap = length(shape) > 1L)
  linear <- draw_subscript(prod(shape), may_be_gap = FALSE)
  one_of(each, each, each, list(linear), list(coordinates), list(mask), list(on_device(mask)))
}
