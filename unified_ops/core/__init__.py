"""What an operator is, and where operators come from. Nothing here imports a framework."""
