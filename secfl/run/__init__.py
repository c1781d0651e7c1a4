"""A run from start to finish, around its method."""
