"""Saves and loads nested tensors. `docs/checkpoints.md` describes the files."""
