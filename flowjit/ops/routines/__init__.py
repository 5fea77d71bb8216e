"""Algorithms that are not a single loop nest, as graph values. The ops are one level up."""
