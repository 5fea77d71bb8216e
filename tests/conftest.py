import gc
import os
import re
from contextlib import ExitStack
from inspect import getsource
from pathlib import Path
from zlib import crc32

import hypothesis.core
import pytest
from hypothesis import HealthCheck, settings

import flowjit as flow
from flowjit.core import function_modes
from flowjit.core.op import forget_plans
from flowjit.ops import subclasses
from flowjit.runtime import settings as runtime_settings
from tests import guards, shards
from tests.interpreted import interpreting
from tests.support import INTERPRETER, MACHINES, ON_GPU, ROOT, SEED, SOAK, TIER, by_tier

os.environ.setdefault("FLOWJIT_CACHE_DIR", str(ROOT / ".cache" / "tests"))

settings.register_profile(
    "flowjit",
    derandomize=False,  # Hypothesis turns this on in CI, and would then ignore the seed.
    deadline=None,
    database=None,
    max_examples=by_tier(8, 25, 40),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("flowjit")
# This is what `--hypothesis-seed` sets. `make gpu` runs without the plugin that has the option.
hypothesis.core.global_force_seed = SEED

_STARTS_A_PROCESS = re.compile(r"\b(python\(|ranks\(|subprocess\.)")

GUARDED = os.environ.get("FLOWJIT_TEST_GUARDS") == "1"
if GUARDED:
    guards.install()


def pytest_addoption(parser):
    parser.addoption("--shard", choices=shards.SHARDS, help="run one shard of the suite")
    parser.addoption(
        "--machine-code", action="store_true", help="compile every test that is mostly_interpreted"
    )


def pytest_ignore_collect(collection_path, config):
    """A shard does not import the tests of other groups, since PyTorch's take long to load."""
    if (shard := config.getoption("shard")) and collection_path.is_file():
        group = shards.group_of(collection_path.relative_to(config.rootpath).as_posix())
        if not shard.startswith(f"{group}-"):
            return True
    return None


def _is_selected(item, period):
    """True at one seed in `period`. Any `period` consecutive seeds select every test once."""
    return (crc32(item.nodeid.encode()) + SEED) % period == 0


def _is_in_tier(item):
    slow = item.get_closest_marker("slow")
    if TIER == "quick":
        return not (slow or _STARTS_A_PROCESS.search(getsource(item.function)))
    takes_all = TIER == "full" or ON_GPU
    return takes_all or not slow or _is_selected(item, slow.kwargs.get("period", 1))


def pytest_collection_modifyitems(config, items):
    shard = config.getoption("shard")

    def is_wanted(item):
        in_shard = shard is None or shards.shard_of(item.nodeid) == shard
        # The interpreter checks bounds itself, and would keep the guards from seeing any launch.
        compiles = not GUARDED or INTERPRETER not in item.name
        return in_shard and _is_in_tier(item) and compiles

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_collection_finish():
    # Numba makes much garbage, and each full collection would walk every imported module again.
    gc.freeze()
    if SOAK:  # Full collections of the caches of plans would take a fifth of its time.
        gc.set_threshold(50_000)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"FLOWJIT_TEST_TIER={TIER} FLOWJIT_TEST_SEED={SEED}")


def _period(period=16, full_period=1):
    """None is for a test that is never compiled, and 1 for one that always is."""
    return period if period in (None, 1) else by_tier(None, period, full_period)


@pytest.fixture(autouse=True)
def _without_earlier_function_modes(request):
    """Autocast or a subclass redirects every op for good, which would hide the usual path."""
    for public in function_modes._ops if function_modes._modes else ():
        body = public.__kwdefaults__["_dispatch"].args[-1]
        public.__code__, public.__kwdefaults__ = body.__code__, body.__kwdefaults__
    function_modes._modes.clear()
    if any(x.__module__ == request.module.__name__ for x in subclasses._subclasses):
        function_modes.add_mode(subclasses._mode)


@pytest.fixture(autouse=True)
def _interpret_unless_sampled(request):
    """Runs a test that is marked `mostly_interpreted` in the interpreter, unless it is sampled."""
    marker = request.node.get_closest_marker("mostly_interpreted")
    with ExitStack() as stack:
        if marker and not (GUARDED or request.config.getoption("machine_code")):
            period = _period(**marker.kwargs)
            if period is None or not _is_selected(request.node, period):
                print("This test runs in the interpreter. Pass --machine-code to compile it.")
                stack.enter_context(interpreting())
        yield


@pytest.fixture
def on_machine(monkeypatch):
    """Call it with a name from `MACHINES`, or `INTERPRETER`, to run the rest of the test there."""
    threads = flow.get_num_threads()
    flow.zeros(1)  # The runtime's own code stays that of this processor.

    def switch(name):
        if name == INTERPRETER:
            stack.enter_context(interpreting())
            return
        target, count = MACHINES[name]
        monkeypatch.setattr(runtime_settings, "cpu_target", lambda: target)
        flow.set_num_threads(count)

    with ExitStack() as stack:
        yield switch
    flow.set_num_threads(threads)
    forget_plans()


@pytest.fixture
def empty_cache(tmp_path) -> Path:
    return tmp_path / "cache"
