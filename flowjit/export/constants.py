"""Gives a program's cases one set of constants, and folds what depends on those alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from flowjit.core import host
from flowjit.core.tensor import Tensor
from flowjit.export.batch_norm import fold_batch_norms
from flowjit.export.capture import Captured
from flowjit.export.compiled import Case, Constants
from flowjit.export.layouts import choose_layouts
from flowjit.ir import module as m
from flowjit.ir.module import Variable


def _does_not_grow(result_bytes: int, parameter_bytes: int) -> bool:
    """A file should not hold a mask or a table that is quickly made again."""
    return result_bytes <= max(parameter_bytes, 4096)


class _Pool:
    """Gives each tensor one name in all cases, and each name one tensor."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[object, str] = {}

    def parameter(self, variable: Variable, value: Tensor, is_copy: bool) -> Variable:
        place = host.raw_array(value).tobytes() if is_copy else (value.device, value._address)
        key = place, variable.dtype, variable.shape, variable.strides
        if key not in self._names:
            name, number = variable.name, 0
            while name in self.tensors:
                name, number = f"{variable.name}.{number + 1}", number + 1
            self._names[key], self.tensors[name] = name, value
        return replace(variable, name=self._names[key])


def with_folded_constants(
    found: Sequence[Captured], device: str = "cpu"
) -> tuple[list[Case], dict[str, Tensor]]:
    pool, modules = _Pool(), []
    for x in found:
        own = {v: pool.parameter(v, t, v in x.copied) for v, t in x.values.items()}
        shared = {v.name: v for v in own.values()}
        modules.append(m.renamed(x.module, {old: shared[v.name] for old, v in own.items()}))
    state = {x.name for module in modules for x in module.written.intersection(module.parameters)}
    constants, cases = Constants(dict(pool.tensors), "export", device=device), []
    for module, x in zip(modules, found, strict=True):
        frozen = {v for v in module.parameters if v.name not in state}
        if device == "cpu":
            module = choose_layouts(module, x.ops, frozen)
        module = fold_batch_norms(module, x.ops, frozen)
        module = m.without_dead_code(module)
        module = constants.fold(module, frozen, _does_not_grow)
        cases.append(Case(module, x.result))
    used = {x.name: constants.tensors[x.name] for case in cases for x in case.module.parameters}
    # The model may be trained further, which the folded constants would not follow.
    return cases, {name: host.copy_of(x) if name in pool.tensors else x for name, x in used.items()}
