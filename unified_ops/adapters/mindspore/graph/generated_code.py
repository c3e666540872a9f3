"""This line stands for source that unified_ops generated."""
