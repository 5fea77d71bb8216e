"""The modules of `flowjit.nn`, a family to a file."""
