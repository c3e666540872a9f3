"""Make definitions from other formats: OpPlugin's YAML, and a vendor's header."""
