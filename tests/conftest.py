import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import flowjit as flow
from flowjit.core.op import forget_plans
from flowjit.runtime import settings as runtime_settings
from tests import guards
from tests.support import MACHINES, ROOT

os.environ.setdefault("FLOWJIT_CACHE_DIR", str(ROOT / ".cache" / "tests"))

settings.register_profile(
    "flowjit",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("flowjit")

if os.environ.get("FLOWJIT_TEST_GUARDS") == "1":
    guards.install()


@pytest.fixture
def on_machine(monkeypatch):
    """Call it with a name from `MACHINES` to run the rest of the test there."""
    threads = flow.get_num_threads()
    flow.zeros(1)  # The runtime's own code stays that of this processor.

    def switch(name):
        target, count = MACHINES[name]
        monkeypatch.setattr(runtime_settings, "cpu_target", lambda: target)
        flow.set_num_threads(count)

    yield switch
    flow.set_num_threads(threads)
    forget_plans()


@pytest.fixture
def empty_cache(tmp_path) -> Path:
    return tmp_path / "cache"
