"""Naming, finding and choosing devices."""
