"""Move the models of other libraries to our ops. Each library is an optional dependency."""
