"""Distributions and special functions. Each is one formula, which gives its slopes too."""
