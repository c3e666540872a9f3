"""Where ops, adapters and backends come from: the hooks, their discovery and the registry."""
