test_that("every dtype comes back", {
  m <- matrix(c(0, 1, 2, 4), 2)
  for (dtype in c("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2")) {
    expect_identical(as.array(pt_tensor(m, dtype = dtype)), m)
  }
  for (dtype in c("uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64")) {
    expect_identical(as.array(pt_tensor(m, dtype = dtype)), matrix(c(0L, 1L, 2L, 4L), 2))
  }
  for (dtype in c("complex32", "complex64", "complex128")) {
    expect_identical(as.array(suppressWarnings(pt_tensor(m * 1i, dtype = dtype))), m * 1i)
  }
  expect_identical(as.array(pt_tensor(m > 1)), m > 1)
  expect_identical(as.raw(pt_tensor(as.raw(c(0, 255)))), as.raw(c(0, 255)))
  expect_identical(as.vector(pt_tensor(-2^31, dtype = "int32")), -2^31)
})

test_that("every layout and kind of view comes back", {
  m <- matrix(c(0, 1, 2, 0), 2)
  x <- pt_tensor(m)
  forms <- suppressWarnings(list(
    x$to_sparse(), x$to_sparse_csr(), x$to_sparse_csc(), x$to_sparse_bsr(c(1, 1)), x$t()$contiguous()$t(),
    x$clone()$requires_grad_() * 1, torch$quantize_per_tensor(x, 0.5, 0, torch$qint8), (x * -1i)$conj()$imag
  ))
  if (torch$backends$mkldnn$is_available()) forms <- c(forms, list(x$to_mkldnn()))
  for (form in forms) {
    expect_identical(suppressWarnings(as.array(form)), m)
    expect_match(utils::capture.output(suppressWarnings(print(form)))[[3]], "0 +2")
  }
  expect_identical(as.array((x * 1i)$conj()), Conj(m * 1i))
  expect_error(as.array(pt_to(x, "meta")), "no values", class = "retorch_error")
})

test_that("arrays of any rank, also empty ones, go and come back without their names", {
  for (shape in list(0, 1, c(0, 3), c(2, 0, 2), c(2, 1, 3, 2, 2))) {
    values <- array(seq_len(prod(shape)), shape)
    expect_identical(as.array(pt_tensor(values)), values)
  }
  expect_identical(as.vector(pt_tensor(numeric())), numeric())
  expect_null(names(pt_tensor(c(a = 1, b = 2))))
  expect_identical(as.array(pt_tensor(table(c(1, 1), c(2, 3)))), matrix(1L, 1, 2))
})

test_that("numeric data frames go in and come out", {
  frame <- data.frame(a = c(1L, NA), b = c(0.5, 1), c = c(TRUE, FALSE))
  expect_identical(as.array(pt_tensor(frame)), matrix(c(1, NaN, 0.5, 1, 1, 0), 2))
  expect_identical(dim(pt_tensor(frame[2, ])), c(1L, 3L))
  expect_identical(dim(pt_tensor(frame[0, ])), c(0L, 3L))
  expect_error(pt_tensor(frame[c("c", "a")]), "column `a`", class = "retorch_error_missing_value")
  expect_identical(as.data.frame(pt_eye(2)), as.data.frame(diag(2)))
  expect_identical(data.frame(p = pt_tensor(1:2)), data.frame(p = 1:2))
})

test_that("sparse matrices stay sparse, and whole", {
  skip_if_not_installed("Matrix")
  general <- Matrix::sparseMatrix(c(1, 3), c(2, 3), x = c(4, 5), dims = c(3, 3))
  symmetric <- Matrix::forceSymmetric(general)
  for (m in list(general, symmetric, Matrix::Diagonal(3), general > 0, Matrix::sparseMatrix(1, 2), general * 0)) {
    expect_true(pt_tensor(m)$is_sparse)
    expect_identical(as.array(pt_tensor(m)), unname(as.matrix(m)))
  }
  expect_identical(as.array(pt_tensor(general) %*% pt_eye(3)), as.matrix(general))
  expect_identical(as.array(pt_tensor(Matrix::Matrix(1:4 + 0, 2))), matrix(1:4 + 0, 2))
})

test_that("as.integer64() is exact", {
  skip_if_not_installed("bit64")
  big <- bit64::as.integer64(c("9007199254740993", "2"))
  expect_identical(bit64::as.integer64(pt_tensor(big)), big)
  expect_identical(bit64::as.integer64(pt_tensor(1:2)), bit64::as.integer64(1:2))
  expect_identical(as.data.frame(cbind(pt_tensor(big), 1L))$V1, big)
})

test_that("printing shows shape, dtype and device", {
  expect_snapshot({
    pt_tensor(matrix(1:6, 2))
    pt_tensor(0.5, requires_grad = TRUE) * 2
    pt_zeros(2, 0)
    pt_zeros(3, device = "meta")
    str(list(x = pt_ones(100, 2)))
  })
})

test_that("printing copies only what it shows", {
  # A copy of this would take 8 TB.
  huge <- pt_ones(1)$expand(1e6, 1e6)
  expect_match(utils::capture.output(huge), "showing 200 of 1,000,000,000,000 values", all = FALSE)
  expect_match(utils::capture.output(str(huge)), "1000000 x 1000000")
  expect_lt(length(utils::capture.output(pt_ones(1)$expand(100, 100, 100, 100))), 60)
})

test_that("a stale reference is stale in every method", {
  registered <- getNamespaceInfo("retorch", "S3methods")
  for_tools <- c("chooseOpsMethod", ".DollarNames", "str", "knit_print", "is.numeric")
  generics <- setdiff(unlist(registered[registered[, 2] == "torch.Tensor", 1]), for_tools)
  x <- unserialize(serialize(pt_eye(2), NULL))
  special <- alist(
    `$` = x$shape, `$<-` = x$grad <- NULL, `[<-` = x[1] <- 1, `[[<-` = x[[1]] <- 1, `dim<-` = dim(x) <- 4,
    Math = exp(x), Summary = sum(x), Complex = Re(x), as.integer64 = bit64::as.integer64(x), `!` = !x
  )
  if (getRversion() < "4.4") generics <- setdiff(generics, c("crossprod", "tcrossprod"))
  for (generic in generics) {
    is_binary <- grepl("^[^a-z]", generic) || generic == "all.equal"
    call <- special[[generic]] %||% if (is_binary) call(generic, quote(x), 1) else call(generic, quote(x))
    expect_error(eval(call), class = "retorch_error_stale", label = generic)
  }
  expect_error(x$py[0], class = "retorch_error_stale")
  net <- unserialize(serialize(nn$Sequential(nn$ReLU()), NULL))
  for (call in alist(print(net), length(net), net[[1]], net$eval(), pt_to(net, "cpu"), pt_device_of(net))) {
    expect_error(eval(call), class = "retorch_error_stale")
  }
})

test_that("operators see the zeros of a sparse tensor", {
  m <- matrix(c(0, 3, 2, 0), 2)
  sparse <- pt_tensor(m, dtype = "float64")$to_sparse()
  for (call in alist(x > 0, x + 1, 1 / x, x^-1, x / 0, x * Inf, x / x, x + x, 2 * x, x / 2, !x, -x, x + m)) {
    expect_equal(as.array(eval(call, list(x = sparse))), eval(call, list(x = m)), label = deparse1(call))
  }
  expect_true((sparse / 2 + sparse)$is_sparse)
})

test_that("a function that would copy a tensor which needs gradients is refused, with the cure", {
  skip_if_not_installed("Matrix")
  skip_if_not_installed("MASS")
  sparse <- Matrix::sparseMatrix(1:3, 1:3, x = c(1, 2, 3))
  v <- pt_tensor(c(1, 2, 4), requires_grad = TRUE)
  m <- v$diag()
  copying <- alist(
    sd(v), apply(m, 1, sum), outer(v, v), sapply(v, sqrt), sapply(list(v), sd), MASS::ginv(m), cor(m), dist(m),
    matrix(v), approx(1:3, v, 1.5), sparse %*% m, m %*% sparse
  )
  # Before R 4.4, S4's dispatch keeps only the text of this error.
  if (is.primitive(crossprod)) copying <- c(copying, quote(Matrix::crossprod(sparse, m)))
  for (code in copying) {
    error <- expect_error(eval(code), "as.array(x)", fixed = TRUE, class = "retorch_error_gradient")
    expect_identical(conditionCall(error), code)
  }
  expect_error(sparse %*% m, "pt_tensor(m, like = x)", fixed = TRUE)
  expect_equal(c(sd(v$detach()), with(torch$no_grad(), sd(v))), rep(sd(c(1, 2, 4)), 2))
})

test_that("a sum with a Matrix keeps the gradient", {
  skip_if_not_installed("Matrix")
  for (constant in list(Matrix::sparseMatrix(1:2, 1:2, x = c(2, 3)), Matrix::Matrix(c(2, 0, 1, 3), 2))) {
    w <- nn$Parameter(pt_ones(2, 2))
    sum((constant + w) * constant - (w - constant))$backward()
    expect_identical(as.array(w$grad), as.matrix(constant) - 1)
  }
})

test_that("a tensor that needs gradients can be converted and shown", {
  v <- pt_tensor(c(1, 2, 4), requires_grad = TRUE)
  converting <- alist(
    as.numeric(v), as.array(v), as.matrix(v), sapply(list(v), as.numeric), Map(as.vector, list(v)), data.frame(v),
    do.call(as.numeric, list(v)), methods::as(v, "numeric"), with(list(), as.numeric(v)), sort(as.numeric(v)),
    transform(data.frame(a = 1:3), a = as.numeric(v)), sapply(1:3, function(i) as.numeric(v[i]))
  )
  for (code in converting) expect_equal(as.vector(unlist(expect_no_warning(eval(code)))), c(1, 2, 4))
  withr::local_pdf(NULL)
  expect_no_warning(capture.output(
    v, format(v), summary(v), str(v), plot(v), lines(v, v), plot(1:3, v), paste(v), order(v), table(v),
    findInterval(v, 1:2), max.col(v$diag()), all.equal(v, v), unique(v), quantile(v)
  ))
})

test_that("a package converts for the user unless it is published and knows nothing of Python", {
  v <- pt_tensor(c(1, 2, 4), requires_grad = TRUE)
  convert_in <- function(name, ...) {
    folder <- withr::local_tempdir()
    write.dcf(list(Package = name, ...), file.path(folder, "DESCRIPTION"))
    home <- list2env(list(.packageName = name, .__NAMESPACE__. = list2env(list(spec = c(name = name), path = folder))))
    home$.__NAMESPACE__.$imports <- list(base = TRUE)
    (`environment<-`(function(x) as.numeric(x), home))(v)
  }
  expect_identical(convert_in("local"), c(1, 2, 4))
  expect_identical(convert_in("user", Repository = "CRAN", Imports = "retorch"), c(1, 2, 4))
  expect_error(convert_in("stranger", Repository = "CRAN"), class = "retorch_error_gradient")
})
