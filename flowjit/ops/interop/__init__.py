"""Conversion to and from Python's, NumPy's and DLPack's objects, and printing."""
