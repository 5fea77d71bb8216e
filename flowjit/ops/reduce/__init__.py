"""Reductions and scans: sums, extremes, statistics, norms and softmax."""
