"""Lazy nodes, the ops that build them, and how clips lie along their rows. No ggml."""
