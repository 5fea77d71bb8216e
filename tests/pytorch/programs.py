"""Random programs, as source text that PyTorch and flowjit can both run.

Each line is tried in PyTorch as it is written. A tensor is "rough" once libraries may differ in its
last bits. Rough values reach only smooth ops, so that all others can be compared exactly.
"""

import random
import re
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from tests.pytorch.forms import COMPLEX, FORMS, HELPERS, MAPPABLE, blanks

DTYPES = ["float32"] * 5 + ["float64", "int64", "int32", "int8", "uint8", "float16", "bfloat16"]
_SMALL = 3000
_ORDERS = re.compile(r"max|min|clamp|topk|sort|kthvalue|median|mode\(|unique")
# PyTorch ties the gradients of these ops to their input, even if they are constant.
_TIED_GRADIENTS = re.compile("pool|conv|reflect|nll_loss")
_AGAIN_THROUGH_SCAN = re.compile("logcumsumexp.*create_graph=True")
HALVES = (torch.float16, torch.bfloat16)


def flipped(x, dim):
    return x.flip(dim) if isinstance(x, torch.Tensor) else x[(slice(None),) * dim + (np.s_[::-1],)]


def write(target, method, source):
    """PyTorch does not define a write whose source overlaps its target. NumPy does."""
    if isinstance(target, torch.Tensor):
        plain = not (target.requires_grad or source.requires_grad or target.dtype in HALVES)
        if plain and source.dtype == target.dtype and method in ("copy_", "add_"):
            # NumPy itself misses the overlap of vectors that start together, with different steps.
            to, of = target.numpy(), source.numpy().copy()
            torch.broadcast_to(source, target.shape)
            np.copyto(to, of) if method == "copy_" else np.add(to, of, out=to)
            return torch.autograd.graph.increment_version(target)
        # Without an overlap, the gradient must save the source itself, and see later writes to it.
        if np.may_share_memory(_bytes(target), _bytes(source)):
            source = source.clone()
    return getattr(target, method)(source)


def _bytes(x):
    return torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()).numpy()


@dataclass(eq=False)
class Block:
    """What is known of some memory."""

    rough: bool = False
    shared: bool = False  # By tensors that count its versions apart.
    saved: bool = False
    kept: bool = False  # For a backward, maybe by one library alone.
    noise: bool = False  # A sum that has cancelled down to its rounding errors.


@dataclass
class Program:
    arrays: list
    setup: list[str]
    lines: list[str]
    inputs: list[str]
    results: list[str]
    rough: list[bool]  # For each result, and then each array.
    forms: set

    def __str__(self):
        body = [*self.lines, f"return [{', '.join(self.results)}]"]
        head = f"def function({', '.join(self.inputs)}):"
        return "\n".join([*self.setup, head, *(f"    {line}" for line in body)])

    @cached_property
    def _code(self):
        return compile(str(self), "<program>", "exec")

    def defined(self, lib):
        """Its function and its inputs, by name."""
        names = _namespace(lib, self.arrays)
        exec(self._code, names)
        return names

    def run(self, lib, wrapper=lambda function: function):
        """The results, and then the tensors that the inputs are views of."""
        names = self.defined(lib)
        results = wrapper(names["function"])(*(names[name] for name in self.inputs))
        return [*results, *(names[f"base{k}"] for k in range(len(self.arrays)))]


def _namespace(lib, arrays):
    names = {"lib": lib, "F": lib.nn.functional, "flipped": flipped, "write": write, **HELPERS}
    return names | {"arrays": [x.copy() for x in arrays]}


class _Writer:
    def __init__(self, seed, sizes):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        self.sizes = [self.rng.choice([1, 2, 3, 4, 4, 5, 6]) for _ in range(2)]
        self.sizes.append(self.rng.choice([2, 3, 8, 12, 17, 36, 70]))
        self.sizes, self.is_resized = list(sizes or self.sizes), sizes is not None
        self.names, self.blocks, self.lines = _namespace(torch, []), {}, []
        self.arrays, self.bases, self.leaves, self.used = [], [], [], set()

    def attempt(self, line, *sources, block=None, rough=False):
        """`line` assigns to a new name, unless it has no `=`."""
        name = f"v{len(self.lines)}"
        line = line.replace("NEW", name)
        try:
            exec(line, self.names)
        except (RuntimeError, IndexError, TypeError, ValueError, UserWarning):
            return None
        self.lines.append(line)
        block = block or self.block_shared_with(name, sources)
        rough = rough or any(self.blocks[x].rough for x in sources)
        if name in self.names:
            self.blocks[name] = block or Block(rough)
        if block:
            block.rough |= rough
        elif name in self.names and _ORDERS.search(line):
            # Either zero may be the greater, and a later op could show which was.
            self.blocks[name].noise = any(_has_negative_zero(self.names[x]) for x in sources)
        if any(self.names[x].requires_grad for x in sources):
            for x in sources:
                self.blocks[x].saved = True
                self.blocks[x].kept |= f"flipped({x}," in line  # Only PyTorch's is a copy.
        return name

    def block_shared_with(self, name, sources):
        """A cast to a tensor's own dtype is that tensor."""
        memory = self.names[name].untyped_storage().data_ptr() if name in self.names else None
        same = (x for x in sources if self.names[x].untyped_storage().data_ptr() == memory)
        return next(map(self.blocks.get, same), None)

    def add_inputs(self):
        dtype = self.rng.choice(DTYPES)
        shape = self.rng.sample(self.sizes, self.rng.randint(1, 3))
        stored = "float32" if dtype == "bfloat16" else dtype
        values = self.data.integers(-12, 13, [2 * shape[0] + 1, *shape[1:]])
        array = (values / 4 if "float" in dtype else values * 9).astype(stored)
        number, shared = len(self.arrays), self.rng.random() < 0.25 and stored == dtype
        self.arrays.append(array)
        self.names["arrays"].append(array.copy())
        self.bases.append(Block(shared=shared))
        made = "from_numpy({})" if shared else f"tensor({{}}).to(lib.{dtype})"
        self.attempt(f"base{number} = lib.{made.format(f'arrays[{number}]')}")
        for _ in range(self.rng.randint(1, 2)):
            step, start = self.rng.choice([1, 1, 2]), self.rng.randint(0, 1)
            part = f"[{start}:{start + step * shape[0]}:{step}]"
            source = f"lib.from_numpy(arrays[{number}]{part})" if shared else f"base{number}{part}"
            if dtype in ("float32", "float64") and self.rng.random() < 0.3:
                self.leaves.append(self.attempt(f"NEW = {source}.clone().requires_grad_()"))
            else:
                self.attempt(f"NEW = {source}", block=self.bases[-1])

    def pick(self, suits=lambda x: True, exact=False):
        """Mostly a recent one. Magnitudes stay moderate, so that tolerances mean something."""
        names = [
            name
            for name, block in self.blocks.items()
            if not (exact and block.rough)
            and not block.noise
            and self.is_tame(self.names[name])
            and suits(self.names[name])
        ]
        return self.rng.choice(names[-3:] if self.rng.random() < 0.6 else names)

    def is_tame(self, x):
        fewest, most = (0, 200_000) if self.is_resized else (1, _SMALL)
        fits = x.ndim < 5 and fewest <= x.numel() <= most
        return fits and (_is_whole(x) or bool((x.detach().abs() <= 200).all()))

    def partner(self, name, into=False, exact=False):
        """An expression that broadcasts with `name`, and the names in it."""
        shape = self.names[name].shape

        def fits(x):
            pairs = zip(reversed(shape), reversed(x.shape), strict=False)
            fit = all(b in (1, a) or (a == 1 and not into) for a, b in pairs)
            return fit and (x.ndim <= len(shape) or not into)

        other = self.pick(fits, exact)
        if self.names[other].ndim and self.rng.random() < 0.2:
            return f"flipped({other}, {self.dim(other)})", other
        return other, other

    def dim(self, name):
        return self.rng.randrange(self.names[name].ndim)

    def number(self):
        return self.rng.choice([2, 3, -1, 7, 0.5, -1.25, 3.0])

    def view(self):
        x = self.pick(lambda x: x.ndim)
        shape, d = self.names[x].shape, self.dim(x)
        before, n = ":, " * d, shape[d]
        factor = self.rng.choice([k for k in range(1, n + 1) if n % k == 0])
        split = f"(*{x}.shape[:{d}], {factor}, {x}.shape[{d}] // {factor}, *{x}.shape[{d + 1}:])"
        part = self.rng.choice(["1:", ":-1", "::2", "1::3", "None"]) if n > 1 else "None"
        how = self.rng.choice(
            [
                f".transpose({d}, {self.dim(x)})",
                f"[{before}{self.rng.randrange(n)}]",
                f"[{before}{part}]",
                f".view{split}",
                ".view(-1)",
                ".diagonal()",
                f"[..., None].expand(*{x}.shape, {self.rng.choice(self.sizes)})",
                ".detach()",
            ]
        )
        self.attempt(f"NEW = {x}{how}", x, block=self.blocks[x])

    def arithmetic(self):
        x, sign = self.pick(lambda x: x.dtype != torch.bool), self.rng.choice("++-**")
        if self.rng.random() < 0.35:
            return self.attempt(f"NEW = {x} {sign} {self.number()}", x)
        text, y = self.partner(x)
        if self.mixes_well(x, y):
            self.attempt(f"NEW = {x} {sign} {text}", x, y)

    def mixes_well(self, *names):
        """Rounding to half precision is a jump, for values and for gradients."""
        tensors = [self.names[x] for x in names]
        delicate = any(self.blocks[x].rough or self.names[x].requires_grad for x in names)
        halves = {x.dtype for x in tensors if x.dtype in HALVES}
        # Whether PyTorch rounds a factor of one element first depends on the side that it is on.
        single = [x for x in tensors if x.numel() == 1 or not any(x.stride())]
        rounded = ((x.to(half).double() != x).any() for x in single for half in halves)
        return not (halves and (delicate or any(rounded)))

    def smooth(self):
        x = self.pick(lambda x: x.dtype in (torch.float32, torch.float64))
        forms = ["{0}.tanh()", "{0}.sigmoid()", "(-{0} * {0}).exp()", "({0} * {0} + 1).rsqrt()"]
        forms += ["{0} / ({0} * {0} + 2)", "({0} ** 2 + 1).log()", "{0}.mean()"]
        if self.names[x].ndim:
            d = self.dim(x)
            forms += [f"{{0}}.softmax({d})", f"{{0}}.log_softmax({d})"]
            forms += [f"{{0}} - {{0}}.mean({d}, keepdim=True)"] * 2
        self.attempt(f"NEW = {self.rng.choice(forms).format(x)}", x, rough=True)

    def jump(self):
        x = self.pick(exact=True)
        (text, y), is_float = self.partner(x, exact=True), self.names[x].is_floating_point()
        dtype = self.rng.choice(DTYPES)
        forms = [f"{x} < {text}", f"{x} == {text}", f"lib.maximum({x}, {text})", f"{x}.abs()"]
        forms += [f"lib.where({x} > 0, {x}, {text})", f"{x}.masked_fill({text} > 1, 3)"]
        # What a negative or large float becomes in a narrow integer is not defined.
        through = ".long()" if is_float and "int" in dtype else ""
        forms += [f"{x}.detach(){through}.to(lib.{dtype})"] * 3
        if not is_float and self.names[x].dtype != torch.bool:
            forms += [f"{x} // 3", f"{x} % ({x} | 1)", f"{x} ^ 5"]
        if self.mixes_well(x, y):
            self.attempt(f"NEW = {self.rng.choice(forms)}", x, y)

    def reduction(self):
        kind = self.rng.choice(["sum", "sum", "sum", "amin", "amax", "argmax", "cumsum"])
        x = self.pick(lambda x: x.ndim, exact="sum" not in kind)
        tensor, dims = self.names[x], sorted({self.dim(x), self.dim(x)})
        rough = "sum" in kind and (tensor.is_complex() or not _sums_exactly(tensor))
        where = dims[0] if kind in ("argmax", "cumsum") else dims
        keep = "" if kind == "cumsum" else f", keepdim={self.rng.random() < 0.6}"
        if tensor.dtype not in HALVES or not (rough or kind == "cumsum"):
            self.note_noise(self.attempt(f"NEW = {x}.{kind}({where}{keep})", x, rough=rough), x)

    def note_noise(self, name, source):
        if name and self.blocks[name].rough and all(self.names[x].numel() for x in (name, source)):
            largest = [self.names[x].detach().abs().max() for x in (name, source)]
            self.blocks[name].noise |= bool(largest[0] < 1e-3 * largest[1])

    def any_op(self):
        form = self.rng.choice(FORMS)
        x = self.pick(lambda x: _is_small(x) and x.dtype in form.dtypes, form.needs_exact)
        sources, words = [x], blanks(self.rng, x, self.names[x].shape)
        if "{y}" in form.text:
            words["y"], y = self.partner(x, exact=True)
            sources.append(y)
        if "{s}" in form.text:
            words["s"], s = self.sibling(x, form.needs_exact)
            sources.append(s)
        self.apply(form, form.text.format(**words), sources)

    def sibling(self, name, exact=False):
        """An expression with the shape and dtype of `name`, and the name in it."""
        alike = self.names[name].shape, self.names[name].dtype
        s = self.pick(lambda s: (s.shape, s.dtype) == alike, exact)
        return f"flipped({s}, {self.dim(s)})" if s == name else s, s

    def apply(self, form, text, sources):
        # The strides of some results differ, and with them the views that can be taken.
        line = f"NEW = ({text}).contiguous()"
        name = self.mixes_well(*sources) and self.attempt(line, *sources, rough=form.rough)
        if name:
            self.used.add(form)
            if form.rough:
                self.note_noise(name, sources[0])
            for kept in (name, *sources):
                self.blocks[kept].kept |= self.names[name].requires_grad

    def mapped(self):
        """An op under `vmap`, whose second operand may be the same for all examples."""
        form = self.rng.choice(MAPPABLE)
        x = self.pick(
            lambda x: x.ndim > 1 and x.numel() and _is_small(x) and x.dtype in form.dtypes,
            form.needs_exact,
        )
        (other, s), d, shape = self.sibling(x, form.needs_exact), self.dim(x), self.names[x].shape
        words = blanks(self.rng, "a", shape[:d] + shape[d + 1 :]) | {"s": "b", "y": "b"}
        other, dims = self.rng.choice([(other, (d, d)), (f"{other}.select({d}, 0)", (d, None))])
        function = f"lambda a, b: {form.text.format(**words)}"
        self.apply(form, f"mapped(lib, {function}, {dims}, {x}, {other})", [x, s])

    def complex(self):
        """Complex values count as rough, so that other steps give them only to smooth ops."""
        x = self.pick(lambda x: x.ndim and x.dtype in (torch.float32, torch.float64))
        other, s = self.sibling(x)
        self.attempt(f"NEW = lib.complex({x}, {other}).contiguous()", x, s, rough=True)
        self.complex_op()

    def complex_op(self):
        x = self.pick(lambda x: x.is_complex() and _is_small(x))
        if self.rng.random() < 0.3:
            view = self.rng.choice([f"{x}.real", f"{x}.imag", f"lib.view_as_real({x})"])
            self.attempt(f"NEW = {view}", x, block=self.blocks[x])
        else:
            form, (other, s) = self.rng.choice(COMPLEX), self.sibling(x)
            words = blanks(self.rng, x, self.names[x].shape)
            self.apply(form, form.text.format(**words, s=other), [x, s])

    def product(self):
        x = self.pick(lambda x: x.ndim in (2, 3) and x.dtype in (torch.float32, torch.float64))
        left = self.names[x]
        y = self.pick(lambda y: y.ndim == 2 and y.dtype == left.dtype and left.shape[-1] in y.shape)
        if left.numel() * self.names[y].numel() > _SMALL**2:
            return
        right = y if self.names[y].shape[0] == left.shape[-1] else f"{y}.T"
        forms = [f"{x} @ {right}", f"(({x}[..., None] - {right}) ** 2).sum(-2)"]
        if not self.blocks[x].rough and not self.blocks[y].rough:
            forms.append(f"({x}[..., None] + {right}).amin(-2)")
        self.attempt(f"NEW = {self.rng.choice(forms)}", x, y, rough=True)

    def lookup(self):
        x = self.pick(lambda x: x.ndim)
        d = self.dim(x)
        n, count = self.names[x].shape[d], self.rng.choice(self.sizes)
        positions = f"lib.tensor({[self.rng.randrange(-n, n) for _ in range(count)]})"
        if self.rng.random() < 0.4:
            positions = f"lib.arange({count}) * 2 % {x}.shape[{d}]"
        self.attempt(f"NEW = {x}[{':, ' * d}{positions}]", x)

    def fresh(self):
        x = self.pick()
        made = self.rng.choice([f"{x}.clone()", f"lib.zeros_like({x})", f"lib.full_like({x}, 1)"])
        self.attempt(f"NEW = {made}", x)

    def mutation(self):
        x = self.pick(lambda x: 0 not in x.stride() and not (x.is_leaf and x.requires_grad))
        target, block = self.names[x], self.blocks[x]
        text, y = self.partner(x, into=True, exact=not target.is_floating_point())
        source = self.names[y]
        watched = block.kept or (block.shared and (block.saved or source.requires_grad))
        # PyTorch warns of a lost imaginary part only once.
        if watched or source.is_complex() > target.is_complex() or not self.mixes_well(x, y):
            return
        forms = [f"{x}.mul_({self.number()})", f"{x}.fill_(1)"]
        if not self.blocks[y].rough:
            forms.append(f"{x}.masked_fill_({text} > 0, 1)")
        if target.is_floating_point() or not source.is_floating_point():
            forms += [f"write({x}, '{how}', {text})" for how in ("copy_", "add_", "mul_", "sub_")]
        if target.ndim:
            before = ":, " * self.dim(x)
            forms.append(f"write({x}[{before}1:], 'copy_', {x}[{before}:-1])")
            forms.append(f"write({x}[{before}:-1], 'add_', {x}[{before}1:])")
            forms.append(f"{x}[{before}[0]] = 1")
        # PyTorch takes a view for a leaf until asked for the history that its base has gained.
        asked = f"{x}.grad_fn; " if target.requires_grad else ""
        self.attempt(asked + self.rng.choice(forms), x, y, block=block)

    def gradient(self):
        x = self.pick(lambda x: x.grad_fn is not None)
        leaf, again = self.rng.choice(self.leaves), self.rng.random() < 0.3
        options = f"retain_graph=True, create_graph={again}, materialize_grads=True"
        call = f"lib.autograd.grad(({x} * {x}).sum(), {leaf}, {options})"
        copy = "clone(memory_format=lib.contiguous_format)"  # Its strides may differ.
        if name := self.attempt(f"NEW = {call}[0].{copy}", x, rough=True):
            # Whether a pole gives an infinity or a NaN depends on the order of the chain's factors.
            self.blocks[name].noise = not self.names[name].isfinite().all()
            if again and _TIED_GRADIENTS.search("".join(self.lines)):
                self.blocks[name].noise |= not self.names[name].any()
            # PyTorch's second derivative of `logcumsumexp` is wrong where a gradient is zero.
            self.blocks[name].noise |= bool(_AGAIN_THROUGH_SCAN.search("".join(self.lines[:-1])))

    def reading(self):
        self.attempt(f"{self.pick()}.tolist()")


def _is_small(x):
    """Some ops, such as `kron`, square the number of elements."""
    return x.ndim and x.numel() <= _SMALL


def _has_negative_zero(x):
    return x.is_floating_point() and bool((x.signbit() & (x == 0)).any())


def _is_whole(x):
    return not (x.is_floating_point() or x.is_complex())


def _sums_exactly(x):
    scaled = x.detach().double() * 256
    return not x.is_floating_point() or bool(
        (scaled == scaled.round()).all() and scaled.abs().sum() < 2**24
    )


_WEIGHTS = {
    "view": 5, "arithmetic": 8, "smooth": 3, "jump": 4, "reduction": 4, "product": 2, "lookup": 1,
    "fresh": 1, "mutation": 5, "gradient": 2, "reading": 0.2, "any_op": 18,
    "mapped": 6, "complex": 2, "complex_op": 4,
}  # fmt: skip


def random_program(seed, sizes=None, without=()):
    """Given three `sizes`, it is as nearly the same program at any of them as PyTorch accepts.

    It has no steps of the kinds that `without` names.
    """
    writer = _Writer(seed, sizes)
    for _ in range(writer.rng.randint(1, 3)):
        writer.add_inputs()
    inputs, setup = list(writer.blocks), len(writer.lines)
    length = writer.rng.randint(4, 12 if sizes else 28)
    for step, kind in enumerate(writer.rng.choices(list(_WEIGHTS), _WEIGHTS.values(), k=length)):
        if sizes:
            # So a choice that depends on a size changes no later one.
            writer.rng.seed(f"{seed} {step}")
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                if kind not in without:
                    getattr(writer, kind)()
            except IndexError:
                continue  # No tensor suits it.
            except (ValueError, ZeroDivisionError):
                if not sizes:  # An empty dimension has no position to pick.
                    raise
    names = [name for name, block in writer.blocks.items() if not block.noise]
    results = [x for x in names[:-1] if writer.rng.random() < 0.2] + names[-1:]
    rough = [x.rough for x in (*map(writer.blocks.get, results), *writer.bases)]
    lines = writer.lines
    return Program(writer.arrays, lines[:setup], lines[setup:], inputs, results, rough, writer.used)
