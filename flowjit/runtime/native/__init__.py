"""The runtime's own machine code: the launch path, the memory pool and the thread pool.

It is written in Python over 64-bit words, and compiled and cached like a kernel. Only `abi` is
imported by a process that finds it in the cache.
"""
