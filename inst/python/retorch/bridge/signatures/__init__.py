"""What each parameter of a callee wants."""
