"""The ops on NumPy arrays, without gradients. Tests get expected values from this `xp`."""
