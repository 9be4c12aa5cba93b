"""One package for each thing outside the engine."""
