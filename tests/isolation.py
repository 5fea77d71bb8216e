"""Finds what flowjit leaves changed in other libraries: `python -m tests.isolation NAME`.

Each program imports the libraries, and then imports and uses flowjit. What a library does to the
process as it loads is thus not held against flowjit.
"""

import ctypes
import gc
import inspect
import locale
import logging
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import threading
import warnings
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np

_PLAIN = bool, int, float, str, bytes, type(None)
_ABSENT = object()


def _is_ours(name):
    return str(name).partition(".")[0] in ("flowjit", "__main__", "__mp_main__")


def _attributes():
    """The attributes of each module and of each class in it. Cython's modules are shared caches."""
    found = {}
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and not (_is_ours(name) or name.startswith("_cython_")):
            found[name] = dict(vars(module))
            for key, kind in found[name].items():
                if issubclass(type(kind), type) and vars(kind).get("__module__", name) == name:
                    found[f"{name}.{key}"] = dict(vars(kind))
    return found


def _settings():
    environ, variables = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ"), []
    while variable := environ[len(variables)]:  # C's own, which `os.environ` does not follow.
        variables.append(variable)
    found = {
        "environment": sorted(variables),
        "warning filters": list(warnings.filters),
        "import paths": (list(sys.path), list(sys.path_hooks), sys.getdlopenflags()),
        # flowjit's finders answer only for names under `flowjit.`, or for none.
        "import finders": [x for x in sys.meta_path if not _is_ours(type(x).__module__)],
        "first import finder": sys.meta_path[0],
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), threading.stack_size()),
        "tracing": (sys.gettrace(), sys.getprofile()),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), gc.callbacks[:]),
        "signal handlers": [signal.getsignal(x) for x in signal.valid_signals()],
        "blocked signals": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "logging": (logging.root.level, logging.root.handlers[:], logging.root.manager.disable),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "process": (os.getcwd(), os.sched_getaffinity(0), locale.setlocale(locale.LC_ALL)),
        "limits": [resource.getrlimit(x) for x in (resource.RLIMIT_NOFILE, resource.RLIMIT_STACK)],
        "subnormal numbers": sys.float_info.min / 2 > 0,
        "random": random.getstate(),
        "numpy.random": str(np.random.get_state()),
        "numpy": (np.geterr(), np.get_printoptions(), dict(np.sctypeDict)),
    }
    if torch := sys.modules.get("torch"):
        found["torch"] = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
        found["torch.random"] = torch.get_rng_state().tolist()
    return found


def _is_our_function(value):
    return type(value) is FunctionType and _is_ours(value.__globals__.get("__name__"))


def _is_change(name, old, new):
    if old is new or (type(old) in _PLAIN and type(old) is type(new) and old == new):
        return False
    # Importing a submodule binds its name, and so does the first use of a `lazy import`.
    if issubclass(type(new), ModuleType) or type(old).__name__ == "lazy_import":
        return False
    # A library keeps its own counters and caches under private names.
    return not name.startswith("_") or type(old) is FunctionType


def _is_lazy(members, name):
    """Whether a module's own `__getattr__` gives this attribute, which it may then store."""
    with suppress(AttributeError, KeyError, TypeError):
        return type(members["__getattr__"](name)) is type(members[name])
    return False


def _changed_attributes(before):
    for owner, members in _attributes().items():
        # In a module that has been loaded since, only flowjit's own functions can be told apart.
        earlier = before.get(owner, members)
        for name in members.keys() | earlier.keys():
            old, new = earlier.get(name, _ABSENT), members.get(name, _ABSENT)
            if old is _ABSENT and _is_lazy(members, name):
                continue
            if _is_our_function(new) or _is_change(name, old, new):
                yield f"{owner}.{name}"


@contextmanager
def changes(*libraries):
    """Yields a set, which gets the names of all that the block has changed."""
    for name in libraries:
        import_module(name)
    assert "flowjit" not in sys.modules
    found, settings, attributes = set(), _settings(), _attributes()
    yield found
    found.update(name for name, value in _settings().items() if value != settings[name])
    found.update(_changed_attributes(attributes))


def meddling():
    """Shows that changes are found."""
    with changes() as found:
        np.added, inspect.getfile, Path.home = np.vstack, lambda x: x, None
        warnings.simplefilter("ignore"), os.putenv("ADDED", "1"), np.seterr(all="raise")
    return found


def cpu():
    libraries = "einops numba ml_dtypes mpi4py PIL.Image rich.style safetensors".split()
    with tempfile.TemporaryDirectory() as folder, changes(*libraries) as found:
        import flowjit as flow
        import flowjit.cli

        for name in [*flow.__all__, *flow._UNLISTED]:
            getattr(flow, name)
        layer = flow.nn.Linear(3, 3)
        for (x,) in flow.utils.data.DataLoader([(flow.ones(3),)] * 2, 2, num_workers=1):
            flow.compile(lambda x: layer(x).sum())(x).backward()
        flow.save(layer.state_dict(), f"{folder}/layer.pt")
        assert flow.load(f"{folder}/layer.pt")["bias"].tolist() == layer.bias.tolist()
        assert flow.dump(flow.neg, flow.empty(3), stage="asm")  # This compiles on every run.
    return found


def cuda():
    import numba.cuda  # noqa: F401

    if vars(np).pop("row_stack", None):  # As in NumPy 2.5.
        np.__all__.remove("row_stack")
    with changes("ml_dtypes", "cuda.core") as found:
        import flowjit as flow

        assert ".entry" in flow.dump(flow.neg, flow.empty(3), stage="ptx", target="cuda:sm_90")
    return found


def pytorch():
    """PyTorch patches itself when it first compiles, and then counts its compiles."""
    import torch

    x = torch.ones(3, requires_grad=True)
    torch.compile(lambda x: x * 1, backend="aot_eager")(x).sum().backward()
    with changes("numba", "ml_dtypes") as its_own:
        torch.compile(lambda x: x * 2, backend="aot_eager")(x).sum().backward()
    with changes() as found:
        from flowjit.pytorch.backend import backend

        torch.compile(lambda x: x * 3, backend=backend)(x).sum().backward()
    assert x.grad.tolist() == [6] * 3
    return found - its_own


if __name__ == "__main__":
    for change in sorted(globals()[sys.argv[1]]()):
        print(change)
