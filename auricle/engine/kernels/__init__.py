"""The tuned CPU kernels: C sources in src/, and their binding."""
