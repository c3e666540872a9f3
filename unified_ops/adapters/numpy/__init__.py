"""The ops on NumPy arrays, with no gradients. Its `xp` runs the references that tests trust."""
