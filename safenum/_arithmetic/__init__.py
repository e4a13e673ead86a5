"""The arithmetics that a kernel or a program can run in, and the levels that choose them."""
