"""The ops of `nn.functional`. They are imported at its first use, to keep start-up short."""
