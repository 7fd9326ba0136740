"""Python classes written in R."""
