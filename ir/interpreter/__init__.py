"""NumPy interpreters that say what each level means. They are oracles for tests, never a fallback."""
