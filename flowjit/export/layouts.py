"""Chooses the layouts of a program's intermediate images: channels last, where that is faster.

A kernel is lowered for any strides, so a change of layout is only a change of a variable's strides
and of its views'. Inputs and results keep theirs.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from operator import ge, mul
from typing import Any

from flowjit.core.op import Specialization
from flowjit.ir import affine, build
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.module import Callee, Module, Variable, View
from flowjit.ops.nn import conv_kernels
from flowjit.ops.nn.conv_kernels import has_many_tiles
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


def _restrided(view: View, base: Variable) -> View | None:
    """The same elements of `base`, whose channels are last, if strides can describe them."""
    image = _as_image(view.base)
    if view == image:
        return _as_image(base)
    if m.has_symbols((image.shape[1:], view.strides, view.offset)) or view.dtype is not base.dtype:
        return None
    if 0 in image.shape or image.strides != affine.row_major((1, *image.shape[1:])):
        return None

    def index(place: int) -> list[int]:
        inner = zip(image.strides[1:], image.shape[1:], strict=True)
        return [place // image.strides[0], *(place // stride % n for stride, n in inner)]

    # No step may carry from one of the image's dimensions into the next.
    last = index(view.offset)[1:]
    for extent, stride in zip(view.shape, view.strides, strict=True):
        if any(steps := index(stride)[1:]):
            if m.has_symbols(extent) or stride < 0:
                return None
            last = [x + step * (extent - 1) for x, step in zip(last, steps, strict=True)]
    if any(map(ge, last, image.shape[1:])):
        return None
    new = _as_image(base).strides
    offset, *strides = (sum(map(mul, index(x), new)) for x in (view.offset, *view.strides))
    return View(base, view.dtype, view.shape, tuple(strides), offset)


def _convolution(
    call: m.Call, work: Specialization | None, frozen: Collection[Variable]
) -> Callee | None:
    """The same convolution for channels last, if the call is one that this suits."""
    if work is None or work.op not in (conv_kernels.forward, winograd_conv):
        return None
    views, (result,) = list(m.views_of(call)), call.results
    if has_many_pixels := work.op is winograd_conv:
        conv = conv_kernels.Geometry((1, 1), work.attributes[0], (1, 1), 1)
    else:
        conv, sizes = work.attributes[0], result.shape[3:]
        is_folded = views[1].base in frozen and len(sizes) == 2
        has_many_pixels = is_folded and not m.has_symbols(sizes) and has_many_tiles(sizes)
    filters = views[1].shape
    if m.has_symbols(filters) or not conv_kernels.suits_channels_last(filters, conv):
        return None
    inputs = [g.Input(x.dtype, x.shape, (), k) for k, x in enumerate(views)]
    method = conv_kernels.channels_last_method(result.dtype, filters, conv, has_many_pixels)
    value = conv_kernels.forward.define(*inputs, conv, method)
    if work.op is winograd_conv:
        batch, *rest = affine.identity(4)
        value = build.reindex(value, result.shape, (batch, affine.ZERO, *rest))
    return replace(call.callee, graph=g.Graph((value,)))


def choose_layouts(
    module: Module, ops: Mapping[int, Specialization], frozen: Collection[Variable]
) -> Module:
    """`ops` has the op of each statement that is one whole op, by the statement's number."""
    views: dict[Variable, set[View]] = defaultdict(set)
    for view in (x for s in module.statements for x in m.views_of(s)):
        views[view.base].add(view)
    fixed = {*module.inputs, *module.parameters, *(x.base for x in module.outputs)}
    new, callees = dict[Variable, Variable](), dict[int, Callee]()

    def move(x: Variable) -> bool:
        base = _channels_last(x)
        if x not in fixed and x not in new and all(_restrided(y, base) for y in views[x]):
            new[x] = base
        return x in new

    for number, s in enumerate(module.statements):
        if not isinstance(s, m.Call):
            continue
        if (callee := _convolution(s, ops.get(number), frozen)) and move(s.results[0]):
            callees[number] = callee
        elif any(x.base in new for x in m.views_of(s)) and not any(
            isinstance(x, g.Result | g.Contract) for x in s.callee.graph.values
        ):
            for x in (*s.results, *(x.base for x in s.written)):
                if len(x.shape) == 4:
                    move(x)

    def moved(x: Any) -> Any:
        return _restrided(x, new[x.base]) if isinstance(x, View) and x.base in new else x

    statements: list[m.Statement] = []
    for number, s in enumerate(module.statements):
        if isinstance(s, m.Empty):
            s = replace(s, result=new.get(s.result, s.result))
        if isinstance(s, m.Call):
            results = tuple(new.get(x, x) for x in s.results)
            s = replace(s, callee=callees.get(number, s.callee), results=results)
        if isinstance(s, m.Call | m.Check):
            s = replace(s, operands=tuple(map(moved, s.operands)))
        statements.append(s)
    return replace(module, statements=tuple(statements))
