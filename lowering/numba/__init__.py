"""Loops become Python source (`emit`), which Numba compiles (`compiler`) over our intrinsics."""
