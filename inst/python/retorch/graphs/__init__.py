"""pt_compile(): records what a function does to tensors, and replays it without R."""
