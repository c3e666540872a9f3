"""All that an op needs in a static graph, whole or from SOT."""
