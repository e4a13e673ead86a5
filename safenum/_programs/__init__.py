"""Whole functions of the user's: `accurate`, `diagnose` and `reproducible`."""
