"""What crosses between R and Python: arguments, results and errors."""
