"""What torch's compilers need of an op: its shapes, a key for their caches, and a form for GE."""
