"""Tensors with no data: specs, dimensions that are not known yet, and checks on them."""
