"""Cache keys and aliases.

A key hashes everything that the object code depends on, so an edit to the compiler changes only the
keys of the kernels that it changes. Computing a key needs the kernel's generated source. An alias
does not, so it is quicker, and it points to the key until any file of the compiler changes.
"""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite

from flowjit.lowering.target import Target

_PACKAGE = Path(__file__).parents[2]


def _digest(*parts: str | bytes) -> str:
    total = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        total.update(len(data).to_bytes(8) + data)
    return total.hexdigest()


@cache
def _source_digest(*folders: str, without: str | None = None) -> str:
    files = sorted(path for folder in folders for path in (_PACKAGE / folder).rglob("*.py"))
    return _digest(*(x.read_bytes() for x in files if without is None or not x.match(without)))


@cache
def toolchain(for_gpu: bool) -> str:
    """A digest of the compilers' versions, and of our intrinsics and flags."""
    if for_gpu:
        from importlib import metadata  # Slow to import.

        # numba-cuda fixes how a kernel is called. NVVM and nvJitLink do not, and they may come
        # from wheels on one machine and from the system on another, so they are left out.
        found = [x.version for x in metadata.distributions(name="numba-cuda")][:1]
        return _digest(toolchain(for_gpu=False), _source_digest("lowering/numba"), *found)
    numba = find_spec("numba")
    assert numba is not None and numba.origin is not None
    # Reading this file is far quicker than importing Numba or searching for its metadata.
    numba_version = Path(numba.origin).with_name("_version.py").read_bytes()
    target_rules = (_PACKAGE / "lowering" / "target.py").read_bytes()
    intrinsics = _source_digest("lowering/numba", without="gpu_*.py")
    return _digest(numba_version, llvmlite.__version__, intrinsics, target_rules)


def key(source: str, target: Target) -> str:
    return _digest(
        source, target.triple, target.processor, target.features, toolchain(target.is_gpu)
    )


def alias(description: str, target: Target) -> str:
    return _digest(key(description, target), _source_digest("ir", "lowering"))


def runtime_key(target: Target) -> str:
    return key(_source_digest("runtime/native"), target)


def symbol(key: str) -> str:
    return f"flowjit_{key[:32]}"
