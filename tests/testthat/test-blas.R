# With PyPI's torch for Linux, which `make test-newest` has, R's OpenBLAS would take this call and crash in it.
test_that("a batched product is computed by PyTorch's own BLAS", {
  m <- outer(1:16, 1:16, function(i, j) (i * i + 3 * j) %% 7)
  for (dtype in c("float32", "float64")) {
    batch <- pt_tensor(m, dtype = dtype, device = "cpu")$`repeat`(3, 1, 1)
    expect_identical(as.array(torch$bmm(batch, batch)[3, , ]), m %*% m)
  }
})
