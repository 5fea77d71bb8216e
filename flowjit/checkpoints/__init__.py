"""`flow.save`, `flow.load` and their file formats. `docs/checkpoints.md` describes the files."""
