"""The mathematics of two-server computation. Loads neither torch nor MPI."""
