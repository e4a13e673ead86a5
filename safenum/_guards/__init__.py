"""Defences against XLA's rewrites, and against JAX's debugging modes."""
