"""Names for a module's parameters, and the op, layer and line that each statement comes from."""

from __future__ import annotations

import os
import sys
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from inspect import CO_OPTIMIZED, Parameter, signature
from itertools import chain
from operator import itemgetter
from types import FrameType, FunctionType
from typing import Any, TypeVar

from flowjit.compiler.journal import stateful_types
from flowjit.compiler.reachable import Variable
from flowjit.core.autograd_graph import sequence_counter
from flowjit.core.node import LEAF, Node
from flowjit.core.registry import NAMESPACES
from flowjit.core.rollback import Journaled
from flowjit.core.tensor import Tensor
from flowjit.ir.module import Source

T = TypeVar("T")

# The functions that put the name in their variable `op` on any error.
_NAMING_FRAMES = {("flowjit.core.composite", "call"), ("flowjit.core.replay", "wrapper")}
_BACKWARD_FRAME = ("flowjit.autograd.engine", "visit")
_BOUNDARY = "flowjit.compiler.dry_run"
_READS_LOCALS = frozenset(["locals", "vars", "exec", "eval"])
_MOST_NAMED_ITEMS = 1000
_MOST_NODES = 200_000  # A profile may cover any number of training steps.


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
    while frame is not None and _module_of(frame) != _BOUNDARY:
        yield frame
        frame = frame.f_back


def user_line() -> tuple[str, int]:
    """The path and the line of the innermost frame outside flowjit."""
    found = next((x for x in _frames() if is_users(_module_of(x))), None)
    return ("", 0) if found is None else (found.f_code.co_filename, found.f_lineno)


def _locals(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, reading `f_locals` leaves a copy of the variables in the frame.

    That copy would keep tensors alive, and so change which results a trace has to store.
    """
    snapshot, code = frame.f_locals, frame.f_code
    found = dict(snapshot)
    is_private = code.co_flags & CO_OPTIMIZED and _READS_LOCALS.isdisjoint(code.co_names)
    if is_private and type(snapshot) is dict:
        snapshot.clear()
    return found


def _is_layer(found: object) -> bool:
    kind = type(found)
    return issubclass(kind, tuple(stateful_types)) and hasattr(kind, "named_modules")


def is_tensor(found: object) -> bool:
    """Whether it is an initialised tensor. `isinstance` could run a proxy's `__class__`."""
    return issubclass(type(found), Tensor) and hasattr(found, "_storage")


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _has_tensors(model: Any) -> bool:
    return any(True for _ in chain(model.parameters(), model.buffers()))


def _main_model(has_tensors: dict[T, bool]) -> T | None:
    """The only model, or else the only one with tensors, as beside a loss."""
    found = [x for x, has in has_tensors.items() if has or len(has_tensors) == 1]
    return found[0] if len(found) == 1 else None


def _variables(reached: Sequence[Any], arguments: dict[str, Any]) -> dict[int, str]:
    """By `id`, the name of the first argument, global or closure variable that holds an object."""
    pairs = list(arguments.items())
    for x in reached:
        if type(x) is Variable:
            pairs.append((x.name, x.namespace.get(x.name)))
        elif type(x) is FunctionType and is_users(str(x.__globals__.get("__name__"))):
            for name, cell in zip(x.__code__.co_freevars, x.__closure__ or (), strict=True):
                with suppress(ValueError):  # The cell is empty.
                    pairs.append((name, cell.cell_contents))
    for name, value in pairs.copy():
        if type(value) in (list, tuple, dict) and len(value) <= _MOST_NAMED_ITEMS:
            items = value.items() if type(value) is dict else enumerate(value)
            pairs += [(f"{name}.{key}", x) for key, x in items if type(key) in (int, str)]
    return {id(value): name for name, value in reversed(pairs)}


class Names:
    """The names of the layers and tensors among the objects that a function can reach.

    They are those of `named_modules` and `state_dict`. If the function reaches several models with
    tensors, each model's names start with that of its variable, or else of its class.
    """

    def __init__(self, reached: Sequence[Any], arguments: dict[str, Any] | None = None) -> None:
        self.layers: dict[int, str] = {}
        # By `id`. A tensor that has no name gets an empty one.
        self.tensors: dict[int, tuple[str, Tensor]] = {}
        self.state: set[int] = set()  # The `id` of each parameter and buffer of a model.
        # For each op that made autograd nodes: an upper bound on their sequence numbers, and its
        # source.
        self._forward: list[tuple[int, Source]] = [(next(sequence_counter), Source(""))]
        self._last_number = self._forward[0][0]
        variables = _variables(reached, arguments or {})
        layers = list(filter(_is_layer, reached))
        inner = {id(child) for x in layers for child in x.children()}
        models = [x for x in layers if id(x) not in inner]
        main = _main_model({id(x): _has_tensors(x) for x in models})
        for model in models:
            own = variables.get(id(model), function_name(model))
            self._add_model(model, "" if id(model) == main else own)
        for x in filter(is_tensor, reached):
            if id(x) in variables:
                self.tensors.setdefault(id(x), (variables[id(x)], x))
        self._add_training_state([x for x in reached if issubclass(type(x), Journaled)])
        for x in filter(is_tensor, reached):
            self.tensors.setdefault(id(x), ("", x))

    @property
    def state_names(self) -> list[str]:
        return [name for key, (name, _) in self.tensors.items() if key in self.state]

    def _add_layers(self, model: Any, prefix: str) -> None:
        """A layer has the same name whether or not `flowjit.compile` has wrapped it."""
        for path, layer in model.named_modules(prefix=prefix):
            own = ".".join(x for x in path.split(".") if x != "_orig_mod")
            self.layers.setdefault(id(layer), own)

    def _add_model(self, model: Any, prefix: str) -> None:
        self._add_layers(model, prefix)
        for name, x in (*model.named_parameters(prefix), *model.named_buffers(prefix)):
            self.tensors.setdefault(id(x), (name, x))
            self.state.add(id(x))
        for path, layer in model.named_modules(prefix=prefix):
            for name, x in vars(layer).items():
                if isinstance(x, Tensor):
                    self.tensors.setdefault(id(x), (_joined(path, name), x))

    def _add_training_state(self, optimizers: Sequence[Any]) -> None:
        """A gradient and an optimiser's tensors are named after their parameter."""
        states = [x for own in optimizers if isinstance(x := vars(own).get("state"), dict)]
        by_parameter = {id(key): entry for state in states for key, entry in state.items()}
        for key, (name, tensor) in list(self.tensors.items()):
            entry = by_parameter.get(key)
            others = {"grad": tensor._grad, **(entry if isinstance(entry, dict) else {})}
            for suffix, x in others.items():
                if is_tensor(x):
                    self.tensors.setdefault(id(x), (f"{name}.{suffix}", x))

    def _layer_name(self, found: object) -> str | None:
        return self.layers.get(id(found))

    def source(self, op: str) -> tuple[Source, str]:
        """The source of the op that is being called, and the name that its errors get, if any."""
        file, line, layer, in_errors, node = "", 0, None, "", None
        for frame in _frames():
            module, code = _module_of(frame), frame.f_code
            if (module, code.co_name) == _BACKWARD_FRAME:
                node = _locals(frame)["node"]
                break
            if not file and is_users(module):
                file, line = os.path.basename(code.co_filename), frame.f_lineno
            elif not file and (module, code.co_name) in _NAMING_FRAMES:
                named = _locals(frame)["op"]
                op, in_errors = named or op, named or in_errors
            elif not file:
                op = _public_op(frame, module) or op
            if layer is None and code.co_varnames[:1] == ("self",):
                layer = self._layer_name(_locals(frame).get("self"))
            if file and layer is not None:
                break
        found = Source(op, layer or "", file, line)
        found = found if node is None else self._in_backward(node, found)
        self._note_nodes(found)
        return found, in_errors

    def _note_nodes(self, source: Source) -> None:
        """An op makes its node just before it runs. A view's node goes with the next op."""
        number = next(sequence_counter)
        if number > self._last_number + 1:
            if len(self._forward) > _MOST_NODES:
                del self._forward[: _MOST_NODES // 2]
            self._forward.append((number, source))
        self._last_number = number

    def _in_backward(self, node: Node, own: Source) -> Source:
        """The layer and the line are the forward op's, unless a hook or a `Function` has a line."""
        is_leaf = node.template is LEAF
        at = 0 if is_leaf else bisect(self._forward, node.sequence, key=itemgetter(0))
        if 0 < at < len(self._forward):
            forward = self._forward[at][1]
        else:
            path, line = user_line()
            forward = Source("", "", os.path.basename(path), line)
        if own.file:
            return own._replace(layer=own.layer or forward.layer)
        return forward._replace(op="backward" if is_leaf else node.name())


class DiscoveredNames(Names):
    """For a profile, which is given no function. It looks for a model when a layer first runs.

    Another model may run later, so every name has its prefix until `final` is applied.
    """

    def __init__(self) -> None:
        super().__init__(())
        self._prefixes: dict[str, bool] = {}  # Whether each one's model has tensors.
        self._held: list[Any] = []  # The known layers, so that no other object gets their `id`.

    def _layer_name(self, found: object) -> str | None:
        if id(found) not in self.layers and _is_layer(found):
            self._discover(found)
        return super()._layer_name(found)

    def _discover(self, layer: Any) -> None:
        """Adds the largest model that has this layer, among the variables of the callers."""
        visible: list[tuple[str, Any]] = []
        for frame in _frames():
            variables = _locals(frame)
            caller = variables.pop("self", None)
            if id(caller) in self.layers:
                return  # The layer is no part of the model that calls it.
            visible.append(("", caller))
            if is_users(_module_of(frame)):
                visible += [*variables.items(), *frame.f_globals.items()]
        models = [x for x in visible if _is_layer(x[1]) and id(layer) in map(id, x[1].modules())]
        name, model = max(models, key=lambda x: (len(list(x[1].modules())), bool(x[0])))
        if (prefix := name or function_name(model)) in self._prefixes:
            prefix = f"{prefix}_{len(self._prefixes)}"
        self._prefixes[prefix] = _has_tensors(model)
        self._held += model.modules()
        self._add_layers(model, prefix)

    def release(self) -> None:
        self.layers.clear()
        self._held.clear()

    def final(self) -> Callable[[str], str]:
        """Gives the name that a dump of everything so far would have for a layer."""
        main = _main_model(self._prefixes)
        return lambda x: x.partition(".")[2] if x.partition(".")[0] == main else x


def _public_op(frame: FrameType, module: str) -> str:
    """The name of the frame's function, if users call it as an op."""
    name = frame.f_code.co_name
    if module.startswith("flowjit.optim.") and name == "step":
        return f"{type(_locals(frame)['self']).__name__}.step"
    if module.startswith("flowjit.autograd."):
        return {"backward": name, "_backward_method": "backward", "grad": name}.get(name, "")
    is_listed = any(name in names for names in NAMESPACES.values())
    is_public = module.startswith("flowjit.ops.") and (is_listed or name in ("getitem", "setitem"))
    return name if is_public else ""


def _uncompiled(fn: Any) -> Any:
    return getattr(fn, "_orig_mod", fn) if _is_layer(fn) else fn


def function_name(fn: Callable[..., Any]) -> str:
    fn = _uncompiled(fn.func if isinstance(fn, partial) else fn)
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def parameters_of(fn: Callable[..., Any]) -> Mapping[str, Parameter]:
    try:
        return signature(getattr(_uncompiled(fn), "forward", fn)).parameters
    except (TypeError, ValueError):  # A built-in may have no signature.
        return {}


def named_arguments(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments by the names of the parameters that take them, the positional ones first."""
    parameters = parameters_of(fn).values()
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
