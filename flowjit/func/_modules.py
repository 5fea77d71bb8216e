"""Modules as functions of their parameters and buffers."""

from collections.abc import Mapping, Sequence
from typing import Any

from flowjit.core import arguments
from flowjit.core.tensor import Tensor
from flowjit.ops.shape.cat_split import stack

_Slot = tuple[dict[str, Any], str]  # A module's table, and a name in it.


def _slots(module: Any) -> dict[str, _Slot]:
    return {
        f"{prefix}.{name}" if prefix else name: (table, name)
        for prefix, owner in module.named_modules(remove_duplicate=False)
        for table in (owner._parameters, owner._buffers)
        for name in table
    }


def _attribute(module: Any, path: str) -> _Slot | None:
    """A tensor that is neither a parameter nor a buffer can be replaced too."""
    prefix, _, name = path.rpartition(".")
    own = vars(module.get_submodule(prefix))
    return (own, name) if isinstance(own.get(name), Tensor) else None


def _merged(given: Any) -> dict[str, Any]:
    parts = given if isinstance(given, tuple | list) else [given]
    if not all(isinstance(x, Mapping) for x in parts):
        raise ValueError(
            f"functional_call: needs a dict or a sequence of dicts, not {arguments.describe(given)}"
        )
    merged = {name: x for part in parts for name, x in part.items()}
    if len(merged) < sum(map(len, parts)):
        twice = [name for name in merged if sum(name in x for x in parts) > 1]
        raise ValueError(f"functional_call: {twice} are in more than one dict")
    for name, x in merged.items():
        if x is not None:
            arguments.tensor("functional_call", name, x)
    return merged


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls `module` with these tensors in place of the parameters and buffers of those names."""
    given, slots = _merged(parameter_and_buffer_dicts), _slots(module)
    olds = {name: table[key] for name, (table, key) in slots.items() if table[key] is not None}
    if tie_weights:
        tied: dict[int, Any] = {}
        for name in (x for x in given if x in olds):
            if tied.setdefault(id(olds[name]), given[name]) is not given[name]:
                raise ValueError(f"functional_call: {name} is tied to a tensor with another value")
        given |= {name: tied[id(x)] for name, x in olds.items() if id(x) in tied}
    missing, unexpected = sorted(olds.keys() - given), sorted(given.keys() - slots)
    if strict and (missing or unexpected):
        raise RuntimeError(f"functional_call: missing keys {missing}, unexpected keys {unexpected}")
    slots |= {name: slot for name in unexpected if (slot := _attribute(module, name))}
    swapped = [(*slots[name], x) for name, x in given.items() if name in slots]
    saved = [(table, key, table[key]) for table, key, _ in swapped]
    try:
        for table, key, x in swapped:
            table[key] = x
        args = () if args is None else args if isinstance(args, tuple) else (args,)
        return module(*args, **kwargs or {})
    finally:
        # A buffer that the module has assigned goes back to the caller's dict.
        if isinstance(own := parameter_and_buffer_dicts, dict):
            own.update({k: slots[k][0][slots[k][1]] for k in own if k in slots})
        for table, key, x in saved:
            table[key] = x


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The models' parameters, and their buffers, each stacked along a new first dimension."""
    if len({(type(x), x.training) for x in models}) != 1:
        raise RuntimeError("stack_module_state: needs models of one class, all in the same mode")

    def stacked(each: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        return {
            name: stack([own[name].detach() for own in each]).requires_grad_(x.requires_grad)
            for name, x in each[0].items()
        }

    parameters = stacked([dict(x.named_parameters()) for x in models])
    return parameters, stacked([dict(x.named_buffers()) for x in models])
