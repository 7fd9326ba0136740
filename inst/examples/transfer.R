# Moves a tensor to the best device and back.
library(retorch)
device <- pt_device()

x <- torch$randn(4, 4)
print(x)

on_device <- pt_to(x, device)
print(on_device)
back <- on_device$cpu()

# $cuda() asks for a GPU by name, so without one it is an error that says why.
on_cuda <- tryCatch(x$cuda(), retorch_error_unavailable = function(error) {
  cat("No CUDA here:", error$kind, "\n")
  x
})
cat("$cuda() gave a tensor on", pt_device_of(on_cuda), "\n")

stopifnot(identical(as.array(back), as.array(x)), identical(as.array(pt_to(on_cuda, "cpu")), as.array(x)))
