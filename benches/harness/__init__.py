"""The benchmark behind scripts/bench. benches/README.md describes its method."""
