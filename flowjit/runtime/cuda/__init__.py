"""The CUDA runtime: devices, their memory, and plans that launch on them."""
