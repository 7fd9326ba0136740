"""Losses and metrics, and how weights, offsets and several outcomes enter them."""
