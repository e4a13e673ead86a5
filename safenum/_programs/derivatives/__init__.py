"""Derivatives at special points. See `docs/derivatives.md`."""
