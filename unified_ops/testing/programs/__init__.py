"""Generate seeded programs that mix our ops with a framework's own, and their expected results."""
