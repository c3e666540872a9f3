"""The conformance kit: from an op's samples, check it in every framework."""
