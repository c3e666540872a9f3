"""The Python side of the compiled runtime: loading libraries, and planning calls."""
