"""Reading records and dividing them among clients. NumPy only."""
