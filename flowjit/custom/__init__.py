"""Users' own ops.

A definition is run on `elements`, which note what it does as `terms`. For given shapes, `domain`
finds the range of each subscript, and `graphs` builds the IR. `replay` derives the gradient.
"""
