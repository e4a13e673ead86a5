"""Twice the precision and an unbounded exponent, for kernels that have no wider type to run in."""
