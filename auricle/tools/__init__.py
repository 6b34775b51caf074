"""Private: benchmarks, plots, and the check after a conversion."""
