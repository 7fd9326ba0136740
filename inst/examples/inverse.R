# Inverts a matrix on the best device, and checks the result against solve().
library(retorch)
pt_seed(1)
device <- pt_device()

m <- matrix(rnorm(100 * 100), 100) + diag(20, 100)
# Apple's GPUs have no float64.
dtype <- if (device %in% subset(pt_devices(), float64)$device) "float64" else "float32"
inverse <- torch$linalg$inv(pt_tensor(m, dtype = dtype, device = device))

difference <- max(abs(as.array(inverse) - solve(m)))
cat("Largest difference from solve() on", device, "is", format(difference, digits = 2), "\n")
