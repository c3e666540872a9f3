"""The array API standard's rules, written once. A framework supplies only its `Primitives`."""
