"""`make gpu`: the tests and benchmarks for a machine with a GPU, and their rehearsal."""
