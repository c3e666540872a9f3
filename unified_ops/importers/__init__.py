"""Create op definitions from other formats: OpPlugin's YAML, or a vendor's ACLNN header."""
