"""Differential privacy: what a client releases, how it is noised, and what that costs."""
