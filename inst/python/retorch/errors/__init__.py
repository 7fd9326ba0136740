"""From a Python exception to the kind, message and facts of an R condition."""
