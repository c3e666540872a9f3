"""Attention, with its positions and its cache."""
