"""What is decided about the data and the model before the first step."""
