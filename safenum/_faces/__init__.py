"""Argument checks and dispatch behind the public modules."""
