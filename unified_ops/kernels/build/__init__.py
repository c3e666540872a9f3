"""Compile C++ into libraries, and keep them in the cache."""
