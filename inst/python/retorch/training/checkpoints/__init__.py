"""Saving a run, and knowing it again."""
