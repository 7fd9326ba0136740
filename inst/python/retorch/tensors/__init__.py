"""Creating, converting, moving and indexing tensors by the rules of R."""
