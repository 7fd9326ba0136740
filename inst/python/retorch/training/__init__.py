"""Modules and data sets written in R, and the training loop."""
