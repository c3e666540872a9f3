"""NVIDIA GPUs: which ones this machine has, and what nvcc builds for them."""
