"""Sorts, factorisations and other algorithms that need explicit loops, for the ops to call."""

# The largest matrix orders for which a matrix takes one vector lane, or fits in one panel.
LARGEST_IN_LANES, LARGEST_UNBLOCKED = 8, 64
