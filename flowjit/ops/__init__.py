"""The ops, a family to a file. Importing a file lists its ops: see `flowjit.core.registry`."""

from importlib import import_module
from pkgutil import iter_modules

# `ops.nn` is imported with `nn.functional`, and `ops.fft.kernels` by the first transform.
# `ops.routines` lists no op.
_NOT_AT_START = ("flowjit.ops.fft.kernels", "flowjit.ops.nn", "flowjit.ops.routines")


def import_all(package: str) -> None:
    """Imports every file under `package`, so that a new one needs no mention anywhere else."""
    for module in iter_modules(import_module(package).__path__, f"{package}."):
        if not module.ispkg:
            import_module(module.name)
        elif module.name not in _NOT_AT_START:
            import_all(module.name)


import_all(__name__)
