"""Refuses a platform that flowjit does not run on.

It is imported before anything else can fail. So it and `__init__.py` keep to Python 3.6's syntax.
"""

import os
import sys


def _unsupported() -> str:
    """What this platform has in place of one that flowjit runs on, or an empty string."""
    if sys.platform != "linux":
        return {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
    if os.uname().machine not in ("x86_64", "aarch64"):
        return f"Linux on {os.uname().machine}"
    if sys.implementation.name != "cpython":
        return sys.implementation.name
    if sys.version_info[:2] < (3, 11):  # noqa: UP036
        return f"Python {sys.version_info[0]}.{sys.version_info[1]}"
    if sys.maxsize < 2**32:
        return "a 32-bit Python"
    # Native code relies on the GIL, and reads an object as a reference count, a type and its slots.
    if "t" in sys.abiflags:
        return "a free-threaded Python"
    return "" if object.__basicsize__ == 16 else "a Python whose objects have a larger header"


if _unsupported():
    raise ImportError(
        "flowjit needs 64-bit CPython 3.11 or later, with the GIL, on Linux on x86-64 or AArch64, "
        f"but this is {_unsupported()}."
    )
