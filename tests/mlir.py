"""Has LLVM's own tools verify, lower and run the MLIR that flowjit prints."""

import platform
import re
import shutil
import subprocess
from functools import cache
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

import flowjit as flow
from flowjit.compiler.dry_run import dry_run
from flowjit.compiler.sources import leaves
from flowjit.core.generator import default_generator, signed
from flowjit.core.tensor import view_of
from flowjit.ir import dtypes
from flowjit.ir.mlir import print_mlir
from tests.support import ROOT, assert_same

_SEPARATOR = "\n// -----\n"
_SIGNATURE = re.compile(r"(?s)func\.func @forward\(\n(.*?)^  \) -> \(\n(.*?)^  \) \{", re.M)


@cache
def tool(name):
    found = shutil.which(f"{name}-22")
    assert found, f"{name}-22 is missing. Install the package mlir-22-tools, as `make tools` does"
    return found


@cache
def pipeline():
    """The passes are the manual's, so that its command is the one that is tested."""
    page = (ROOT / "docs/reference/mlir.md").read_text()
    command = re.search(r"(?ms)^mlir-opt-22 model\.mlir (.*?) -o ", page)[1]
    return command.replace("\\\n", "").split()


def _run(command, text):
    # The time limit only ends a hang.
    return subprocess.run(command, input=text.encode(), capture_output=True, timeout=600)


def lower(texts):
    """Verifies each text and lowers it to LLVM's dialect. `texts` is by a name for errors."""
    command = [tool("mlir-opt"), "--split-input-file", "--mlir-disable-threading", *pipeline()]
    done = _run(command, _SEPARATOR.join(texts.values()))
    if done.returncode and len(texts) > 1:
        for name, text in texts.items():
            lower({name: text})
    assert not done.returncode, f"{[*texts]}: {done.stderr.decode()[:3000]}"
    lowered = dict(zip(texts, done.stdout.decode().split(_SEPARATOR), strict=True))
    for name, text in lowered.items():
        left = set(re.findall(r'(?m)^ *(?:%\S+ = )?"?(?!llvm)(\w+\.\w+)', text))
        assert not left, f"{name}: {left} were not lowered"
    return lowered


def _parts(kind):
    """The extents and the element type of a tensor or, with extents of None, of a scalar."""
    if not kind.startswith("tensor<"):
        return None, kind
    extents, element = re.fullmatch(r"tensor<((?:[\d?]+x)*)(\w+)>", kind).groups()
    return extents.split("x")[:-1], element


def _argument(name, kind, value):
    extents, element = _parts(kind)
    if extents is None:
        return [f"{name} = arith.constant {value!r} : {kind}"]
    exact = f"tensor<{''.join(f'{n}x' for n in value.shape)}{element}>"
    data = str(value.tolist()).lower() if element == "i1" else f'"0x{value.tobytes().hex()}"'
    made = f"arith.constant dense<{data}>" if value.size else "tensor.empty()"
    return [f"{name}.0 = {made} : {exact}", f"{name} = tensor.cast {name}.0 : {exact} to {kind}"]


def _written(name, kind):
    """Ops that write a tensor's bytes to the standard output."""
    extents, element = _parts(kind)
    memref, size = kind.replace("tensor", "memref"), max(int(element.lstrip("bfi")) // 8, 1)
    lines = [f"{name}.n0 = arith.constant {size} : index"]
    for k in range(len(extents)):
        lines += [
            f"{name}.k{k} = arith.constant {k} : index",
            f"{name}.d{k} = tensor.dim {name}, {name}.k{k} : {kind}",
            f"{name}.n{k + 1} = arith.muli {name}.n{k}, {name}.d{k} : index",
        ]
    return [
        *lines,
        f"{name}.m = bufferization.to_buffer {name} read_only : {kind} to {memref}",
        f"{name}.p = memref.extract_aligned_pointer_as_index {name}.m : {memref} -> index",
        f"func.call @write(%stdout, {name}.p, {name}.n{len(extents)}) : (i32, index, index) -> ()",
    ]


def _result(name, kind):
    """Writes its shape, and then its elements."""
    extents, _ = _parts(kind)
    if extents is None:
        boxed = f"{name}.t = tensor.from_elements {name} : tensor<{kind}>"
        return [boxed, *_written(f"{name}.t", f"tensor<{kind}>")]
    lines, shape = _written(name, kind), f"tensor<{len(extents)}xi64>"
    if not extents:
        return lines
    sizes = [f"{name}.e{k}" for k in range(len(extents))]
    lines[-1:-1] = [
        *(f"{x} = arith.index_cast {name}.d{k} : index to i64" for k, x in enumerate(sizes)),
        f"{name}.s = tensor.from_elements {', '.join(sizes)} : {shape}",
        *_written(f"{name}.s", shape),
    ]
    return lines


class Run(NamedTuple):
    """A call of a text's function. It follows the signature, and knows nothing of the module."""

    text: str
    arguments: list

    @property
    def signature(self):
        """The type and the attributes of each argument, and of each result."""
        line = r"(?m)^    (?:%\S+: )?([^\s,]+)(.*)$"
        return [re.findall(line, x) for x in _SIGNATURE.search(self.text).groups()]

    def with_main(self):
        taken, given = ([kind for kind, _ in x] for x in self.signature)
        passed, results = (
            [f"%a{k}" for k in range(len(taken))],
            [f"%r{k}" for k in range(len(given))],
        )
        lines = ["func.func private @write(i32, index, index)", "func.func @main() {"]
        lines.append("%stdout = arith.constant 1 : i32")
        for parts in zip(passed, taken, self.arguments, strict=True):
            lines += _argument(*parts)
        call = f"func.call @forward({', '.join(passed)}) : ({', '.join(taken)})"
        lines.append(f"{', '.join(results)}{' = ' * bool(results)}{call} -> ({', '.join(given)})")
        for parts in zip(results, given, strict=True):
            lines += _result(*parts)
        head, _, tail = self.text.rpartition("\n}")
        return "\n".join([head, *lines, "return", "}", "}"]) + tail

    def decode(self, data):
        results = []
        for kind, attributes in self.signature[1]:
            extents, element = _parts(kind)
            short = (
                "u8" if 'dtype = "uint8"' in attributes else {"i1": "bool"}.get(element, element)
            )
            dtype = next(dtypes.to_numpy(x) for x in dtypes.ALL if x.short == short)
            shape = np.frombuffer(data, np.int64, len(extents or ()))
            found = np.frombuffer(data, dtype, prod(shape), shape.nbytes).reshape(shape)
            data = data[shape.nbytes + found.nbytes :]
            results.append(found)
        assert not data
        return results


class Failure(NamedTuple):
    """What a run printed before it was aborted."""

    message: str


def execute(runs):
    """The results of each `Run`, or its `Failure`."""
    folder = Path(tool("mlir-runner")).resolve().parents[1] / "lib"
    (library,) = folder.glob("libmlir_c_runner_utils.so.*")
    # A failed assertion aborts, which would lose a message that is still in a buffer.
    command = ["stdbuf", "-o0", tool("mlir-runner"), "--entry-point-result=void"]
    if platform.machine() == "x86_64":
        # These instructions flush subnormals when they round to bfloat16.
        command.append("--mattr=-avx512bf16,-avxneconvert")
    found = {}
    for name, text in lower({name: x.with_main() for name, x in runs.items()}).items():
        done = _run([*command, f"--shared-libs={library}"], text)
        if done.returncode == -6 and done.stdout:
            found[name] = Failure(done.stdout.decode().strip())
        else:
            assert not done.returncode, f"{name}: {done.stderr.decode()[:3000]}"
            found[name] = runs[name].decode(done.stdout)
    return found


def text_of(function, *args):
    return print_mlir(dry_run(function, args, {}, builds_module=True).module)


def _contents(variable, tensor):
    """The variable of a tensor that has gaps is a vector over its whole span."""
    tensor = tensor.detach()
    if variable.shape != tensor.shape or variable.strides != tensor.stride():
        start = tensor._layout.span().start
        tensor = view_of(tensor, variable.shape, variable.strides, start)
    return np.array(tensor.numpy(), order="C")


def _tensors(value):
    return [x for _, x in leaves(value, "") if isinstance(x, flow.Tensor)]


def capture(function, *args):
    """Calls the function. Gives a `Run` of its MLIR, and the results that this should have."""
    _, module, parameters, _ = dry_run(function, args, {}, builds_module=True)
    tensors = dict(zip(module.inputs, _tensors(args), strict=True)) | parameters
    given = [_contents(x, tensors[x]) for x in (*module.inputs, *module.parameters)]
    seed, position = signed(default_generator._seed), signed(default_generator._drawn)
    run = Run(print_mlir(module), given + [seed, position] * bool(module.draws))
    expected = [np.array(x.detach().numpy()) for x in _tensors(function(*args))]
    expected += [_contents(x, tensor) for x, tensor in tensors.items() if x in module.written]
    expected += [np.int64(position + sum(x.count for x in module.draws))] * bool(module.draws)
    return run, expected


def check(cases, ulps=0, each=False):
    """`cases` holds what `capture` gives, by a name for errors.

    Floats may differ by `ulps` roundings of a result's largest element, or of `each` element.
    """
    for name, found in execute({name: run for name, (run, _) in cases.items()}).items():
        assert not isinstance(found, Failure), f"{name}: {found}"
        for number, (ours, expected) in enumerate(zip(found, cases[name][1], strict=True)):
            with np.errstate(all="ignore"):
                finite = np.nan_to_num(np.asarray(expected, np.float64), posinf=0, neginf=0)
            scale = None if each else np.abs(finite).max(initial=0)
            # Halves are computed in float32, whose errors can at most tip a rounding or two.
            allowed = min(ulps, 2) if ours.itemsize == 2 else ulps
            try:
                assert_same(flow.from_numpy(ours.copy()), expected, allowed, scale)
            except AssertionError as error:
                error.add_note(f"in result {number} of {name}")
                raise
