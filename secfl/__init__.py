"""Two-server secure computation, and the private federated learning built on it."""
