"""The errors for PyTorch's sparse and quantised names, which flowjit does not have."""

from typing import Any, NoReturn

from flowjit.core.registry import public
from flowjit.core.tensor import Tensor

_KINDS = {
    name: kind
    for kind, names in {
        "complex32": "chalf complex32",
        "sparse": "sparse sparse_bsc sparse_bsr sparse_coo sparse_coo_tensor sparse_csc "
        "sparse_csc_tensor sparse_csr sparse_csr_tensor",
        "quantised": "dequantize qint8 qint32 quantization quantize_per_channel "
        "quantize_per_tensor quint8",
    }.items()
    for name in names.split()
}


def missing(module: str, name: str) -> AttributeError:
    reason = f": {_KINDS[name]} tensors are out of scope" if name in _KINDS else ""
    return AttributeError(f"module {module!r} has no attribute {name!r}{reason}")


def _refuse(name: str, kind: str) -> None:
    @public("method", name=name)
    def method(self: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name}: {kind} tensors are out of scope")


_refuse("to_sparse", "sparse")
_refuse("to_sparse_csr", "sparse")
_refuse("chalf", "complex32")
