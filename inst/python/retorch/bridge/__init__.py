"""The one way from R into Python: arguments, the call, results."""
