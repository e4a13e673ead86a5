"""The algorithms, one to a file, on arrays that the faces have checked and normalised."""
