"""JAX's operations, written in simpler ones, for an arithmetic to walk.

Each takes the operands and the parameters of the primitive that it stands for.
"""
