"""The GEMM schedule of the CPU."""
