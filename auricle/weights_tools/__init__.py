"""Reading checkpoints, and writing, reading and caching GGUF files."""
