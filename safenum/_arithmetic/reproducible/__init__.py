"""The arithmetic of `reproducible`: each result depends on its operands, and on nothing else."""
