# The error for a model and data on different devices, and its cure.
library(retorch)
device <- pt_device()
# With no GPU, PyTorch's meta device, which holds shapes but no values, stands in as the second one.
if (device == "cpu") device <- "meta"

net <- nn$Linear(4, 2) |> pt_to(device)
x <- pt_randn(3, 4)

mismatch <- tryCatch(net(x), retorch_error_device_mismatch = identity)
cat(conditionMessage(mismatch), "\n")

x <- pt_to(x, device)
y <- net(x)
print(y)
