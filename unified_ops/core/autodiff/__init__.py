"""Gradients: running an op's backward, choosing how to differentiate, and the tape."""
