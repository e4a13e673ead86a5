"""What `python -m safenum` runs and prints."""
