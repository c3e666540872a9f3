"""Ops in static graphs, both whole graphs and those that SOT (the bytecode tracer) builds."""
