"""The runtime: plans, the kernel cache, the launch path, and the memory and thread pools."""
