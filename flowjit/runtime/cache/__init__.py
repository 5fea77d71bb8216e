"""The kernel cache: its keys, its files, lookup and eviction."""
