"""The ops of `nn.functional`. They are loaded when that is, since start-up time counts."""
