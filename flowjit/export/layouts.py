"""Chooses the layouts of a program's intermediate images: channels last, where that is faster.

A kernel is lowered for any strides, so a change of layout is only a change of a variable's strides
and of its views'. Inputs and results keep theirs.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowjit.core.op import Specialization
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.module import Callee, Module, Variable, View
from flowjit.ops.nn import conv_kernels
from flowjit.ops.nn.winograd.transforms import winograd_conv


def _as_image(x: Variable) -> View:
    """A convolution's result has a dimension for its groups, which its view merges."""
    if len(x.shape) == 4:
        return x.whole
    shape = x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]
    return View(x, x.dtype, shape, (x.strides[0], *x.strides[2:]), 0)


def _channels_last(x: Variable) -> Variable:
    _, channels, height, width = _as_image(x).shape
    groups = x.shape[2:-2]
    return replace(x, strides=(channels * height * width, *groups, 1, channels * width, channels))


def _convolution(call: m.Call, work: Specialization | None) -> Callee | None:
    """The same convolution for channels last, if the call is one that this suits."""
    if work is None or work.op is not conv_kernels.forward:
        return None
    views, (conv, _) = list(m.views_of(call)), work.attributes
    filters = views[1].shape
    if m.has_symbols(filters) or not conv_kernels.suits_channels_last(filters, conv):
        return None
    inputs = [g.Input(x.dtype, x.shape, (), k) for k, x in enumerate(views)]
    return replace(call.callee, graph=g.Graph((work.op.define(*inputs, conv, True),)))


def choose_layouts(module: Module, ops: Mapping[int, Specialization]) -> Module:
    """`ops` has the op of each statement that is one whole op, by the statement's number."""
    # Winograd's transforms need channels first, and converting for them costs all the gain.
    if any(work.op is winograd_conv for work in ops.values()):
        return module
    views: dict[Variable, set[View]] = defaultdict(set)
    for view in (x for s in module.statements for x in m.views_of(s)):
        views[view.base].add(view)
    returned, new = {x.base for x in module.outputs}, dict[Variable, Variable]()

    def may_move(x: Variable, rank: int) -> bool:
        return len(x.shape) == rank and x not in returned and views[x] <= {_as_image(x)}

    def moved(x: Any) -> Any:
        return _as_image(new[x.base]) if isinstance(x, View) and x.base in new else x

    statements: list[m.Statement] = []
    for number, s in enumerate(module.statements):
        if isinstance(s, m.Call) and s.results:
            if may_move(s.results[0], 5) and (callee := _convolution(s, ops.get(number))):
                s, new[s.results[0]] = replace(s, callee=callee), _channels_last(s.results[0])
            elif not any(isinstance(x, g.Result | g.Contract) for x in s.callee.graph.values):
                follows = any(x.base in new for x in m.views_of(s))
                new |= {x: _channels_last(x) for x in s.results if follows and may_move(x, 4)}
            s = replace(s, results=tuple(new.get(x, x) for x in s.results))
        if isinstance(s, m.Call | m.Check):
            s = replace(s, operands=tuple(map(moved, s.operands)))
        statements.append(s)
    return replace(module, statements=tuple(statements))
