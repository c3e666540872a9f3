"""The `xp` of references and backwards, in MindSpore's own primitives."""
