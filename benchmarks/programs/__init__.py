"""Whole programs, written as users write them for PyTorch, and their timing."""
