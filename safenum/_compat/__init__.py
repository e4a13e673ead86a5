"""Differences between JAX versions. No other layer asks which one is installed."""
