"""The rows of a fit, in memory or not, and the batches that are taken from them."""
