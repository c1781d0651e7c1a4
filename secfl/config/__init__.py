"""An experiment's settings: their tables, reading them, and the users' code that they name."""
