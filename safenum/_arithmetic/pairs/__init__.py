"""The arithmetic in which a double is two floats, for whole programs."""
