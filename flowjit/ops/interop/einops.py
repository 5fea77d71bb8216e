"""Lets `einops.rearrange` and its kin take tensors, whichever library is imported first.

einops looks for a back end among the subclasses of its own, and has no entry points. So this
defines one as soon as einops is there. It never imports einops, and sets nothing in it.
"""

import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import PathFinder

from flowjit.core.modes import is_exporting
from flowjit.core.tensor import Tensor


@cache  # Python keeps subclasses only weakly.
def _backend(torch: type, root: type) -> type:
    # einops tries the root's newest direct subclass first. So this one comes before PyTorch's even
    # under `flowjit run`, where both would accept a tensor.
    class FlowjitBackend(torch, root):  # type: ignore[misc]
        """flowjit has PyTorch's interface, so this is PyTorch's back end with another module."""

        framework_name = "flowjit"

        def __init__(self) -> None:
            self.torch = sys.modules["flowjit"]

        def shape(self, x: Tensor) -> Sequence[int]:
            # einops caches by the shape unless it is unhashable, and must keep no symbolic size.
            return list(x.shape) if is_exporting() else x.shape

    return FlowjitBackend


def _define_backend() -> None:
    backends = getattr(sys.modules.get("einops._backends"), "__dict__", {})
    if {"TorchBackend", "AbstractBackend"} <= backends.keys():
        _backend(backends["TorchBackend"], backends["AbstractBackend"])


class _Watcher:
    """An import finder that finds nothing, and only notices when einops is being imported.

    einops imports more of its own modules after `_backends`, so one of these calls finds that done.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("einops."):
            _define_backend()


if "einops" in sys.modules:
    _define_backend()
elif PathFinder in sys.meta_path:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Watcher())
