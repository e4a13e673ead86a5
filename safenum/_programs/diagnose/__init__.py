"""`diagnose`: how wrong a result is, which lines made it so, and what would help."""
