"""The schedulers that `flowjit.optim.lr_scheduler` offers."""
