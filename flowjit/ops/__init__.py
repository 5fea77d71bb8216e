"""The ops, a family to a file. Importing a file lists its ops: see `flowjit.core.registry`.

The files in `_LAZY` are imported at the first use of one of their names, since start-up time
counts. `make stubs` writes those names to `lazy_names.py`.
"""

import os
from collections.abc import Callable, Collection
from importlib import import_module
from typing import Any

from flowjit._missing import lacked, missing
from flowjit._pickling import publish
from flowjit.core.registry import EXPORTED, LIBRARY_CALLS, NAMESPACES, OPS, Table
from flowjit.core.tensor import Tensor
from flowjit.ops.lazy_names import LINES

_LAZY = """
buffers diff_trapezoid fft histogram in_place_functions nn nn_names queries routines selection
rejection_sampling tensor_lists unique
interop.pinning linalg.blas pointwise.lerp_addcmul
linalg.checks linalg.cholesky linalg.determinants linalg.einsum linalg.householder linalg.inverse
linalg.lapack linalg.low_rank linalg.lu linalg.matrix_functions linalg.norm linalg.real_form
linalg.solve linalg.symmetric linalg.triangular
pointwise.bessel pointwise.bessel_coefficients pointwise.float_bits pointwise.gcd pointwise.isclose
pointwise.series pointwise.special pointwise.trigonometry
reduce.statistics
shape.resize shape.view_copies
"""
_TENSOR = "flowjit.Tensor"
# What `lazy_names.py` covers. `nn.functional` imports all of its ops at once.
TABLES: dict[str, Table[Any]] = {
    **{form: table for form, table in NAMESPACES.items() if form != "functional"},
    "kernels": OPS,
    "library_call": LIBRARY_CALLS,
}


def import_all(package: str, skipped: Collection[str] = ()) -> None:
    """Imports every file under `package`, so that a new one needs no mention anywhere else."""
    folder = import_module(package).__path__[0]
    for file in sorted(os.listdir(folder)):  # `pkgutil` would slow the import.
        name = file.removesuffix(".py")
        if not name.isidentifier() or name.startswith("__") or f"{package}.{name}" in skipped:
            continue
        if name != file:
            import_module(f"{package}.{name}")
        elif os.path.isfile(os.path.join(folder, name, "__init__.py")):
            import_all(f"{package}.{name}", skipped)


class _LazyMethod:
    """Stands for a method that is not imported yet, or for one that only PyTorch has.

    A `__getattr__` on `Tensor` would slow every attribute read.
    """

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if self.name not in NAMESPACES["method"]:
            raise missing(_TENSOR, self.name, lambda: set(dir(owner)) - lacked(_TENSOR))
        return load("method", self.name).__get__(instance, owner)


def load(form: str, name: str) -> Any:
    """Imports an op, and puts all that are imported in their public places."""
    member, methods = NAMESPACES[form][name], NAMESPACES["method"]
    for own, method in methods.loaded.copy().items():
        if type(vars(Tensor).get(own)) is _LazyMethod:
            setattr(Tensor, own, method)
    for exported, namespace in EXPORTED.copy().items():
        for own, function in NAMESPACES[exported].loaded.copy().items():
            namespace.setdefault(own, function)
        if "__all__" in namespace:  # Otherwise the module is still being imported.
            publish(namespace["__name__"])
    return member


def lazy_hooks(form: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of the module that has exported the ops of `form`."""
    namespace, table = EXPORTED[form], NAMESPACES[form]

    def __getattr__(name: str) -> Any:
        if name in table:
            return load(form, name)
        raise missing(namespace["__name__"], name, __dir__)

    def __dir__() -> list[str]:
        return sorted({*namespace, *table})

    return __getattr__, __dir__


def _list_lazy_names() -> None:
    for line in LINES.splitlines():
        if line.startswith(__name__):
            module, form, *names = line.split()
            TABLES[form].lazy.update(dict.fromkeys(names, module))
    for name in (*lacked(_TENSOR).difference(dir(Tensor)), *NAMESPACES["method"].lazy):
        setattr(Tensor, name, _LazyMethod(name))


_list_lazy_names()
import_all(__name__, {f"{__name__}.{name}" for name in _LAZY.split()})
