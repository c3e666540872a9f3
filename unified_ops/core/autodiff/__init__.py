"""Gradients: running a backward, the one policy, and the tape with its rules."""
