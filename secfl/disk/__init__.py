"""What is read from, and kept on, the disk."""
