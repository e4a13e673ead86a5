"""Everything that knows about XLA's rewrites, a platform or a JAX version."""
