"""What a cached chunk of knitr has read of Python's, and what it has changed there."""
