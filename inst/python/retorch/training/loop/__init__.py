"""Epochs and steps, and the review of the finished fit."""
