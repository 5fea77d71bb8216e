"""A run's machine, its best rate of arithmetic, and the variables that its processes get."""

import os
import platform
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version

import numpy as np
from llvmlite.binding import get_host_cpu_name

import flowjit as flow
from benchmarks.turns import Figures, in_turns, side
from benchmarks.worker import seconds_per_call

# These would hold back OpenBLAS, or Python's start.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
_AVX2 = {
    "FLOWJIT_CPU_TARGET": "cpu:x86-64-v3",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
_LIBRARIES = {
    "Numba": "numba",
    "NumPy": "numpy",
    "PyTorch": "torch",
    "JAX": "jax",
    "ONNX Runtime": "onnxruntime",
}


def set_variables(avx2: bool) -> None:
    for name in _HANDICAPS:
        os.environ.pop(name, None)
    os.environ.update(_AVX2 if avx2 else {})


def describe(device: str, avx2: bool) -> str:
    cores = f"{flow.get_num_threads()} cores of {get_host_cpu_name()}{', held to AVX2' * avx2}"
    found = [f"Python {platform.python_version()}"]
    for name, package in _LIBRARIES.items():
        try:
            found.append(f"{name} {version(package)}")
        except PackageNotFoundError:
            continue  # Only some suites need it.
    return f"{flow.cuda.get_device_name() if device == 'cuda' else cores}; {', '.join(found)}"


def _products(library: str, device: str) -> Iterator[Figures]:
    lib, order = import_module(library), 4096 if device == "cuda" else 1536
    array = np.random.default_rng(0).standard_normal((order, order), np.float32)
    square = array if lib is np else lib.tensor(array, device=device)
    wait = lib.cuda.synchronize if device == "cuda" else int
    while True:
        yield {"rate": 2 * order**3 / seconds_per_call(lambda: square @ square, 0.1, wait)}


def matmul_rate(device: str) -> float:
    """The best that any library reaches in any turn."""
    libraries = ("flowjit", "torch", "numpy")[: 2 if device == "cuda" else 3]
    found = in_turns([side(_products, library, device) for library in libraries], 3)
    return max(rate for samples in found for rate in samples["rate"])
