"""Calls from R into Python, and back."""
