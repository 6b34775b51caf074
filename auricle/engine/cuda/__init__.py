"""Tuned kernels for NVIDIA GPUs. ggml owns the memory, and runs whatever they decline."""
