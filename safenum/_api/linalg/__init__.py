"""Solvers, factorizations, fits and polynomials."""
