"""The errors for PyTorch's names that flowjit lacks. `missing_names.txt` lists them."""

import os
import sys
from collections.abc import Callable, Iterable
from dis import opname
from functools import cache
from importlib import import_module
from types import ModuleType

BACK_END = (
    "To speed up such code, run it with PyTorch, and use torch.compile(model, backend='flowjit')"
)
BUILT_ON_PYTORCH = (
    *("accelerate", "deepspeed", "diffusers", "fastai", "lightning", "peft", "pytorch_lightning"),
    *("sentence_transformers", "timm", "torch_geometric", "torchaudio", "transformers", "triton"),
)
_OUT_OF_SCOPE = {
    "sparse tensors": "sparse to_sparse coalesce",
    "quantised tensors": "quantiz dequantize qint quint",
    "TorchScript programs": "jit Script",
    "complex32 tensors": "chalf complex32",
    "FX graphs": "fx",
}
_NO_SHARING = (
    "a tensor that goes to another process is copied, so processes cannot share its updates. To "
    "train in several, use DistributedDataParallel; to only read a model there, leave this out"
)
# What to do without these names.
ADVICE = {
    "SyncBatchNorm": "PyTorch has it, but flowjit does not. Use BatchNorm1d, 2d or 3d, which take "
    "the statistics of each rank's own batch, or GroupNorm if those batches are small",
    "share_memory": _NO_SHARING,
    "share_memory_": _NO_SHARING,
}


@cache
def lacked(owner: str) -> frozenset[str]:
    """The public names of PyTorch's module or class that flowjit's does not have."""
    with open(os.path.join(os.path.dirname(__file__), "missing_names.txt")) as file:
        lines = [x.split() for x in file if x.startswith(f"{owner} ")]
    return frozenset(name for _, *names in lines for name in names)


def explanation(owner: str, name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    if name.startswith("_") and not name.endswith("__"):
        return f"flowjit does not have PyTorch's insides. {BACK_END}"
    if name in ADVICE:
        return ADVICE[name]
    text = "there is no such name"
    if name in lacked(owner):
        for kind, starts in _OUT_OF_SCOPE.items():
            if name.startswith(tuple(starts.split())):
                return f"{kind} are out of scope. {BACK_END}"
        text = "PyTorch has it, but flowjit does not"
    nearest = get_close_matches(name, [x for x in known if not x.startswith("_")], 3, 0.5)
    return f"{text}; the nearest are {', '.join(nearest)}" if nearest else text


class _Message:
    """It is worked out only if it is shown, since `hasattr` asks for many names."""

    def __init__(self, owner: str, name: str, known: Callable[[], Iterable[str]]) -> None:
        self.owner, self.name, self.known = owner, name, known

    def __str__(self) -> str:
        reason = explanation(self.owner, self.name, self.known())
        return f"{self.owner} has no attribute {self.name!r}: {reason}"

    def __repr__(self) -> str:
        return repr(str(self))

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def caller_instruction(package: str) -> str:
    """The bytecode instruction that called into `package`, two or more frames above this call."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == package:
        frame = frame.f_back
    return opname[frame.f_code.co_code[frame.f_lasti]]


def missing(owner: str, name: str, known: Callable[[], Iterable[str]]) -> Exception:
    """In `from module import name`, Python would replace the message of an AttributeError."""
    message = _Message(owner, name, known)
    if caller_instruction("flowjit") == "IMPORT_FROM" and f"{owner}.{name}" not in sys.modules:
        return ImportError(str(message), name=owner)
    return AttributeError(message)


def module_getattr(module: str, *submodules: str) -> Callable[[str], ModuleType]:
    """The `__getattr__` of a public module. It imports each of `submodules` at its first use."""

    def __getattr__(name: str) -> ModuleType:
        if name in submodules:
            return import_module(f"{module}.{name}")
        raise missing(module, name, lambda: {*dir(sys.modules[module]), *submodules})

    return __getattr__


def missing_module(own: str, written: str) -> ModuleNotFoundError:
    owner, _, name = own.rpartition(".")
    reason = explanation(owner, name, dir(sys.modules[owner]))
    return ModuleNotFoundError(f"No module named {written!r}: {reason}", name=written)
