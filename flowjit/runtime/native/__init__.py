"""The runtime's native code: launches, trace stubs, dispatch, replays, autograd and the two pools.

It is written in a subset of Python in which every value is a 64-bit word, and is compiled and
cached like a kernel. A process that finds it in the cache imports only `abi` and `object_abi`.
"""
