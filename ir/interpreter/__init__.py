"""A plain NumPy interpreter for each level: the oracle in tests, and never a fallback."""
