"""Tools around the compiler: dumps, the profiler, precompilation and the cache's commands."""
