"""PyTorch as a front end: the back end of `torch.compile`, and the reader of `torch.export`.

Only this package imports PyTorch, and no other imports it.
"""
