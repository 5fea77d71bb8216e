"""`Module` and the layers, in files that have PyTorch's names. `flowjit.nn` exports them."""
