"""Preprocess, decode and NMS: each a CUDA kernel and its NumPy reference, which the CPU backend runs."""
