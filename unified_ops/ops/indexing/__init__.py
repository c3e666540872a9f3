"""Ops that pick elements."""
