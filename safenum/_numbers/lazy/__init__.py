"""The pairs that whole programs run in, and their functions."""
