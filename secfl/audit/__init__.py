"""Evidence that the protocols are right, and open only what they say."""
