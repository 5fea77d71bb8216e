"""Code generation: `emit` writes loops as Python over intrinsics, and Numba compiles that."""
