"""A call of each op, for random programs. `blanks` says what the names in braces stand for."""

import re
from math import prod
from typing import NamedTuple

import torch

import flowjit as flow


class Form(NamedTuple):
    text: str
    dtypes: tuple
    needs_exact: bool  # A change in the last bit of an input could show in the result.
    rough: bool


_REALS = (torch.float32, torch.float64)
_FLOATS = (*_REALS, torch.float16, torch.bfloat16)
_WHOLE = (torch.int64, torch.int32, torch.int8, torch.uint8)
_NUMBERS = (*_FLOATS, *_WHOLE)
_ALL = (*_NUMBERS, torch.bool)


def _forms(text, dtypes, needs_exact=False, rough=False):
    """A bare name is a function of `x`."""
    calls = [x.strip() for line in text.splitlines() for x in line.split(";") if x.strip()]
    calls = [x if "(" in x else f"lib.{x}({{x}})" for x in calls]
    return [Form(x, dtypes, needs_exact, rough) for x in calls]


_MOVES = """
{x}.flip({d}); {x}.roll(2, {d}); {x}.roll(-1); {x}.rot90(); {x}.tile(2); {x}.tril(); {x}.triu(1)
{x}.repeat(2, *[1] * {x}.ndim); {x}.repeat_interleave(2, {d}); {x}.diag(); {x}.diag_embed()
lib.cat([{x}, {s}], {d}); lib.stack([{x}, {s}], {d}); lib.hstack([{s}, {x}]); {x}.flatten().clone()
lib.block_diag({x}, {s}); {x}.chunk(2, {d})[-1].clone(); {x}.unbind({d})[0].clone()
{x}.unfold({d}, 2, 1).clone(); {x}.movedim({d}, 0).clone()
lib.meshgrid({x}, {s}, indexing='xy')[0].clone(); F.pad({x}, (1, 2), value=1)
{x}.index_select({d}, {some}); {x}.gather({d}, {at}); {x}.take({some})
{x}.take_along_dim({at}, {d}); {x}.scatter({d}, {order}, {s}); {x}.scatter({d}, {at}, 1)
{x}.index_fill({d}, {some}, 1); {x}.index_copy({d}, {all}, {s}); {x}.masked_select({mask})
{x}.masked_scatter({mask}, {s}); {x}.clone().index_put_(({mask},), {s}.flatten()[0])
lib.where({mask}, {x}, {s}); {x}.masked_fill({mask}, 1); {x}.clone().masked_fill_({mask}, 0)
{x}.select_scatter({s}.select({d}, -1), {d}, 0); {x}.diagonal_scatter({s}.diagonal())
"""
_COMPARISONS = """
lib.eq({x}, {y}); lib.ne({x}, {y}); lib.lt({x}, {y}); lib.le({x}, {y}); lib.gt({x}, {y})
lib.ge({x}, {y}); lib.logical_and({x}, {y}); lib.logical_or({x}, {y}); lib.logical_xor({x}, {y})
logical_not; {x}.all({d}); {x}.any({d}); {x}.count_nonzero({d}); nonzero; lib.minimum({x}, {s})
lib.maximum({x}, {s}); {x}.amin({d}); {x}.amax({d}); {x}.max({d})[{k}]; {x}.min({d})[{k}]
{x}.cummax({d})[{k}]; {x}.cummin({d})[{k}]; {x}.sort(dim={d}, stable=True)[{k}]
"""
_ORDER = """
neg; abs; sign; signbit; relu; square; {x}.clamp(0, 2); {x}.clamp(min={s}); lib.fmax({x}, {s})
lib.fmin({x}, {s}); {x}.argmin({d}); {x}.argmax()
{x}.argsort(dim={d}, descending=True, stable=True); {x}.detach().topk(2, {d})[0]
{x}.detach().kthvalue(1, {d})[0]; dense(lib, {x}).median({d})[0]; {x}.detach().mode({d})[0]
{x}.detach().unique(return_inverse=True)[{k}]; {x}.diff(dim={d}); {x}.detach().unique_consecutive()
lib.isin({x}, {s}.flatten()[:3]); {x}.detach().aminmax(dim={d})[{k}]
lib.searchsorted({x}.contiguous().sort()[0], {s}.contiguous(), right={k} == 1); lib.add({x}, {s})
lib.sub({x}, {s}); lib.mul({x}, {s}); {x}.scatter_reduce({d}, {at}, {s}, 'amax')
"""
_ROUNDING = """
floor; ceil; trunc; round; frac; lib.copysign({x}, {s}); {x}.fmod(1.5); {x}.remainder(-1.5)
lib.isnan({x} / {s}); lib.isinf({x} / {s}); lib.isfinite({x} / {s}); lib.isposinf({x} / {s})
lib.isneginf({x} / {s}); lib.nan_to_num({x}.detach() / {s}.detach().abs(), 1, 2, 3)
lib.heaviside({x}.detach(), {s}.detach()); lib.frexp({x}.detach())[{k}]; F.hardtanh({x})
F.relu6({x})
"""
_STEPS = """
lib.true_divide({x}, {s}.abs() + 1); lib.div({x}, 0.75, rounding_mode='trunc')
lib.floor_divide({x}.detach(), 0.75); lib.nextafter({x}.detach(), {s}.detach())
lib.isclose({x}, {s}, 0.25, 0.5); lib.ldexp({x}.detach(), {at} % 4); F.max_pool2d({image}, 2, 1, 1)
F.adaptive_max_pool2d({image}, 2); F.interpolate({image}, scale_factor=2)
F.pad({image}, (1, 1, 0, 0), 'reflect'); F.embedding({some} * 0, {x}.flatten(1))
"""
_BITS = """
bitwise_not; lib.bitwise_and({x}, {s}); lib.bitwise_or({x}, {s}); lib.bitwise_xor({x}, {s})
lib.bitwise_left_shift({x}, {s} & 3); lib.bitwise_right_shift({x}, {s} & 3); {x}.pow(3)
lib.gcd({x}.long(), {s}.long()); lib.floor_divide({x}, ({s} & 7) + 1); lib.fmod({x}, {s} | 1)
lib.remainder({x}, {s} | 1); {x}.prod({d}); {x}.cumprod({d}); {x}.cumsum({d}); {x}.sum({d})
lib.bincount({x}.flatten() & 7); F.one_hot({x}.long() & 3, 4); {x}.index_add({d}, {all} // 2, {s})
{x}.scatter_add({d}, {at}, {s}); {x}.index_put(({at},), {s}.flatten()[0], accumulate=True)
lib.matmul({x}.long(), {s}.long().transpose(0, -1)); {x} * drawn(lib, 'randint', 5, {x}.shape)
"""
_GENTLE = """
sin; cos; atan; asinh; erf; erfc; tanh; sigmoid; special.ndtr; deg2rad; F.softplus({x}); F.silu({x})
F.mish({x}); F.gelu({x}); F.gelu({x}, approximate='tanh'); F.logsigmoid({x}); F.glu({x}, {d})
lib.logaddexp({x}, {s}); lib.logaddexp2({x}, {s}); lib.lerp({x}, {s}, 0.3)
lib.addcmul({x}, {s}, {x}); lib.addcdiv({x}, {s}, {x} * {x} + 1); {x}.logsumexp({d})
{x}.logcumsumexp({d}); {x}.softmax({d}); {x}.log_softmax({d}); {x}.mean({d}); {x}.nansum({d})
{x}.nanmean({d}); {x}.var({d}); {x}.trace(); lib.trapezoid({x}, dim={d})
lib.gradient({x}, dim={d})[0]; lib.outer({x}, {s}); lib.kron({x}, {s})
lib.einsum('...i,...i->...', {x}, {s}); lib.tensordot({x}, {s}, ([{d}], [{d}]))
F.mse_loss({x}, {s}); lib.linalg.cross({x}, {s}, dim={d}); {x}.scatter_add({d}, {at}, {s})
F.linear({x}, {s}); {x}.scatter_reduce({d}, {at}, {s}, 'mean')
{x} * lib.linspace(-1, 2, {x}.shape[-1]); lib.cov({x})
F.conv2d({image}, filters(lib, {image}, 3, 3), padding=1); F.avg_pool2d({image}, 2, 1, 1)
F.conv2d({image}, filters(lib, {image}, 1, 2), stride=2); F.adaptive_avg_pool2d({image}, 3)
F.conv_transpose2d({image}, filters(lib, {image}, 2, 3).transpose(0, 1), stride=2)
F.interpolate({image}, (3, 5), mode='bilinear'); F.cross_entropy({x}, {at}[:, 0] * 0)
F.nll_loss({x}, {at}[:, 0] * 0, reduction='sum'); F.dropout({x}, 1.0)
F.layer_norm({x}, {x}.shape[-1:], eps=0.5); F.rms_norm({x}, {x}.shape[-1:], eps=0.5)
F.group_norm({image}, 1, eps=0.5); F.batch_norm({x}, None, None, training=True, eps=0.5)
F.binary_cross_entropy_with_logits({x}, {s}.detach().sigmoid())
F.scaled_dot_product_attention({x}.tanh(), {s}.tanh(), {x}, is_causal={k} == 1)
lib.linalg.inv({matrix}); lib.linalg.inv_ex({matrix})[0]; lib.linalg.det({matrix})
lib.linalg.solve({matrix}, {x}.mT); lib.linalg.lu_factor({matrix})[0]
lib.linalg.slogdet({matrix})[1]; lib.linalg.cholesky({matrix} @ {matrix}.mT)
lib.linalg.matrix_power({matrix}, 3)
lib.linalg.solve_triangular({matrix}.flip(-2), {x}.mT, upper={k} == 1); lib.matrix_exp({matrix})
lib.linalg.svdvals({x}.detach()); {x} + drawn(lib, 'rand', {x}.shape); {x} * drawn(lib, 'randn', 1)
{x} - drawn(lib, 'exponential_', {x}.shape)
"""
_STEEP = """
exp; exp2; expm1; log; log2; log10; log1p; sqrt; rsqrt; reciprocal; tan; asin; acos; acosh; atanh
angle; sinc; erfinv; logit; special.entr; special.ndtri; special.i0e; special.i1e; lib.sinh({x} / 4)
lib.cosh({x} / 4); lib.i0({x} / 4); lib.special.i1({x} / 4); lib.special.erfcx({x}.clamp(-4, 9))
lib.special.log_ndtr({x}.clamp(-9, 9)); lib.lgamma({x}.abs() + 0.25); lib.digamma({x}.abs() + 0.25)
lib.polygamma(1, {x}.abs() + 0.25); lib.hypot({x}, {s}); lib.atan2({x}, {s}.abs() + 1)
lib.xlogy({x}, {s}); lib.special.xlog1py({x}, {s}); lib.pow({x}.abs() + 0.5, {s}.clamp(-3, 3))
{x}.clamp(-1, 1).prod({d}); {x}.clamp(-1, 1).cumprod({d}); {x}.detach().std({d})
lib.special.modified_bessel_i0({x} / 4); lib.special.modified_bessel_i1({x} / 4)
lib.special.modified_bessel_k0({x} + 0.5); lib.special.modified_bessel_k1({x} + 0.5)
lib.special.scaled_modified_bessel_k0({x} + 0.5); lib.special.scaled_modified_bessel_k1({x} + 0.5)
lib.special.spherical_bessel_j0({x}.clamp(-2, 2))
lib.special.bessel_j0({x}.clamp(-2, 2)); lib.special.bessel_j1({x}.clamp(-2, 2))
lib.special.bessel_y0({x}.clamp(1.5, 3)); lib.special.bessel_y1({x}.clamp(0.5, 1.5))
lib.special.airy_ai({x}.clamp(-2, 1)); lib.special.chebyshev_polynomial_t({x}.abs() + 1, 3)
lib.igamma({x}.detach().abs().clamp(0.5, 2), {s}.abs() + 1)
lib.linalg.ldl_factor(({matrix} @ {matrix}.mT).detach())[0].diagonal(0, -2, -1)
lib.linalg.vector_norm({x}, {k} + 1, {d}); {x}.quantile(0.3, {d}).detach()
lib.cdist({x}.detach(), {s}.detach(), compute_mode='donot_use_mm_for_euclid_dist')
F.leaky_relu({x}); F.elu({x}); F.selu({x}); F.hardswish({x}); F.hardsigmoid({x}); F.softsign({x})
F.l1_loss({x}, {s}); F.huber_loss({x}, {s}); F.normalize({x}, dim={d}, eps=0.3)
"""

FORMS = [
    *_forms(_MOVES, _ALL),
    *_forms(_COMPARISONS, _ALL, needs_exact=True),
    *_forms(_ORDER, _NUMBERS, needs_exact=True),
    *_forms(_ROUNDING, _FLOATS, needs_exact=True),
    *_forms(_STEPS, _REALS, needs_exact=True),
    *_forms(_BITS, _WHOLE, needs_exact=True),
    *_forms(_GENTLE, _REALS, rough=True),
    *_forms(_STEEP, _REALS, needs_exact=True, rough=True),
]
# Under `vmap`, no shape may depend on values, and random numbers need a choice of `randomness`.
_NOT_MAPPABLE = re.compile(r"masked_select|nonzero|unique|bincount|drawn|dropout")
MAPPABLE = [x for x in FORMS if not _NOT_MAPPABLE.search(x.text)]

_COMPLEX = """
conj_physical; neg; square; {x}.conj().resolve_conj(); lib.mul({x}, {s}); lib.sub({x}, {s}, alpha=2)
lib.mul({x}, 0.5 - 2j); lib.div({x}, {s}.real ** 2 + 1 + 1j * {s}.imag); ({x} * {x}.conj()).real
({x} + 300).abs(); ({x} + 300).angle(); ({x} + 300).log(); ({x} + 300).sqrt(); ({x} / 200).exp()
({x} / 200).sin(); ({x} / 400).tanh(); ({x} + 300).sgn(); {x}.mean({d}); ({x} / 200).cumsum({d})
lib.matmul({x}, {s}.mH); lib.cat([{x}, {s}], {d}); {x}.roll(1, {d}); {x}.gather({d}, {at})
lib.where({mask}, {x}, {s}); {x}.masked_fill({mask}, 1j); {x}.index_add({d}, {all}, {s}); tril
{x}.to(lib.complex128); lib.fft.fft({x}, dim={d}); lib.fft.ifftn({x}); F.pad({x}, (1, 2))
lib.fft.rfft({x}.imag, dim={d}); lib.fft.irfft({x}, dim={d})
lib.polar({x}.real.sigmoid(), {s}.imag / 64)
"""
COMPLEX = _forms(_COMPLEX, (torch.complex64, torch.complex128), rough=True)


def blanks(rng, x, shape):
    """What the braces hold, but for `y`, which broadcasts with `x`, and `s`, which is like it."""
    d = rng.randrange(len(shape))
    counted = f"lib.arange({x}.numel()).view({x}.shape)"

    def strided(text, is_flat=False, may_repeat=True):
        ways = ["dense"] * 3 + ["permuted", "stepped"] + ["expanded"] * 2 * may_repeat
        way, dim = rng.choice(ways), rng.randrange(1 if is_flat else len(shape))
        return f"strided(lib, {text}, {way!r}, {dim})"

    some = [rng.randrange(shape[d]) for _ in range(rng.choice([1, 2, 3, 4, 20]))]
    return {
        "x": x,
        "d": d,
        "k": rng.randrange(2),
        # Positions along `d`: a few, each once, and both again in the shape of `x`.
        "some": strided(f"lib.tensor({some})", True),
        "all": strided(f"lib.tensor({rng.sample(range(shape[d]), shape[d])})", True, False),
        "at": strided(f"{counted} * 5 // 3 % {x}.shape[{d}]"),
        "order": strided(f"({counted} * 7 % 11).argsort(dim={d}, stable=True)", may_repeat=False),
        "mask": strided(f"{counted} % 3 != 1"),
        "image": f"{x}[{'None, ' * (4 - len(shape))}...]",
        "matrix": f"invertible(lib, {x})",
    }


def strided(lib, x, way, dim):
    """`x` with other strides along `dim`, for which a schedule may have code of its own."""
    if way == "permuted":
        return x.movedim(dim, -1).contiguous().movedim(-1, dim)
    if way == "stepped":
        return lib.stack([x, x], dim + 1).select(dim + 1, 0)
    return x[(slice(None),) * dim + (slice(-1, None),)].expand(x.shape) if way == "expanded" else x


def filters(lib, image, *size):
    if not image.shape[1]:
        raise ValueError("PyTorch would give no channels, whatever the filters")
    shape = (3, image.shape[1], *size)
    return (lib.arange(prod(shape)) % 5 - 2).view(shape).to(image.dtype) / 4


def invertible(lib, x):
    """Each row has one element far larger than the rest, so both libraries pick the same pivots."""
    rows, order = x.size(-2), x.size(-1)
    if order > 17 or not rows:
        raise ValueError("it would be too slow in the interpreter, or all NaN")
    rest = x.tanh().mT @ x.tanh().flip(-1) / (4 * rows * order)
    return (rest + lib.eye(order, dtype=x.dtype)).flip(-2)


def drawn(lib, name, *arguments):
    """PyTorch has other random numbers. It gets eager mode's, which fusing must not change."""
    flow.manual_seed(7)
    x = (
        flow.empty(*arguments).exponential_()
        if name[-1] == "_"
        else getattr(flow, name)(*arguments)
    )
    return x if lib is flow else torch.tensor(x.numpy())


def dense(lib, x):
    """Along an expanded dimension, PyTorch's median reads the wrong elements."""
    return x.detach() if lib is flow else x.detach().contiguous()


def mapped(lib, function, dims, x, y):
    """PyTorch runs a loop, since its own `vmap` lacks rules for some ops."""
    if lib is flow:
        return flow.vmap(function, dims)(x, y)
    others = [y] * x.size(dims[0]) if dims[1] is None else y.unbind(dims[1])
    return torch.stack([function(*pair) for pair in zip(x.unbind(dims[0]), others, strict=True)])


HELPERS = {x.__name__: x for x in (strided, filters, invertible, drawn, dense, mapped)}
