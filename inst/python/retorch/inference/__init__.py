"""pt_mle() and pt_sample(). The function runs on the device, and what is small is worked out in NumPy."""
