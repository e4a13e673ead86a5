"""The real functions. Each is one formula in plain JAX, which is told how many bits to give."""
