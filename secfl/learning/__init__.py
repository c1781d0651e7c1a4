"""Models and local training: the only code that imports torch. Servers never load it."""
