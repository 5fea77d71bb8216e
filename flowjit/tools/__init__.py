"""Tools that work on ops without running them: dumps and precompilation."""
