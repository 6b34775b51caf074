"""Rewrites a graph before it is lowered. No ggml."""
