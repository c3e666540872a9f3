"""Seeded programs that mix our ops with a framework's own, and what each should give."""
