"""Build, load and choose kernels."""
