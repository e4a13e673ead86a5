"""The arithmetic in which a float is two floats and an exponent."""
