"""The front ends, which turn samples into what a model is fed."""
