"""Base R's functions on tensors. Each result is a new tensor on the same device, and gradients flow."""
