"""`flow.compile`: traces the ops of a function, and runs them as one fused program."""
