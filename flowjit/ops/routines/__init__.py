"""Sorts, factorisations and other algorithms that need explicit loops, for the ops to call."""
