"""Names for a module's parameters, and the op, layer and line that each statement comes from."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from inspect import Parameter, signature
from types import FrameType
from typing import Any

from flowjit.compiler.journal import stateful_types
from flowjit.compiler.reachable import Variable
from flowjit.core.registry import NAMESPACES
from flowjit.core.tensor import Tensor
from flowjit.ir.module import Source

# The functions that put the name in their variable `op` on any error.
_NAMING_FRAMES = {("flowjit.core.composite", "call"), ("flowjit.core.replay", "wrapper")}
_BOUNDARIES = ("flowjit.compiler.dry_run", "flowjit.tools.dump_command")


@cache
def is_users(module: str) -> bool:
    """Whether code in the module of this name counts as the program's own."""
    package = module.partition(".")[0]
    is_library = package in ("flowjit", "numpy") or package in sys.stdlib_module_names
    return module in ("__main__", "flowjit.vision.models") or not is_library


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _module_of(frame) not in _BOUNDARIES:
        yield frame
        frame = frame.f_back


def user_line() -> tuple[str, int]:
    """The path and the line of the innermost frame outside flowjit."""
    found = next((x for x in _frames() if is_users(_module_of(x))), None)
    return ("", 0) if found is None else (found.f_code.co_filename, found.f_lineno)


def _is_layer(found: object) -> bool:
    kind = type(found)
    return issubclass(kind, tuple(stateful_types)) and hasattr(kind, "named_modules")


class Names:
    """The names of the layers and tensors among the objects that a function can reach.

    They are those of `named_modules` and `state_dict`. If the function reaches several models, each
    model's names start with that of its variable, or else of its class.
    """

    def __init__(self, reached: Sequence[Any]) -> None:
        self.layers: dict[int, str] = {}
        # By `id`. A tensor that has no name gets an empty one.
        self.tensors: dict[int, tuple[str, Tensor]] = {}
        variables = {id(x.namespace.get(x.name)): x.name for x in reached if type(x) is Variable}
        layers = list(filter(_is_layer, reached))
        inner = {id(child) for x in layers for child in x.children()}
        models = [x for x in layers if id(x) not in inner]
        for model in models:
            own = variables.get(id(model), type(model).__name__)
            self._add_model(model, own if len(models) > 1 else "")
        for x in reached:
            if issubclass(type(x), Tensor) and hasattr(x, "_storage"):
                self.tensors.setdefault(id(x), (variables.get(id(x), ""), x))

    def _add_model(self, model: Any, prefix: str) -> None:
        for name, x in (*model.named_parameters(prefix), *model.named_buffers(prefix)):
            self.tensors.setdefault(id(x), (name, x))
        for path, layer in model.named_modules(prefix=prefix):
            self.layers.setdefault(id(layer), path)
            for name, x in vars(layer).items():
                if isinstance(x, Tensor):
                    self.tensors.setdefault(id(x), (f"{path}.{name}" if path else name, x))

    def source(self, op: str) -> tuple[Source, str]:
        """The source of the op that is being called, and the name that its errors get, if any."""
        file, line, layer, in_errors = "", 0, None, ""
        for frame in _frames():
            module, code = _module_of(frame), frame.f_code
            if not file and is_users(module):
                file, line = os.path.basename(code.co_filename), frame.f_lineno
            elif not file and (module, code.co_name) in _NAMING_FRAMES:
                in_errors = frame.f_locals["op"] or in_errors
                op = frame.f_locals["op"] or op
            elif not file and module.startswith("flowjit.ops.") and _is_public(code.co_name):
                op = code.co_name
            if layer is None and code.co_varnames[:1] == ("self",):
                layer = self.layers.get(id(frame.f_locals.get("self")))
            if file and layer is not None:
                break
        return Source(op, layer or "", file, line), in_errors


def _is_public(name: str) -> bool:
    return any(name in names for names in NAMESPACES.values()) or name in ("getitem", "setitem")


def function_name(fn: Callable[..., Any]) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def named_arguments(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments by the names of the parameters that take them, the positional ones first."""
    parameters: list[Parameter] = []
    with suppress(TypeError, ValueError):  # A built-in may have no signature.
        parameters = [*signature(getattr(fn, "forward", fn)).parameters.values()]
    names = [x.name for x in parameters if x.kind < Parameter.VAR_POSITIONAL]
    rest = next((x.name for x in parameters if x.kind is Parameter.VAR_POSITIONAL), "args")
    names += [f"{rest}.{k}" for k in range(len(args) - len(names))]
    return dict(zip(names, args, strict=False)) | kwargs


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """What nested tuples, lists and dicts hold, each with a name such as `batch.ids` or `xs.0`."""
    if not isinstance(value, tuple | list | dict):
        yield path, value
        return
    keys = value if isinstance(value, dict) else getattr(value, "_fields", range(len(value)))
    for key, item in zip(keys, value.values() if isinstance(value, dict) else value, strict=True):
        yield from leaves(item, f"{path}.{key}" if path else str(key))
