"""The arithmetic in which a float is one float, of the same or a wider type."""
